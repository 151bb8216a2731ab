"""A profile joined to a checkpoint: the translation between their names and units."""

import math
from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np

from dreamzero_ros.robot.actions import Quantity, quantity_of
from dreamzero_ros.robot.profile import Arm, Gripper, Joint, Profile
from dreamzero_ros.schema import Embodiment, ProfileError
from dreamzero_ros.schema.errors import listing

_SAME_RATE = 0.01
"""Two rates within this share are alike, as 30 Hz and a video's 29.97 are."""


class Binding:
    """Translates between a robot and the model. Raises ProfileError if the two do not fit."""

    def __init__(
        self, profile: Profile, embodiment: Embodiment, rotations: Collection[str] = ()
    ) -> None:
        """`rotations` are the keys that the checkpoint marks as holding one."""
        self.profile = profile
        self.embodiment = embodiment
        self._rotations = rotations
        self._keys = profile.keys
        parts: list[Arm | Gripper] = [*profile.arms, *profile.grippers]
        self._vouched = {part.action_key for part in parts if part.action_key}
        self._driven = [*profile.driven_joints, *(each.joint for each in profile.driven_grippers)]
        self._check()
        self.other_actions: dict[str, Quantity] = {}
        """The action keys that are published and never executed, with what each holds."""
        columns: dict[str, Joint] = {}
        for key, size in embodiment.action_keys.items():
            joints = self._joints_for(key, size)
            columns |= joints or {f"{key}[{index}]": Joint() for index in range(size)}
            if not joints or self.quantity(key) is not Quantity.POSITION:
                self.other_actions[key] = self.quantity(key)
        self.columns = tuple(columns)
        """The name of each column of a chunk."""
        self._scale = np.array([joint.scale for joint in columns.values()])
        self._offset = np.array([joint.offset for joint in columns.values()])

    @cached_property
    def problem(self) -> str:
        """Why the robot must not be armed with this checkpoint, or ""."""
        fix = "use a checkpoint that was trained on joint positions, or take the output away"
        for key, joints in self._keys.items():
            driven = [name for name in joints if name in self._driven]
            if driven and (quantity := self.quantity(key)) is not Quantity.POSITION:
                return (
                    f"`{key}` is {quantity.value}, but the profile takes it for the positions of "
                    f"{listing(driven)}. Such an action is published but not executed; {fix}"
                )
        if lacking := [name for name in self._driven if name not in self.columns]:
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
            else:
                remarks.append(
                    f"the action `{key}` is {quantity.value}, so it is published but not executed; "
                    "only joint positions are"
                )
        return ". ".join(remarks)

    def quantity(self, key: str) -> Quantity:
        """What one of the checkpoint's state or action keys holds."""
        states = self.embodiment.state_keys
        size = states.get(key) or self.embodiment.action_keys[key]
        if key in self._rotations:
            return Quantity.POSE
        return quantity_of(key, size, key in states, key in self._vouched)

    def state(self, positions: Mapping[str, float]) -> dict[str, np.ndarray]:
        """The model's state, from the robot's joint positions."""
        return {
            key: np.array(
                [j.scale * positions[name] + j.offset for name, j in self._keys[key].items()]
            )
            for key in self.embodiment.state_keys
        }

    def positions(self, state: Mapping[str, np.ndarray]) -> dict[str, float]:
        """The robot's joint positions, from the model's state."""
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

    def _joints_for(self, key: str, size: int) -> dict[str, Joint]:
        """The joints whose positions an action key holds, if any."""
        joints = self.profile.action_keys.get(key, {})
        if len(joints) != size:
            return {}
        if self.quantity(key) is Quantity.POSITION:
            return joints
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
            given, wanted = (
                listing(f"{key} with {size} joints" for key, size in keys.items())
                for keys in (sizes, embodiment.state_keys)
            )
            problems.append(f"its keys are {given} and must be {wanted}")
        for key in sorted(self._vouched):
            count = len(profile.action_keys[key])
            if embodiment.action_keys.get(key) != count:
                actions = listing(f"{k} with {size}" for k, size in embodiment.action_keys.items())
                problems.append(f"its action_key {key} has {count} joints; the actions: {actions}")
        problems += filter(None, [self._rate_problem()])
        if problems:
            raise ProfileError(
                f"the robot profile does not fit the checkpoint: {'; '.join(problems)}"
            )

    def _rate_problem(self) -> str:
        """At another rate, the arm makes every motion faster or slower than it was taught."""
        trained = self.embodiment.rate
        own = self.profile.control_rate
        stated = self.profile.training_rate
        if math.isclose(stated or own, trained, rel_tol=_SAME_RATE):
            return ""
        if stated:
            return f"its training_rate is {stated:g} Hz and must be the checkpoint's, {trained:g}"
        return (
            f"its control_rate is {own:g} Hz and training's was {trained:g}, so the arm would move "
            f"at {own / trained:.2g} × the speed that it was taught; set `control_rate: "
            f"{trained:g}`, or if that is meant, add `training_rate: {trained:g}`"
        )
