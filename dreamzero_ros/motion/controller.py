"""What a trajectory controller says about itself, and the clock on which it runs our curve."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

PAUSED_BELOW = 0.005
"""A speed scaling that counts as a pause."""


class ControllerState(NamedTuple):
    """From `controller_state`. Older controllers leave out the last three."""

    stamp: int
    reference: Mapping[str, float]
    """Where it wants each joint to be."""
    trajectory_stamp: int | None = None
    """The stamp of the trajectory that it follows."""
    trajectory_time: int | None = None
    """How far into that trajectory it is."""
    speed_scaling: float | None = None

    @property
    def factor(self) -> float:
        return 1.0 if self.speed_scaling is None else self.speed_scaling

    @property
    def paused(self) -> bool:
        return self.factor < PAUSED_BELOW


@dataclass
class CurveClock:
    """Time along the curve. It is ROS time, less what speed scaling, stalls and steps took away."""

    ros: int
    curve: int
    rate: float = 1.0

    def at(self, ros: int) -> int:
        return self.curve + round((ros - self.ros) * self.rate)

    def set_rate(self, rate: float, ros: int) -> None:
        self.ros, self.curve, self.rate = ros, self.at(ros), rate

    def skip(self, duration: int) -> None:
        """So much ROS time has passed that does not count."""
        self.ros += duration
