"""Giving a checkpoint's poses to a robot's arms, and the values beside them to its grippers."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from dreamzero_ros.bringup.init.document import Commented, Inline, Section, plain, todo, unsure
from dreamzero_ros.bringup.init.joint_groups import JointGroup
from dreamzero_ros.bringup.init.pose_conventions import RLINF_DOUBT
from dreamzero_ros.bringup.init.pose_layout import RLINF_EXTRAS, RLINF_FRANKA, Slot, slots_of
from dreamzero_ros.bringup.init.state_keys import StateKey
from dreamzero_ros.robot.actions import (
    Quantity,
    are_opposite,
    names_a_gripper,
    names_joints,
    quantity_of,
    side_of,
)
from dreamzero_ros.robot.profile import POSE
from dreamzero_ros.robot.profile.conventions import Kind
from dreamzero_ros.robot.profile.parts import LEAST_POSE_JOINTS, NO_ACTION
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.schema import Embodiment, ProfileError, TrainingData
from dreamzero_ros.schema.errors import listing

_EXTRAS = [name for names in RLINF_EXTRAS.values() for name in names]
_ANY_JUMP = 1000
"""A force may leap, where a joint that did would be taken for a faulty sensor."""
_KINDS: tuple[Kind, ...] = ("state", "action")


class PoseParts:
    """Knows which arms and grippers are in keys with poses. For most checkpoints, none is."""

    def __init__(
        self,
        embodiment: Embodiment,
        training: TrainingData,
        groups: Sequence[JointGroup],
        description: Description,
    ) -> None:
        self._embodiment = embodiment
        self._training = training
        groups = [group for group in groups if set(group.joints).isdisjoint(_EXTRAS)]
        arms = [g for g in groups if not g.is_gripper and len(g.joints) >= LEAST_POSE_JOINTS]
        grippers = [group for group in groups if group.is_gripper]
        self._slots: dict[JointGroup, dict[Kind, Slot]] = {}
        self._place_all("state", arms, grippers, description)
        if not _predicts_joints(embodiment, training):
            try:
                self._place_all("action", arms, grippers, description)
            except ProfileError:
                if any("state" in slots for slots in self._slots.values()):
                    raise
                self._slots.clear()  # Its joints can still be observed.
        self.other_groups = [g for g in groups if "state" not in self.slots(g)]
        """The arms and grippers whose state is in keys of joints."""

    def slots(self, group: JointGroup) -> dict[Kind, Slot]:
        return self._slots.get(group, {})

    def without_poses(self) -> Embodiment:
        """The checkpoint with only those state keys that hold joints."""
        own = self._keys("state")
        sizes = {k: size for k, size in self._embodiment.state_keys.items() if k not in own}
        return replace(self._embodiment, state_keys=sizes)

    def state_keys(self) -> list[StateKey]:
        """One for each arm or gripper that is in a state key with a pose."""
        return [
            StateKey(slots["state"].key, (group,), group.joints)
            for group, slots in self._slots.items()
            if "state" in slots
        ]

    def action_key(self, group: JointGroup) -> str | None:
        """The action of a part that has a pose in its state or its action."""
        slots = self.slots(group)
        if "action" in slots:
            return slots["action"].key
        fitting = [
            key
            for key, size in self._embodiment.action_keys.items()
            if size == len(group.joints)
            and key not in self._keys("action") | self._training.steps
            and names_a_gripper(key) == group.is_gripper
            and quantity_of(key, size, False) is Quantity.POSITION
            and not are_opposite(side_of(key), group.side)
        ]
        return fitting[0] if slots and len(fitting) == 1 else None

    def model_keys(self, key: StateKey, group: JointGroup) -> Section:
        slots = self.slots(group)
        section: Section = {"key": key.name}
        if (action := self.action_key(group)) != key.name:
            section["action_key"] = action or NO_ACTION
        for kind, name in zip(_KINDS, ("rotation_key", "action_rotation_key"), strict=True):
            if kind in slots and slots[kind].rotation_key and not group.is_gripper:
                section[name] = slots[kind].rotation_key
        return section

    def gripper_range(self, kind: Kind, group: JointGroup) -> np.ndarray | None:
        """Training's lowest and highest value of a gripper that shares its key with a pose."""
        known = self._training.state if kind == "state" else self._training.action
        slot = self.slots(group).get(kind)
        return known[slot.key][:, slot.gripper_column] if slot and slot.key in known else None

    def gripper_actions(self, group: JointGroup, section: Section) -> Section:
        """The ends of a gripper's actions, if they are not those of its state in `section`."""
        if self._embodiment.tag == RLINF_FRANKA:
            return {"action_open": unsure(1, RLINF_DOUBT), "action_closed": -1, "hysteresis": 0.25}
        trained = self.gripper_range("action", group)
        if trained is None:
            trained = self._training.action.get(self.action_key(group) or "", np.empty((2, 0)))
        ends = sorted(plain([section.get("model_open", 0), section.get("model_closed", 1)]))
        is_relative = self.action_key(group) in self._embodiment.relative_keys
        if (
            is_relative
            or not trained.size
            or np.allclose(trained.ravel(), ends, atol=np.ptp(ends) / 4)
        ):
            return {}
        low, high = (float(f"{end:.3g}") for end in trained.ravel())
        what = f"the action that opens it, which in training went from {low:g} to {high:g}"
        return {
            "action_open": todo(low, what),
            "action_closed": todo(high if high > low else low + 1, "and the one that closes it"),
        }

    def extras(self, heard: Collection[str]) -> list[Section]:
        """An observed arm for the values in RLinf's state that no joint or URDF can give."""
        slots = [slots["state"] for slots in self._slots.values() if "state" in slots]
        if not any(slot.has_extras for slot in slots):
            return []
        if missing := [name for name in _EXTRAS if name not in heard]:
            raise ProfileError(
                "this checkpoint also sees the force, the torque and the velocity of the hand. "
                f"Publish them as the positions of a JointState, named {listing(missing, 12)} "
                "(docs/poses.md)"
            )
        comment = "These are no joints, but more of what the model sees."
        section = {"key": Commented(slots[0].key, comment), "action_key": NO_ACTION}
        return [section | {"limits": Inline(max_jump=_ANY_JUMP), "joints": tuple(_EXTRAS)}]

    def orders(self) -> Section:
        """The order of each key in which a pose has company."""
        orders: Section = {}
        for kind in _KINDS:
            places: dict[str, dict[int, list[str]]] = {}
            for group, slots in self._slots.items():
                if slot := slots.get(kind):
                    own = places.setdefault(slot.key, {})
                    if group.is_gripper:
                        own[slot.gripper_column or 0] = list(group.joints)
                    elif slot.has_extras:
                        own[slot.column] = [
                            *RLINF_EXTRAS["force"],
                            POSE,
                            *RLINF_EXTRAS["rest"],
                        ]
                    else:
                        own[slot.column] = [POSE]
            for key, own in places.items():
                if len(own) > 1:
                    names = [name for column in sorted(own) for name in own[column]]
                    orders[key] = unsure(names, "nothing states this, so compare it with the data")
        return orders

    def _keys(self, kind: Kind) -> set[str]:
        slots = (own[kind] for own in self._slots.values() if kind in own)
        return {key for slot in slots for key in (slot.key, slot.rotation_key) if key}

    def _place_all(
        self,
        kind: Kind,
        arms: Sequence[JointGroup],
        grippers: Sequence[JointGroup],
        description: Description,
    ) -> None:
        slots = slots_of(kind, self._embodiment, self._training, len(arms), bool(grippers))
        self._place(kind, slots, arms)
        self._place(kind, [slot for slot in slots if slot.gripper_column is not None], grippers)
        if any(
            self.slots(arm) and not set(arm.joints) <= description.joints.keys() for arm in arms
        ):
            raise ProfileError(
                "the checkpoint has an end-effector pose, which needs the robot's URDF; start "
                "robot_state_publisher, or record robot_description"
            )

    def _place(self, kind: Kind, slots: Sequence[Slot], groups: Sequence[JointGroup]) -> None:
        free = list(groups)
        for slot in slots:
            group = next((g for g in free if not are_opposite(g.side, slot.side)), None)
            if group is None:
                raise ProfileError(
                    f"the checkpoint's {kind} `{slot.key}` is an end-effector pose, and no arm of "
                    f"{LEAST_POSE_JOINTS} joints or more, or no gripper, is left for it; start all "
                    "of the robot's drivers"
                )
            free.remove(group)
            self._slots.setdefault(group, {})[kind] = slot


def _predicts_joints(embodiment: Embodiment, training: TrainingData) -> bool:
    """Whether some action is named as joint positions. Those are preferred to any pose."""
    return any(
        names_joints(key)
        and key not in training.steps
        and quantity_of(key, size, False) is Quantity.POSITION
        for key, size in embodiment.action_keys.items()
    )
