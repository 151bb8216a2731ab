"""All limits of a robot, enforced one step at a time.

A step is taken only if braking from it stays within the limits. So braking is always allowed.
A new limit implements `limit.Limit`, and is added in `Limits.of`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dreamzero_ros.motion.limits.collision import CollisionLimit, exempt_pairs, load_collision_limit
from dreamzero_ros.motion.limits.joints import AccelerationLimit, PositionLimit, VelocityLimit
from dreamzero_ros.motion.limits.limit import STEP, Bounds, Constraint, Limit
from dreamzero_ros.motion.limits.soft_arm import SoftArm
from dreamzero_ros.motion.limits.workspace import WorkspaceLimit
from dreamzero_ros.robot.profile import DROID_LAG, Profile
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.robot.urdf.kinematics import Chain
from dreamzero_ros.robot.urdf.undriven import held_at
from dreamzero_ros.schema import ProfileError


class CollisionChecking(NamedTuple):
    """What the user is told about whether collisions are checked."""

    summary: str
    warning: str = ""
    """Why they are not, although the profile wants it. Only a simulated robot arms then."""


@dataclass(frozen=True)
class Limits:
    """The limits of all driven arms. Arrays have a value for each joint in `names`."""

    names: list[str]
    lower: np.ndarray
    upper: np.ndarray
    velocity: np.ndarray
    acceleration: np.ndarray
    jerk: np.ndarray
    max_jump: np.ndarray
    tolerance: np.ndarray
    """Positions that are this close count as the same."""
    position_limit: PositionLimit
    members: list[Limit]
    """Every limit that is enforced. Where two bounds contradict, the later one wins."""
    tips: dict[str, Chain]
    """The chain to each arm's tip, by the name of its controller, where the URDF gives one."""
    collision_checking: CollisionChecking
    soft_arm: SoftArm | None
    """The model of a soft arm that has walls to keep from."""

    @classmethod
    def of(
        cls,
        profile: Profile,
        description: Description | None = None,
        srdf: str = "",
        collisions_optional: bool = False,
        measured: Mapping[str, float] | None = None,
    ) -> "Limits":
        """Build the profile's limits, tightened by the URDF's. Reading meshes takes a while.

        With `collisions_optional`, even `check: required` gives only a warning if it fails.
        `measured` has the positions of joints that the profile does not drive.
        """
        joints = profile.driven_joints
        lower, upper, velocity = _tightened(profile, description)
        acceleration, jerk, max_jump, tolerance = np.array(
            [(j.acceleration, j.jerk, j.max_jump, j.tolerance) for j in joints.values()]
        ).T
        position_limit = PositionLimit.of(joints, lower, upper)
        tips = _tips(profile, description, measured or {})
        members = [VelocityLimit(velocity), position_limit, AccelerationLimit(acceleration)]
        bounded = [arm for arm in profile.driven_arms if arm.is_bounded]
        workspaces = [WorkspaceLimit(arm, tips[str(arm.controller_name)]) for arm in bounded]
        try:
            collision, checking = _collisions(
                profile, description, srdf, measured or {}, lower, upper
            )
        except ProfileError as error:
            if not collisions_optional:
                raise
            collision = []
            checking = _unchecked(error)
        early_braking = [each for limit in collision for each in limit.for_early_braking(profile)]
        cartesian = [*workspaces, *(limit.for_soft_arm() for limit in collision)]
        soft = profile.controller == "soft" and cartesian
        return cls(
            names=list(joints),
            lower=lower,
            upper=upper,
            velocity=velocity,
            acceleration=acceleration,
            jerk=jerk,
            max_jump=max_jump,
            tolerance=tolerance,
            position_limit=position_limit,
            members=[*members, *workspaces, *early_braking, *collision],
            tips=tips,
            collision_checking=checking,
            soft_arm=SoftArm(max(profile.lag, DROID_LAG), velocity, cartesian) if soft else None,
        )

    @cached_property
    def smoothing_steps(self) -> int:
        """Averaging over this many steps turns any change of acceleration into an allowed jerk."""
        return math.ceil((2 * self.acceleration / (self.jerk * STEP)).max() - 1e-9)

    def constraints(
        self, position: np.ndarray, velocity: np.ndarray
    ) -> tuple[Bounds, list[Constraint]]:
        """What all limits together ask of the next step."""
        bounds = np.array([-self.velocity, self.velocity])
        constraints: list[Constraint] = []
        for limit in self.members:
            constraint = limit.constraint(position, velocity)
            if isinstance(constraint, Bounds):
                bounds = np.minimum(np.maximum(bounds, constraint.lower), constraint.upper)
            else:
                constraints += constraint
        return Bounds(*bounds), constraints

    def braking_steps(self, velocity: np.ndarray) -> int:
        """How many steps all joints need to stop from `velocity`."""
        return max(1, math.ceil((abs(velocity) / self.acceleration).max() / STEP - 1e-9))

    def braking_after(
        self, position: np.ndarray, velocity: np.ndarray, trail: np.ndarray
    ) -> np.ndarray | None:
        """The velocities that bring a step from `position` to rest, or None if no limit allows it.

        All joints stop together, so that the arm keeps its direction and does not swerve into a
        wall that it was moving along. Only a joint that is near the end of its range brakes sooner.
        `trail` is how far a soft arm is behind `position`.
        """
        count = self.braking_steps(velocity)
        steps = np.arange(count + 1)[:, None]
        velocities = velocity * (1 - steps / count)
        path = position + STEP * (velocities.cumsum(axis=0) - velocities)
        lowest, highest = self.position_limit.constraint(path, velocities)
        too_fast = ((velocities < lowest) | (velocities > highest)).any(axis=0)
        if too_fast.any():
            hardest = np.maximum(abs(velocity) - steps * self.acceleration * STEP, 0)
            hardest[-1] = 0
            velocities = np.where(too_fast, np.sign(velocity) * hardest, velocities)
            path = position + STEP * (velocities.cumsum(axis=0) - velocities)
        if not all(limit.permits(path) for limit in self.members):
            return None
        if self.soft_arm and not self.soft_arm.permits(trail, path):
            return None
        return velocities[1:]


def _tightened(profile: Profile, description: Description | None) -> np.ndarray:
    """The lowest position, the highest, and the highest speed of each joint."""
    rows = []
    for name, joint in profile.driven_joints.items():
        assert joint.range is not None
        assert joint.velocity is not None
        lower, upper = joint.range
        velocity = joint.velocity
        if description:
            stated = description.joints.get(name)
            if stated is None or stated.kind == "fixed":
                raise ProfileError(f"robot_description has no joint {name}; is it this robot's?")
            lower = max(lower, stated.lower)
            upper = min(upper, stated.upper)
            velocity = min(velocity, abs(stated.velocity))
        if lower >= upper:
            raise ProfileError(f"the profile and robot_description share no range for {name}")
        rows.append((lower, upper, velocity))
    return np.array(rows, float).T


def _tips(
    profile: Profile, description: Description | None, measured: Mapping[str, float]
) -> dict[str, Chain]:
    """Find the chain to each driven arm's tip. Only an arm with a workspace must have one."""
    tips = {}
    for arm in profile.driven_arms:
        if description is None and arm.is_bounded:
            raise ProfileError(
                "the profile has a workspace, but nothing has published robot_description; "
                "start robot_state_publisher"
            )
        if description is None or arm.tip_link is None:
            continue
        try:
            held = held_at(profile, description, measured)
            chain = held.chain(arm.tip_link, arm.tip_offset, list(profile.driven_joints))
        except ProfileError:
            if arm.is_bounded:
                raise
            continue  # A grip's place is then judged by the joints.
        tips[str(arm.controller_name)] = chain
    return tips


def _collisions(
    profile: Profile,
    description: Description | None,
    srdf: str,
    measured: Mapping[str, float],
    lower: np.ndarray,
    upper: np.ndarray,
) -> tuple[list[CollisionLimit], CollisionChecking]:
    """A list of the collision limit, empty if checking is off, and what to tell the user."""
    if profile.collisions.check == "off":
        return [], CollisionChecking("off, as the profile says")
    exempt = exempt_pairs(profile, description, srdf) if description else set()
    try:
        held = held_at(profile, description, measured) if description else None
        limit = load_collision_limit(profile, held, exempt, lower, upper)
    except ProfileError as error:
        if profile.collisions.required:
            raise ProfileError(f"the profile needs collision checking, but {error}") from error
        return [], _unchecked(error)
    summary = f"on, for {limit.pairs} pairs of shapes"
    if all(arm.floor is None for arm in profile.driven_arms):
        summary += ", with no floor"
    return [limit], CollisionChecking(summary)


def _unchecked(cause: ProfileError) -> CollisionChecking:
    return CollisionChecking(f"off: {cause}", f"collisions are not checked: {cause}")
