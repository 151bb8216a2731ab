"""A profile joined to a checkpoint: the translation between their names and units."""

import math
from collections.abc import Collection, Mapping
from copy import copy
from functools import cached_property
from itertools import compress

import numpy as np

from dreamzero_ros.robot import statistics
from dreamzero_ros.robot.actions import Quantity, quantity_of
from dreamzero_ros.robot.pose_arms import PoseArm, Solution, pose_arms, solve
from dreamzero_ros.robot.pose_fit import pose_keys, pose_problems, trained_ranges
from dreamzero_ros.robot.profile import Arm, Gripper, Joint, Profile
from dreamzero_ros.robot.profile.parts import NO_ACTION
from dreamzero_ros.schema import Embodiment, ProfileError, TrainingData
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.utils.rotations import nearest_twin

SAME_RATE = 0.01
"""Two rates within this share are alike, as 30 Hz and a video's 29.97 are."""


class Binding:
    """Translates between a robot and the model. Raises ProfileError if the two do not fit."""

    def __init__(
        self, profile: Profile, embodiment: Embodiment, training: TrainingData | None = None
    ) -> None:
        self.profile = profile
        self.embodiment = embodiment
        self.training = training or TrainingData()
        self._keys = profile.keys
        parts: list[Arm | Gripper] = [*profile.arms, *profile.grippers]
        self._vouched = {part.action_key for part in parts if part.action_key} - {NO_ACTION}
        self._pose_states = pose_keys(profile, "state")
        self._pose_actions = pose_keys(profile, "action")
        self.pose_arms: list[PoseArm] = []
        """Only `described` gives it any. Until then, poses are neither computed nor solved."""
        self._driven = [*profile.driven_joints, *(each.joint for each in profile.driven_grippers)]
        self._check()
        self.other_actions: dict[str, Quantity] = {}
        """The action keys that are published and never executed, with what each holds."""
        columns: dict[str, Joint] = {}
        for key, size in embodiment.action_keys.items():
            quantity = self._action_quantity(key)
            joints = self._joints_for(key, size, quantity)
            columns |= joints or {f"{key}[{index}]": Joint() for index in range(size)}
            if not joints or quantity is not Quantity.POSITION:
                self.other_actions[key] = quantity
        self.columns = tuple(columns)
        """The name of each column of the model's actions."""
        self.joint_columns = tuple(profile.joints_behind(self.columns, "action"))
        """The same once poses have become joint targets."""
        self._scale = np.array([joint.scale for joint in columns.values()])
        self._offset = np.array([joint.offset for joint in columns.values()])

    def described(self, urdf: str) -> "Binding":
        """A binding that knows the robot's kinematics, if poses need them. May raise."""
        result = copy(self)
        result.pose_arms = pose_arms(self.profile, urdf)
        return result

    @cached_property
    def problem(self) -> str:
        """Why the robot must not be armed with this checkpoint, or ""."""
        fix = "for poses, see docs/poses.md; otherwise take the output away"
        for key, joints in self._keys.items():
            driven = [name for name in joints if name in self._driven]
            if driven and (quantity := self.quantity(key)) is not Quantity.POSITION:
                return (
                    f"`{key}` is {quantity.value}, but the profile takes it for the positions of "
                    f"{listing(driven)}. Such an action is published but not executed; {fix}"
                )
        if lacking := [name for name in self._driven if name not in self.joint_columns]:
            return f"no action is a position of {listing(lacking)}: {self.remark or fix}"
        return ""

    @property
    def remark(self) -> str:
        """Which actions are not executed and why, or "" if all are."""
        remarks = []
        for key, quantity in self.other_actions.items():
            if quantity is Quantity.POSITION:
                remarks.append(
                    f"the action `{key}` belongs to no joints, so it is published but not "
                    "executed; if it holds joint positions, give their arm or gripper "
                    f"`action_key: {key}`"
                )
            elif quantity is Quantity.UNLIKE:
                remarks.append(
                    f"in training, the action `{key}` had other ranges than the positions of "
                    f"{listing(self._unlike_joints(key))}, so it is published but not executed. "
                    "It holds perhaps velocities or steps, or has its joints in another `order`"
                )
            else:
                fix = "only positions of joints and poses of hands are"
                if quantity is Quantity.POSE:
                    fix = "give its arm an `action_space` (docs/poses.md)"
                remarks.append(
                    f"the action `{key}` is {quantity.value}, so it is published but not executed; "
                    f"{fix}"
                )
        return ". ".join(remarks)

    def quantity(self, key: str) -> Quantity:
        """What one of the checkpoint's keys holds. A state's is meant, if there is one.

        A pose that the profile explains counts as positions, since it stands for those.
        """
        states = self.embodiment.state_keys
        size = states.get(key) or self.embodiment.action_keys[key]
        if key in (self._pose_states if key in states else self._pose_actions):
            return Quantity.POSITION
        if self.training.holds_rotation(key):
            return Quantity.POSE
        return quantity_of(key, size, key in states, key in self._vouched)

    def trained(self, key: str) -> dict[str, np.ndarray]:
        """The range that training had for each joint of a state key, if those are positions."""
        ranges = self.training.state.get(key)
        if ranges is None or self.quantity(key) is not Quantity.POSITION:
            return {}
        joints = self.profile.joint_names
        pairs = zip(self._keys[key], ranges.T, strict=True)
        return {name: ends for name, ends in pairs if name in joints}

    @cached_property
    def trained_poses(self) -> dict[str, np.ndarray]:
        """The range that training had for each value of a pose, in metres and radians."""
        joints = self.profile.joint_names
        ranges = trained_ranges(self.profile, "state", self.training)
        return {name: ends for name, ends in ranges.items() if name not in joints}

    def misorder(self, key: str, read: Mapping[str, tuple[float, float]]) -> str:
        """Say how the joints that were `read` within these ends fit training better, or ""."""
        grippers = {gripper.joint for gripper in self.profile.grippers}
        places = {name: ends for name, ends in self.trained(key).items() if name not in grippers}
        if not places or not places.keys() <= read.keys():
            return ""
        names = list(places)
        trained = np.transpose(list(places.values()))
        joints = self._keys[key]
        ends = [joints[name].scale * np.array(read[name]) + joints[name].offset for name in names]
        seen = np.sort(ends).T
        if not statistics.contradicts_order(seen, trained):
            return ""
        wrong = compress(names, statistics.gaps(seen, trained).diagonal())
        order = (names[index] for index in statistics.best_order(seen, trained))
        return (
            f"{listing(wrong)} are always outside the training range, and fit in another order: "
            f"{listing(order, 64)}"
        )

    def state(
        self, positions: Mapping[str, float], start: Mapping[str, float] | None = None
    ) -> dict[str, np.ndarray]:
        """The model's state, from the joint positions now and at the episode's `start`."""
        values = {**positions, **self.poses(positions, start or positions)}
        return {
            key: np.array(
                [j.scale * values[name] + j.offset for name, j in self._keys[key].items()]
            )
            for key in self.embodiment.state_keys
        }

    def poses(self, positions: Mapping[str, float], start: Mapping[str, float]) -> dict[str, float]:
        """The values of the poses in the state. Each rotation is written as training had it."""
        values: dict[str, float] = {}
        for each in self.pose_arms:
            if each.arm.is_pose("state"):
                values |= {n: own[0] for n, own in each.values("state", positions, start).items()}
                names = each.arm.pose_names("state")[3:]
                if set(names) <= self.trained_poses.keys():
                    low, high = np.transpose([self.trained_poses[name] for name in names])
                    usual = np.array([values[name] for name in names])
                    twin = nearest_twin(usual, each.arm.form("state"), low, high)
                    values |= zip(names, twin, strict=True)
        return values

    def solve(
        self, actions: np.ndarray, positions: Mapping[str, float], start: Mapping[str, float]
    ) -> Solution:
        """The rows of each column of a chunk, from actions in the model's units."""
        rows = dict(zip(self.columns, self.to_robot(actions).T, strict=True))
        arms = [each for each in self.pose_arms if each.arm.is_pose("action")]
        if not arms:
            return Solution(rows, {}, None)
        joints = [name for name in rows if name in positions]
        solution = solve(arms, joints, rows, positions, start)
        rows |= solution.rows
        return solution._replace(rows={name: rows[name] for name in self.joint_columns})

    def positions(self, state: Mapping[str, np.ndarray]) -> dict[str, float]:
        """The robot's joint positions, or the values of its poses, from the model's state."""
        return {
            name: float((value - joint.offset) / joint.scale)
            for key, joints in self._keys.items()
            for (name, joint), value in zip(joints.items(), state[key], strict=True)
        }

    def to_robot(self, actions: np.ndarray) -> np.ndarray:
        """Convert actions, whose last axis is `columns`, from the model's units to the robot's."""
        return (actions - self._offset) / self._scale

    def joints_of(self, values: Collection[str]) -> tuple[str, ...]:
        """The joints behind state values that are named `key[index]`."""
        return tuple(
            name
            for key, joints in self._keys.items()
            for index, name in enumerate(joints)
            if f"{key}[{index}]" in values
        )

    def _action_quantity(self, key: str) -> Quantity:
        """What an action holds. The checkpoint's marks and statistics may belie its name."""
        if key in self._pose_actions:
            return Quantity.POSITION
        if key in self._pose_states:  # The profile says what the state is, but not this.
            return Quantity.POSE
        if (named := self.quantity(key)) is not Quantity.POSITION:
            return named
        if key in self.training.steps:
            return Quantity.STEP
        return Quantity.UNLIKE if self._unlike_joints(key) else named

    def _unlike_joints(self, key: str) -> list[str]:
        """The joints for which training's range of an action does not fit their own."""
        joints = self.profile.action_keys.get(key, {})
        ranges = self.training.action.get(key)
        if ranges is None or ranges.shape[1] != len(joints):
            return []
        actions = dict(zip(joints, ranges.T, strict=True))
        states = {name: ends for own in self._keys for name, ends in self.trained(own).items()}
        apart = [each.joint for each in self.profile.grippers if each.action_open is not None]
        names = [name for name in actions if name in states and name not in apart]
        if not names:
            return []
        state, action = (np.transpose([own[name] for name in names]) for own in (states, actions))
        is_relative = key in self.embodiment.relative_keys
        fingers = np.isin(names, [gripper.joint for gripper in self.profile.grippers])
        return list(compress(names, statistics.unlike(state, action, is_relative, fingers)))

    def _joints_for(self, key: str, size: int, quantity: Quantity) -> dict[str, Joint]:
        """The joints whose positions an action key holds, if any."""
        joints = self.profile.action_keys.get(key, {})
        if len(joints) != size:
            return {}
        if quantity is Quantity.POSITION:
            return joints
        if quantity is not self.quantity(key):  # Its name is belied, and so it is no pose.
            return {}
        # A pose may be observed through a JointState, as long as nothing is driven by it.
        observed = joints.keys() == self._keys.get(key, {}).keys()
        return joints if observed and joints.keys().isdisjoint(self._driven) else {}

    def _check(self) -> None:
        profile = self.profile
        embodiment = self.embodiment
        sizes = {key: len(joints) for key, joints in self._keys.items()}
        problems = []
        if profile.embodiment not in (None, embodiment.tag):
            problems.append(f"its embodiment is {profile.embodiment}, not {embodiment.tag}")
        if set(profile.cameras) != set(embodiment.views):
            problems.append(
                f"its cameras are {listing(profile.cameras)} and must be "
                f"{listing(embodiment.views)}"
            )
        if sizes != embodiment.state_keys:
            unit = "values" if self._pose_states else "joints"
            given, wanted = (
                listing(f"{key} with {size} {unit}" for key, size in keys.items())
                for keys in (sizes, embodiment.state_keys)
            )
            problems.append(f"its keys are {given} and must be {wanted}")
        for key in sorted(self._vouched | self._pose_actions):
            count = len(profile.action_keys[key])
            if embodiment.action_keys.get(key) != count:
                actions = listing(f"{k} with {size}" for k, size in embodiment.action_keys.items())
                has = f"{count} {'values' if key in self._pose_actions else 'joints'}"
                problems.append(f"its action_key {key} has {has}; the actions: {actions}")
        problems += filter(None, [self._rate_problem()])
        problems = problems or list(pose_problems(profile, embodiment, self.training))
        if problems:
            raise ProfileError(
                f"the robot profile does not fit the checkpoint: {'; '.join(problems)}"
            )

    def _rate_problem(self) -> str:
        """At another rate, the arm makes every motion faster or slower than it was taught."""
        trained = self.embodiment.rate
        own = self.profile.control_rate
        stated = self.profile.training_rate
        if math.isclose(stated or own, trained, rel_tol=SAME_RATE):
            return ""
        if stated:
            return f"its training_rate is {stated:g} Hz and must be the checkpoint's, {trained:g}"
        return (
            f"its control_rate is {own:g} Hz and training's was {trained:g}, so the arm would move "
            f"at {own / trained:.2g} × the speed that it was taught; set `control_rate: "
            f"{trained:g}`, or if that is meant, add `training_rate: {trained:g}`"
        )
