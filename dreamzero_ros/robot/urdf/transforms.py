"""The transforms that robot_state_publisher would publish."""

from collections.abc import Mapping

from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.robot.urdf.kinematics import UrdfJoint


def fixed_transforms(description: Description) -> list[UrdfJoint]:
    """The fixed joints, for `/tf_static`."""
    return [joint for joint in description.joints.values() if joint.kind == "fixed"]


def moving_transforms(description: Description, positions: Mapping[str, float]) -> list[UrdfJoint]:
    """The joints in `positions` and those that mimic them, fixed where they are, for `/tf`."""
    return [
        joint.fixed_at(position)
        for joint in description.joints.values()
        if joint.kind in ("revolute", "continuous", "prismatic")
        and (position := _position(joint, description, positions)) is not None
    ]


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
