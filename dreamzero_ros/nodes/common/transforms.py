"""Transforms as tf2 takes them."""

from collections.abc import Sequence

from geometry_msgs.msg import Quaternion, TransformStamped, Vector3
from scipy.spatial.transform import Rotation

from dreamzero_ros.nodes.common.messages import stamped
from dreamzero_ros.robot.urdf.kinematics import UrdfJoint

try:
    from tf2_msgs.msg import TFMessage as TFMessage
except ImportError:  # The ROS wheels lack it, as they do RViz.
    TFMessage = None


def transforms_of(joints: Sequence[UrdfJoint], stamp: int) -> list[TransformStamped]:
    """Where each of these fixed joints puts its child link."""
    messages = []
    rotations = Rotation.from_matrix([joint.origin[:3, :3] for joint in joints]).as_quat()
    for joint, rotation in zip(joints, rotations.tolist(), strict=True):
        message = stamped(TransformStamped(child_frame_id=joint.child), stamp)
        message.header.frame_id = joint.parent
        x, y, z = joint.origin[:3, 3].tolist()
        message.transform.translation = Vector3(x=x, y=y, z=z)
        message.transform.rotation = Quaternion(**dict(zip("xyzw", rotation, strict=True)))
        messages.append(message)
    return messages
