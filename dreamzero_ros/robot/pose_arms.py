"""Between the joints of an arm and the values of a model that knows only its hand."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dreamzero_ros.robot import poses
from dreamzero_ros.robot.profile import Arm, Profile
from dreamzero_ros.robot.profile.conventions import Kind
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.robot.urdf.inverse_kinematics import Follower, JointLimits, Unreachable
from dreamzero_ros.schema import ProfileError
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.events import Reason
from dreamzero_ros.utils.rotations import nearest_twin

Values = Mapping[str, Any]
"""For each name, one value or one for every row. Units are the robot's."""


class Solution(NamedTuple):
    """A chunk's poses as joint targets."""

    rows: dict[str, np.ndarray]
    """Each joint's targets."""
    wanted: dict[str, np.ndarray]
    """Where the model put each tip, as rows of poses from the URDF's root."""
    shortfall: Reason | None


class PoseArm:
    """An arm whose state or actions are poses. Raises ProfileError if the URDF does not fit."""

    def __init__(self, arm: Arm, profile: Profile, description: Description) -> None:
        self.arm = arm
        self.tip = str(arm.tip_link)
        base = arm.base_link or description.root
        above_tip, above_base = (_moving(description, link) for link in (self.tip, base))
        known = [name for each in profile.arms for name in each.joints]
        self._names = [name for name in known if name in above_tip | above_base]
        self._chain = description.chain(self.tip, arm.tip_offset, self._names)
        self._base = None
        if base != description.root:
            self._base = description.chain(base, (0, 0, 0), self._names)
        if moving := [name for name in arm.joints if name in above_base]:
            raise ProfileError(
                f"the base_link {base} is moved by {listing(moving)}; choose another"
            )
        if idle := [name for name in arm.joints if name not in above_tip]:
            raise ProfileError(f"{self.tip} is not moved by {listing(idle)}; give the hand's link")
        others = (each for each in profile.arms if each is not arm and each.is_pose("action"))
        if shared := [name for each in others for name in each.joints if name in self._names]:
            raise ProfileError(
                f"{listing(shared)} would move two hands; list them as an arm of their own"
            )
        self._limits = _limits_of(arm, description)

    @property
    def joints(self) -> list[str]:
        """All that its poses depend on."""
        return self._names

    def from_root(self, positions: Values) -> np.ndarray:
        """The tip's pose in each row."""
        return self._chain.poses(self._table(positions))

    def from_base(self, positions: Values) -> np.ndarray:
        return np.linalg.inv(self._base_poses(positions)) @ self.from_root(positions)

    def origin(self, start: Values) -> np.ndarray:
        """From where the model's poses count, given the joints at the episode's `start`."""
        return self.from_base(start)[0] if self.arm.pose_origin == "start" else np.eye(4)

    def values(self, kind: Kind, positions: Values, start: Values) -> dict[str, np.ndarray]:
        """The state or the actions for rows of joint positions. Steps set out from `start`."""
        path = self.from_base(positions)
        if self.arm.is_step(kind):
            table = poses.steps_to(self.from_base(start)[0], path, self.arm)
        else:
            own = np.linalg.inv(self.origin(start)) @ path
            table = poses.smooth_values_of(own, self.arm.form(kind))
        return dict(zip(self.arm.pose_names(kind), table.T, strict=True))

    def actions(self, targets: Values, states: Values, start: Values) -> dict[str, np.ndarray]:
        """The same for actions, which a trainer may subtract the `states` of the same rows from."""
        values = self.values("action", targets, start)
        form = self.arm.form()
        if self.arm.action_space == self.arm.state_space and form == self.arm.form("state"):
            names = self.arm.pose_names("action")[3:]
            own, seen = (np.column_stack([each[n] for n in names]) for each in (values, states))
            twins = [nearest_twin(a, form, b, b) for a, b in zip(own, seen, strict=True)]
            values |= zip(names, np.transpose(twins), strict=True)
        return values

    def targets(self, actions: Values, measured: Values, start: Values) -> np.ndarray:
        """The poses from the root that rows of `actions` stand for."""
        table = np.column_stack([actions[name] for name in self.arm.pose_names("action")])
        if self.arm.is_step("action"):
            path = poses.after_steps(self.from_base(measured)[0], table, self.arm)
        else:
            path = self.origin(start) @ poses.poses_of(table, self.arm.form())
        return self._base_poses({**measured, **actions}) @ path

    def follower(self, measured: Values) -> Follower:
        columns = [self._names.index(name) for name in self.arm.joints]
        return Follower(self._chain, columns, self._limits, self._table(measured)[0])

    def follow(
        self, targets: np.ndarray, actions: Values, measured: Values
    ) -> tuple[list[np.ndarray], str]:
        """The joints' positions for as many of the `targets` as can be reached, and why no more."""
        follower = self.follower(measured)
        others = np.broadcast_to(
            self._table({**measured, **actions}), (len(targets), len(self._names))
        )
        reached = []
        try:
            for target, row in zip(targets, others, strict=True):
                reached.append(follower.reach(target, row))
        except Unreachable as error:
            return reached, str(error)
        return reached, ""

    def _base_poses(self, positions: Values) -> np.ndarray:
        return self._base.poses(self._table(positions)) if self._base else np.eye(4)

    def _table(self, positions: Values) -> np.ndarray:
        columns = np.broadcast_arrays(*(np.atleast_1d(positions[name]) for name in self._names))
        return np.stack(columns, axis=1, dtype=float)


def pose_arms(profile: Profile, urdf: str) -> list[PoseArm]:
    """Those of a profile that has any. Raises ProfileError without a URDF that fits them."""
    if not profile.pose_arms:
        return []
    if not urdf:
        raise ProfileError(
            f"poses need the robot's URDF, and there is no {profile.description_topic}; "
            "publish or record that topic, or give a command --urdf"
        )
    description = Description(urdf)
    return [PoseArm(arm, profile, description) for arm in profile.pose_arms]


def solve(
    arms: list[PoseArm], others: list[str], actions: Values, measured: Values, start: Values
) -> Solution:
    """Turn poses into joint targets. From a row that any hand cannot reach, all hold still.

    So do the `others`, which are the joints and grippers that have `actions` of their own.
    """
    wanted = {arm.tip: arm.targets(actions, measured, start) for arm in arms}
    count = len(next(iter(wanted.values())))
    if not np.isfinite(list(wanted.values())).all():  # The motion node takes that for a fault.
        rows = {name: np.full(count, np.nan) for arm in arms for name in arm.arm.joints}
        return Solution(rows, {}, None)
    known: dict[str, Any] = {name: actions[name] for name in others}
    reached = count
    shortfall = None
    for arm in arms:
        path, why = arm.follow(wanted[arm.tip], actions, measured)
        known |= {name: [row[i] for row in path] for i, name in enumerate(arm.arm.joints)}
        if len(path) < reached:
            reached = len(path)
            text = f"a chunk stops short at row {reached}, and its later grips are withheld: {why}"
            shortfall = Reason("unreachable", f"{arm.tip}: {text}", arm.tip)
    held = np.minimum(np.arange(1, count + 1), reached)
    rows = {name: np.append(measured[name], own[:reached])[held] for name, own in known.items()}
    return Solution(rows, wanted, shortfall)


def _moving(description: Description, link: str) -> set[str]:
    return {joint.name for joint in description.joints_to(link) if joint.kind != "fixed"}


def _limits_of(arm: Arm, description: Description) -> JointLimits:
    """The ranges within which the motion node clips nothing."""
    lower, upper = [], []
    for name, joint in arm.joints.items():
        stated = description.joints[name]
        low, high = joint.range or (-np.inf, np.inf)
        margin = joint.tolerance if joint.margin is None else joint.margin
        lower.append(max(low, stated.lower) + margin)
        upper.append(min(high, stated.upper) - margin)
    jumps = [joint.max_jump for joint in arm.joints.values()]
    return JointLimits(list(arm.joints), np.array(lower), np.array(upper), np.array(jumps))
