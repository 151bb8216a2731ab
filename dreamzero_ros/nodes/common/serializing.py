"""Making the bytes of a recording's messages, and the definitions that its readers need."""

import re
from array import array
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from rclpy.serialization import serialize_message
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from sensor_msgs.msg import CompressedImage, JointState
from std_msgs.msg import Float32MultiArray, MultiArrayDimension

from dreamzero_ros import msg
from dreamzero_ros.data.bag.metadata import Topic
from dreamzero_ros.nodes.common.messages import stamped
from dreamzero_ros.nodes.common.transforms import transforms_of
from dreamzero_ros.robot.urdf.kinematics import UrdfJoint
from dreamzero_ros.sensing.topics import JOINT_STATE

TF_MESSAGE = "tf2_msgs/msg/TFMessage"

_ENCODINGS = {"png": (".png", []), "jpeg": (".jpg", [cv2.IMWRITE_JPEG_QUALITY, 92])}


class Serializer:
    """Serializes by rosbags what rclpy cannot, or not so that other readers take it."""

    def __init__(self) -> None:
        self._store: Any = get_typestore(Stores.ROS2_JAZZY)
        self.joint_state(0, {})  # rosbags imports and generates its code at the first use.

    def topics(self, kinds: Mapping[str, str], latched: Collection[str]) -> dict[str, Topic]:
        """Describe topics, given for each the name of a standard type or of one of ours."""
        return {
            topic: Topic(kind, self._definition(kind), topic in latched)
            for topic, kind in kinds.items()
        }

    def joint_state(self, stamp: int, positions: Mapping[str, float]) -> bytes:
        """Not by rclpy, which leaves spare bytes after empty arrays that readers refuse."""
        header = stamped(JointState(), stamp).header
        arrays = np.array(list(positions.values())), np.empty(0), np.empty(0)
        state = self._store.types[JOINT_STATE](header, list(positions), *arrays)
        return bytes(self._store.serialize_cdr(state, JOINT_STATE))

    def transforms(self, joints: Sequence[UrdfJoint], stamp: int) -> bytes:
        """Those of fixed joints. By rosbags, which knows the type even without tf2_msgs."""
        message = self._store.types[TF_MESSAGE](transforms_of(joints, stamp))
        return bytes(self._store.serialize_cdr(message, TF_MESSAGE))

    def _definition(self, name: str) -> str:
        """Ours are spelt out from their classes, since the .msg files may not be installed."""
        if name not in self._store.types:
            kind = getattr(msg, name.removeprefix("dreamzero_ros/msg/"))
            lines = "\n".join(f"{t} {n}" for n, t in kind.get_fields_and_field_types().items())
            lines = re.sub(r"sequence<(\w+)>", r"\1[]", lines)
            lines = re.sub(r"(?m)^boolean", "bool", re.sub(r"(?m)^double", "float64", lines))
            self._store.register(get_types_from_msg(lines, name))
        return self._store.generate_msgdef(name, ros_version=2)[0]


def image_bytes(image: np.ndarray, encoding: str, stamp: int, frame_id: str) -> bytes:
    """A CompressedImage of an RGB image. `encoding` is `png` or `jpeg`."""
    suffix, settings = _ENCODINGS[encoding]
    data = array("B", cv2.imencode(suffix, image[..., ::-1], settings)[1].tobytes())
    message = stamped(CompressedImage(format=encoding, data=data), stamp)
    message.header.frame_id = frame_id
    return bytes(serialize_message(message))


def latents_bytes(latents: np.ndarray) -> bytes:
    """A Float32MultiArray of latents."""
    message = Float32MultiArray(data=array("f", latents.astype(np.float32).tobytes()))
    message.layout.dim = [
        MultiArrayDimension(
            label=label, size=latents.shape[axis], stride=int(np.prod(latents.shape[axis:]))
        )
        for axis, label in enumerate(("channel", "frame", "height", "width"))
    ]
    return bytes(serialize_message(message))
