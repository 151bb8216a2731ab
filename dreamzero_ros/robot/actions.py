"""What a checkpoint's state and action keys hold, judged by their names."""

import re
from enum import Enum

_VELOCITY = {"vel", "vels", "velocity", "velocities", "qvel", "twist", "speed"}
_EFFORT = {"torque", "torques", "effort", "efforts", "force", "wrench"}
_STEP = {"delta", "deltas", "increment"}
_POSE = {"eef", "tcp", "cartesian", "xyz", "quat", "quaternion", "rpy", "euler", "rot6d"}
_PERHAPS_POSE = {"pose", "ee", "effector", "rotation", "orientation"}
"""Some data sets use these words for a hand's joints."""
_JOINTS = {"joint", "joints", "qpos", "gripper", "finger", "fingers"}
_GRIPPER = {"gripper", "grippers", "grip", "finger", "fingers", "knuckle", "jaw", "claw"}


class Quantity(Enum):
    """What the values under a key are. Each value is its name in a message."""

    POSITION = "a joint position"
    POSE = "an end-effector pose"
    VELOCITY = "a velocity"
    EFFORT = "a force or torque"
    STEP = "a step from one row to the next"
    UNLIKE = "unlike the positions of its joints"


def words_of(name: str) -> list[str]:
    """The words and numbers in a key, a topic or a joint's name, in lower case."""
    return [word.lower() for word in re.findall(r"rot6d|[A-Z]?[a-z]+|[A-Z]+|[0-9]+", name)]


def names_a_gripper(name: str) -> bool:
    return not _GRIPPER.isdisjoint(words_of(name))


def names_joints(key: str) -> bool:
    return not (_JOINTS - _GRIPPER).isdisjoint(words_of(key))


def names_a_step(key: str) -> bool:
    """Whether an action key is a change from row to row, be it of joints or of a pose."""
    return not _STEP.isdisjoint(words_of(key))


def are_opposite(side: str, other: str) -> bool:
    """Whether one is left and the other right. A name without a side fits either."""
    return {side, other} == {"left", "right"}


def side_of(name: str) -> str:
    """Return "left" or "right", whichever a name has first, or else ""."""
    return next((word for word in words_of(name) if word in ("left", "right")), "")


def quantity_of(key: str, size: int, is_state: bool, vouched: bool = False) -> Quantity:
    """What a key of `size` values holds.

    A name that leaves doubt counts as joint positions if the profile has `vouched` for it.
    """
    words = set(words_of(key))
    if words & _VELOCITY:
        return Quantity.VELOCITY
    if words & _EFFORT:
        return Quantity.EFFORT
    pose_words = _POSE if vouched else _POSE | _PERHAPS_POSE
    if size >= 3 and words & pose_words and not words & _JOINTS:
        return Quantity.POSE
    # A state is never a step, so there the word is a name, as that of a delta robot.
    if names_a_step(key) and not is_state:
        return Quantity.STEP
    return Quantity.POSITION
