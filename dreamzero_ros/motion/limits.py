"""Position, velocity, acceleration and workspace limits, enforced one step at a time.

A step is taken only if braking from it stays within the limits. So braking is always allowed.
"""

import math
from dataclasses import dataclass

import numpy as np

from dreamzero_ros.robot.description import Chain, Description
from dreamzero_ros.robot.profile import Arm, Profile
from dreamzero_ros.schema import ProfileError
from dreamzero_ros.schema.errors import listing

STEP = 0.02
"""Seconds between the points of a trajectory."""

# Smoothing cuts corners in joint space, which moves the tip by well under this many metres.
_WORKSPACE_MARGIN = 0.005


def stoppable_speed(distance: np.ndarray, acceleration: np.ndarray) -> np.ndarray:
    """The highest speed for one step, after which braking in steps ends within `distance`."""
    loss, total = acceleration * STEP, distance.clip(min=0) / STEP
    steps = np.floor((np.sqrt(1 + 8 * total / loss) - 1) / 2)
    return total / (steps + 1) + loss * steps / 2


@dataclass(frozen=True)
class Box:
    chain: Chain
    lower: np.ndarray
    upper: np.ndarray

    def excess(self, positions: np.ndarray) -> np.ndarray:
        """For each pose and axis, how far the tip is outside, in metres."""
        tip = self.chain.tip(positions)
        return (np.maximum(self.lower - tip, tip - self.upper) + _WORKSPACE_MARGIN).clip(min=0)


@dataclass(frozen=True)
class Limits:
    """Of the joints of all driven arms, in the profile's order."""

    names: list[str]
    lower: np.ndarray
    upper: np.ndarray
    velocity: np.ndarray
    acceleration: np.ndarray
    jerk: np.ndarray
    max_jump: np.ndarray
    tolerance: np.ndarray
    boxes: list[Box]

    @classmethod
    def of(cls, profile: Profile, description: Description | None = None) -> "Limits":
        """The profile's limits, tightened by the URDF's."""
        joints = {name: joint for arm in profile.driven_arms for name, joint in arm.joints.items()}
        names = list(joints)
        lower, upper = np.array([joint.range for joint in joints.values()], float).T
        velocity, acceleration, jerk, max_jump, tolerance = np.array(
            [(j.velocity, j.acceleration, j.jerk, j.max_jump, j.tolerance) for j in joints.values()]
        ).T
        for index, name in enumerate(names) if description else ():
            if description is None or (stated := description.joints.get(name)) is None:
                raise ProfileError(f"robot_description has no joint {name}; is it this robot's?")
            lower[index], upper[index] = (
                max(lower[index], stated.lower),
                min(upper[index], stated.upper),
            )
            velocity[index] = min(velocity[index], abs(stated.velocity))
        if disjoint := [names[index] for index in np.flatnonzero(lower >= upper)]:
            raise ProfileError(
                f"the profile and robot_description share no range for {listing(disjoint)}"
            )
        boxes = [_box(arm, description, names) for arm in profile.driven_arms if arm.workspace]
        return cls(names, lower, upper, velocity, acceleration, jerk, max_jump, tolerance, boxes)

    @property
    def smoothing_steps(self) -> int:
        """Averaging over this many steps turns any change of acceleration into an allowed jerk."""
        return math.ceil((2 * self.acceleration / (self.jerk * STEP)).max() - 1e-9)

    def allowed(self, position: np.ndarray, velocity: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """The next step's velocity that is nearest to `wanted`, leaving the workspace aside."""
        change = self.acceleration * STEP
        up = np.minimum(self.velocity, stoppable_speed(self.upper - position, self.acceleration))
        down = np.minimum(self.velocity, stoppable_speed(position - self.lower, self.acceleration))
        return wanted.clip(-down, up).clip(velocity - change, velocity + change)

    def braking(self, velocity: np.ndarray) -> np.ndarray:
        """The velocities of the steps that follow, of which the last is zero."""
        change = self.acceleration * STEP
        steps = np.arange(1, math.floor((abs(velocity) / change).max()) + 2)[:, None]
        return np.sign(velocity) * (abs(velocity) - steps * change).clip(min=0)

    def stays_in_workspace(self, position: np.ndarray, velocity: np.ndarray) -> bool:
        """Whether a step and its braking do. An arm outside it may move, but not further out."""
        if not self.boxes:
            return True
        velocities = np.vstack([0 * velocity, velocity, self.braking(velocity)])
        path = position + STEP * velocities.cumsum(axis=0)
        return all((np.diff(box.excess(path), axis=0) <= 1e-12).all() for box in self.boxes)


def _box(arm: Arm, description: Description | None, names: list[str]) -> Box:
    assert arm.workspace is not None
    assert arm.tip_link is not None
    if description is None:
        raise ProfileError(
            "the profile has a workspace, but nothing has published robot_description; "
            "start robot_state_publisher"
        )
    sides = (arm.workspace.x, arm.workspace.y, arm.workspace.z)
    lower, upper = np.array([side or (-np.inf, np.inf) for side in sides]).T
    if arm.workspace.floor is not None:
        lower[2] = max(lower[2], arm.workspace.floor)
    return Box(description.chain(arm.tip_link, arm.tip_offset, names), lower, upper)
