"""The transforms that robot_state_publisher would publish, for recordings that show the robot."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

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
    return _transforms([joint for joint in description.joints.values() if joint.kind == "fixed"])


def moving_transforms(description: Description, positions: Mapping[str, float]) -> list[LinkPose]:
    """Return the transforms of the joints in `positions` and those that mimic them, for `/tf`."""
    joints = []
    for joint in description.joints.values():
        if joint.kind in ("revolute", "continuous", "prismatic"):
            value = _position(joint, description, positions)
            if value is not None:
                joints.append(joint.fixed_at(value))
    return _transforms(joints)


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


def _transforms(joints: Sequence[UrdfJoint]) -> list[LinkPose]:
    """Those of fixed joints."""
    if not joints:
        return []
    rotations = Rotation.from_matrix([joint.origin[:3, :3] for joint in joints]).as_quat()
    return [
        LinkPose(joint.parent, joint.child, joint.origin[:3, 3].tolist(), rotation)
        for joint, rotation in zip(joints, rotations.tolist(), strict=True)
    ]
