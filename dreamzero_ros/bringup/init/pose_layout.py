"""Where a checkpoint keeps the poses of hands, judged by its keys' names, marks and sizes."""

from collections.abc import Mapping
from typing import NamedTuple

from dreamzero_ros.robot.actions import Quantity, names_a_gripper, quantity_of, side_of, words_of
from dreamzero_ros.robot.profile.conventions import Kind
from dreamzero_ros.schema import Embodiment, ProfileError, TrainingData

RLINF_FRANKA = "franka_pnp"
RLINF_EXTRAS = {
    "force": ["tcp_force_x", "tcp_force_y", "tcp_force_z"],
    "rest": [f"tcp_{what}_{axis}" for what in ("torque", "linear", "angular") for axis in "xyz"],
}
"""RLinf's whole state has its gripper, the force, the pose, and then the torque and velocities."""

_ROTATION_SIZES = (3, 4, 6, 9)
_ROTATION_WORDS = {"rot", "rot6d", "rotation", "orientation", "quat", "quaternion", "rpy", "euler"}
_BY_HAND = "write the profile by hand (docs/poses.md)"


class Slot(NamedTuple):
    """One hand's values in the state or in the actions."""

    key: str
    column: int
    """Where in its key the position begins."""
    rotation_size: int
    rotation_key: str | None = None
    gripper_column: int | None = None
    """Where in its key the gripper is, if it is there."""
    has_extras: bool = False

    @property
    def side(self) -> str:
        return side_of(self.key)


def slots_of(
    kind: Kind, embodiment: Embodiment, training: TrainingData, arms: int, has_grippers: bool
) -> list[Slot]:
    """For a robot with so many `arms`. Raises ProfileError for poses that cannot be placed."""
    sizes = embodiment.state_keys if kind == "state" else embodiment.action_keys
    if embodiment.tag == RLINF_FRANKA and (slot := _rlinf_slot(kind, sizes)):
        return [slot]
    if embodiment.tag == "libero_sim":
        raise ProfileError(f"libero_sim has a simulator's poses and two fingers; {_BY_HAND}")
    marked = {key for key in sizes if f"{kind}.{key}" in training.rotations}
    turns = [
        key
        for key, size in sizes.items()
        if (key in marked or _ROTATION_WORDS & set(words_of(key))) and size in _ROTATION_SIZES
    ]
    named = [
        key
        for key, size in sizes.items()
        if key in marked or quantity_of(key, size, kind == "state") is Quantity.POSE
    ]
    positions = [key for key in sizes if sizes[key] == 3 and key not in turns]
    positions = [key for key in positions if key in named] or positions
    slots = []
    for key in positions if named else ():
        if turn := next((each for each in turns if side_of(each) == side_of(key)), None):
            slots.append(Slot(key, 0, sizes[turn], turn))
            turns.remove(turn)
    used = {key for slot in slots for key in (slot.key, slot.rotation_key)}
    packs_grippers = has_grippers and not any(map(names_a_gripper, sizes.keys() - named))
    for key in (key for key in named if key not in used):
        slots += _packed(kind, key, sizes[key], 1 if side_of(key) else arms, packs_grippers)
    return slots


def _packed(kind: Kind, key: str, size: int, hands: int, with_grippers: bool) -> list[Slot]:
    """Each hand's position and rotation, and then perhaps its gripper."""
    width, rest = divmod(size, max(hands, 1))
    rotation_size = width - 3 - with_grippers
    if rest or rotation_size not in _ROTATION_SIZES:
        parts = (
            "a position, a rotation and a gripper" if with_grippers else "a position and a rotation"
        )
        raise ProfileError(
            f"the checkpoint's {kind} `{key}` is an end-effector pose, but its {size} values are "
            f"not {parts} for each of {hands} arms; {_BY_HAND}"
        )
    return [
        Slot(key, first, rotation_size, None, first + width - 1 if with_grippers else None)
        for first in range(0, size, width)
    ]


def _rlinf_slot(kind: Kind, sizes: Mapping[str, int]) -> Slot | None:
    """RLinf sorts the parts of its state by their names, so the gripper comes first."""
    (key, size), *others = sizes.items()
    whole = 7 + sum(map(len, RLINF_EXTRAS.values()))
    if others or size not in ((7, whole) if kind == "state" else (7,)):
        return None
    if kind == "action":
        return Slot(key, 0, 3, gripper_column=6)
    return Slot(key, 1 if size == 7 else 4, 3, gripper_column=0, has_extras=size == whole)
