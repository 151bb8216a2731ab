"""The limits of single joints: range, velocity and acceleration."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dreamzero_ros.motion.limits.limit import STEP, Bounds, Limit
from dreamzero_ros.robot.profile import Joint

# Near an end of its range an FR3 allows √(2 · deceleration · distance) − offset (libfranka's
# rate_limiting.h). With the default margin, braking at these rad/s² stays below that everywhere.
_FR3_DECELERATIONS = (4.2, 1.8, 2.7, 2.2, 14.0, 2.8, 14.0)


def stoppable_speed(distance: np.ndarray, acceleration: np.ndarray) -> np.ndarray:
    """The highest speed for one step, after which braking in steps ends within `distance`."""
    loss = acceleration * STEP
    total = np.maximum(distance, 0) / STEP
    steps = np.floor((np.sqrt(1 + 8 * total / loss) - 1) / 2)
    return total / (steps + 1) + loss * steps / 2


@dataclass(frozen=True)
class PositionLimit(Limit):
    """Slows a joint towards each end of its range, and stops it a margin before.

    `lower` and `upper` have that margin taken off.
    """

    lower: np.ndarray
    upper: np.ndarray
    deceleration: np.ndarray

    @classmethod
    def of(
        cls, joints: Mapping[str, Joint], lower: np.ndarray, upper: np.ndarray
    ) -> "PositionLimit":
        margins = np.array([j.tolerance if j.margin is None else j.margin for j in joints.values()])
        margins = np.minimum(margins, (upper - lower) / 2)
        deceleration = np.array([_deceleration(name, joint) for name, joint in joints.items()])
        return cls(lower + margins, upper - margins, deceleration)

    def constraint(self, position: np.ndarray, velocity: np.ndarray) -> Bounds:
        """The velocities from which each joint can stop in time. It also takes poses × joints."""
        distances = np.array([position - self.lower, self.upper - position])
        down, up = stoppable_speed(distances, self.deceleration)
        return Bounds(-down, up)

    def nearest_reachable(self, target: np.ndarray, position: np.ndarray) -> np.ndarray:
        """Clip `target` to the range. A joint within its margin may stay, and go no further in."""
        lower = np.minimum(self.lower, position)
        upper = np.maximum(self.upper, position)
        return np.minimum(np.maximum(target, lower), upper)


@dataclass(frozen=True)
class VelocityLimit(Limit):
    """Bounds each joint's speed."""

    fastest: np.ndarray

    def constraint(self, position: np.ndarray, velocity: np.ndarray) -> Bounds:
        return Bounds(-self.fastest, self.fastest)


@dataclass(frozen=True)
class AccelerationLimit(Limit):
    """Bounds how much each joint's velocity changes in one step."""

    acceleration: np.ndarray

    def constraint(self, position: np.ndarray, velocity: np.ndarray) -> Bounds:
        change = self.acceleration * STEP
        return Bounds(velocity - change, velocity + change)


def _deceleration(name: str, joint: Joint) -> float:
    """How hard a joint brakes towards the ends of its range."""
    assert joint.acceleration is not None
    if joint.limit_deceleration:
        return joint.limit_deceleration
    if fr3 := re.search(r"fr3\w*_joint([1-7])$", name):
        return min(joint.acceleration, _FR3_DECELERATIONS[int(fr3[1]) - 1])
    return joint.acceleration
