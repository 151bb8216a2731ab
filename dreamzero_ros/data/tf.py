"""The transforms that robot_state_publisher would publish, for recordings that show the robot."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.robot.urdf.kinematics import UrdfJoint


class LinkPose(NamedTuple):
    """Where the link `child` is in the frame of the link `parent`."""

    parent: str
    child: str
    translation: Sequence[float]
    """x, y and z, in metres."""
    rotation: Sequence[float]
    """A quaternion: x, y, z, w."""


def fixed_transforms(description: Description) -> list[LinkPose]:
    """Return the transforms of the fixed joints, for `/tf_static`."""
    joints = [joint for joint in description.joints.values() if joint.kind == "fixed"]
    return _transforms(joints, [0.0] * len(joints))


def moving_transforms(description: Description, positions: Mapping[str, float]) -> list[LinkPose]:
    """Return the transforms of the joints in `positions` and those that mimic them, for `/tf`."""
    joints = []
    values = []
    for joint in description.joints.values():
        if joint.kind in ("revolute", "continuous", "prismatic"):
            value = _position(joint, description, positions)
            if value is not None:
                joints.append(joint)
                values.append(value)
    return _transforms(joints, values)


def _position(
    joint: UrdfJoint, description: Description, positions: Mapping[str, float]
) -> float | None:
    """Return a joint's measured position, or else the one that its chain of mimic rules gives."""
    factor = 1.0
    offset = 0.0
    for _ in description.joints:  # Rules that form a circle end here.
        if joint.name in positions:
            return factor * positions[joint.name] + offset
        if not joint.mimic or joint.mimic[0] not in description.joints:
            break
        leader, multiplier, shift = joint.mimic
        offset += factor * shift
        factor *= multiplier
        joint = description.joints[leader]
    return None


def _transforms(joints: Sequence[UrdfJoint], values: Sequence[float]) -> list[LinkPose]:
    if not joints:
        return []
    origins = np.array([joint.origin for joint in joints])
    moves = np.array([joint.axis for joint in joints]) * np.array(values)[:, None]
    sliding = np.array([[joint.kind == "prismatic"] for joint in joints])
    turned = Rotation.from_matrix(origins[:, :3, :3])
    translations = origins[:, :3, 3] + turned.apply(moves * sliding)
    rotations = (turned * Rotation.from_rotvec(moves * ~sliding)).as_quat()
    return [
        LinkPose(joint.parent, joint.child, translation, rotation)
        for joint, translation, rotation in zip(
            joints, translations.tolist(), rotations.tolist(), strict=True
        )
    ]
