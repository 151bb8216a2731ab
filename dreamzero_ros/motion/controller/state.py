"""What a trajectory controller says about itself, and the clock on which it runs our curve."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dreamzero_ros.schema.events import Reason

PAUSED_BELOW = 0.005
"""A speed scaling below this counts as a pause."""


class ControllerState(NamedTuple):
    """One message of `controller_state`. What a controller does not tell is None."""

    stamp: int
    reference: Mapping[str, float]
    """Its setpoint for each joint, under the name that ros2_control gives the field."""
    trajectory_stamp: int | None = None
    """The stamp of the trajectory that it follows."""
    trajectory_time: int | None = None
    """How many nanoseconds into that trajectory it is, which speed scaling slows."""
    speed_scaling: float | None = None
    """As reported, until `ScalingEstimator` has put in what the controller does."""
    in_doubt: bool = False
    """Whether the speed scaling seems to have changed, which the next state will settle."""

    @property
    def factor(self) -> float:
        """The speed scaling, which is 1 where none is known."""
        return 1.0 if self.speed_scaling is None else self.speed_scaling

    @property
    def paused(self) -> bool:
        return self.factor < PAUSED_BELOW


def anonymity_problem(name: str) -> Reason:
    """What to say of a controller whose states have no `trajectory_stamp`."""
    text = (
        f"{name} does not say which trajectory it follows, so a lost one would make its setpoint "
        "jump; update ros2_controllers to 4.34 or later (on Humble to 2.51, and ur_controllers "
        "to 2.13)"
    )
    return Reason("controller_parameters", text, name)


def scaling_problem(running: Sequence[float], any_paused: bool) -> Reason | None:
    """What is wrong with the speed scalings of the controllers that run."""
    slowest = min(running)
    fastest = max(running)
    if not any_paused and fastest - slowest > 0.01:
        return Reason(
            "speed_scaling",
            f"the arms' speed scalings are {slowest:.2f} and {fastest:.2f}, so they would "
            "not move together; give them the same",
        )
    if fastest > 1.01:
        return Reason(
            "speed_scaling",
            f"the controller's speed scaling is {fastest:.2f}, which would break the "
            "limits; set it to 1 or less",
        )
    return None


@dataclass
class CurveClock:
    """Time along the curve: ROS time, less what speed scaling, stalls and clock steps took away.

    It read `curve` at the ROS time `ros`, both in nanoseconds, and has run at `rate` since.
    """

    ros: int
    curve: int
    rate: float = 1.0

    def at(self, ros: int) -> int:
        """The curve's time at a ROS time."""
        return self.curve + round((ros - self.ros) * self.rate)

    def set_rate(self, rate: float, ros: int) -> None:
        """Run at `rate` from the ROS time `ros` on, without a jump."""
        self.set_time(self.at(ros), ros)
        self.rate = rate

    def set_time(self, curve: int, ros: int) -> None:
        """Set the clock so that it reads `curve` at the ROS time `ros`."""
        self.curve = curve
        self.ros = ros

    def skip(self, duration: int) -> None:
        """Leave out `duration` nanoseconds of ROS time, in which the curve must not advance."""
        self.ros += duration
