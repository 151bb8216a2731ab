"""`record:=DIR`: what the model was given, what it answered, and what the arm did."""

import logging
import os
import re
import time
from array import array
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from rclpy.serialization import serialize_message
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from sensor_msgs.msg import CompressedImage, JointState
from std_msgs.msg import String

from dreamzero_ros import __version__
from dreamzero_ros.episodes import recording
from dreamzero_ros.episodes.metadata import Topic
from dreamzero_ros.episodes.tf import LinkPose, fixed_transforms, moving_transforms
from dreamzero_ros.episodes.writer import BagWriter, Entry
from dreamzero_ros.msg import ActionChunk, MotionStatus
from dreamzero_ros.nodes.support.messages import stamped, time_message
from dreamzero_ros.robot.description import Description
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import DreamZeroError, Observation, ProfileError
from dreamzero_ros.schema.options import PolicyNodeOptions, SamplingOptions
from dreamzero_ros.schema.parameters import Value, changed, from_values
from dreamzero_ros.schema.time import nanoseconds
from dreamzero_ros.sensing.capture import Capture

_log = logging.getLogger("dreamzero_ros")

_TF_MESSAGE = "tf2_msgs/msg/TFMessage"
_LATCHED = (recording.SETTINGS, recording.DESCRIPTION, recording.TF_STATIC)
_KINDS = {
    recording.SETTINGS: String,
    recording.OBSERVATION: String,
    recording.DESCRIPTION: String,
    recording.FRAMES: CompressedImage,
    recording.JOINTS: JointState,
    recording.ACTION_CHUNK: ActionChunk,
    recording.MOTION_STATUS: MotionStatus,
}


class Recorder:
    """Writes the policy node's recording. Serializing and writing happen in another thread."""

    def __init__(self, parameters: Mapping[str, Value], profile: Profile, stack: ExitStack) -> None:
        """`parameters` are the policy node's as ROS has them, which the recording keeps."""
        options = from_values(PolicyNodeOptions, parameters)
        self._store: Any = get_typestore(Stores.ROS2_JAZZY)
        folder = Path(str(options.record)).expanduser()
        path = folder / f"dreamzero_{time.strftime('%Y%m%d_%H%M%S')}_{os.urandom(2).hex()}.mcap"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self.writer = BagWriter(path, _topics(self._store), options.record_limit << 20)
        except OSError as error:
            raise DreamZeroError(f"cannot record in {folder} ({error}); choose another") from error
        stack.callback(self._close)
        self._robot: Description | None = None
        """Only the writer's thread uses it."""
        self._spacing = nanoseconds(0.5 / profile.control_rate)
        self._joints_at = 0
        self._opening = {
            recording.SETTINGS: recording.RecordedSettings(
                version=recording.FORMAT_VERSION,
                dreamzero_ros=__version__,
                profile=profile,
                sampling=changed(options, SamplingOptions),
                parameters=dict(parameters),
            ).model_dump_json()
        }

    def describe(self, urdf: str) -> None:
        self._opening[recording.DESCRIPTION] = urdf

    def add(self, topic: str, message: Any, now: int) -> None:
        self._open(now)
        self.writer.add(now, lambda: [(topic, serialize_message(message))])

    def add_joints(self, stamp: int, positions: Mapping[str, float], now: int) -> None:
        """Record the joints and their transforms, at most twice in a control step."""
        if abs(stamp - self._joints_at) >= self._spacing:
            self._joints_at = stamp
            # Not by rclpy, which leaves spare bytes after empty arrays that readers refuse.
            header = stamped(JointState(), stamp).header
            kind = "sensor_msgs/msg/JointState"
            arrays = np.array(list(positions.values())), np.empty(0), np.empty(0)
            state = self._store.types[kind](header, list(positions), *arrays)
            data = bytes(self._store.serialize_cdr(state, kind))
            self._open(now)
            self.writer.add(now, lambda: [(recording.JOINTS, data), *self._tf(stamp, positions)])

    def add_call(self, capture: Capture, observation: Observation, chunk: Any, now: int) -> None:
        """Record what the model was given, and the `ActionChunk` that came of it."""
        observed = recording.Observed.of(capture)
        videos = dict[str, Any](observation.images)

        def entries() -> list[Entry]:
            messages = [
                (recording.FRAMES, _png(view, stamp, picture))
                for view, stamps in observed.frames.items()
                for stamp, picture in zip(stamps, videos[view], strict=True)
            ]
            messages.append((recording.OBSERVATION, String(data=observed.model_dump_json())))
            messages.append((recording.ACTION_CHUNK, chunk))
            return [(topic, serialize_message(message)) for topic, message in messages]

        self._open(now)
        self.writer.add(now, entries, sum(video.nbytes for video in videos.values()))

    def _open(self, now: int) -> None:
        """With the first message, because simulated time may not have begun before."""
        texts = self._opening
        self._opening = {}
        for topic, text in texts.items():
            self.add(topic, String(data=text), now)
            if topic == recording.DESCRIPTION:
                self.writer.add(now, partial(self._tf_static, text, now))

    def _tf_static(self, urdf: str, stamp: int) -> list[Entry]:
        """In the writer's thread, because a large URDF would silence the node's heartbeat."""
        try:
            self._robot = Description(urdf)
        except ProfileError as error:
            self._robot = None
            _log.warning(f"the recording gets no /tf: {error}")
            return []
        return self._tf_entries(recording.TF_STATIC, fixed_transforms(self._robot), stamp)

    def _tf(self, stamp: int, positions: Mapping[str, float]) -> list[Entry]:
        """In the writer's thread."""
        transforms = moving_transforms(self._robot, positions) if self._robot else []
        return self._tf_entries(recording.TF, transforms, stamp)

    def _tf_entries(self, topic: str, transforms: list[LinkPose], stamp: int) -> list[Entry]:
        """By rosbags, which knows the type whether or not tf2_msgs is installed."""
        if not transforms:
            return []

        def make(kind: str, *values: Any) -> Any:
            return self._store.types[kind.replace("/", "/msg/")](*values)

        moment = time_message(stamp)
        stamped_ones = []
        for parent, child, translation, rotation in transforms:
            pose = make(
                "geometry_msgs/Transform",
                make("geometry_msgs/Vector3", *translation),
                make("geometry_msgs/Quaternion", *rotation),
            )
            header = make("std_msgs/Header", moment, parent)
            stamped_ones.append(make("geometry_msgs/TransformStamped", header, child, pose))
        message = self._store.types[_TF_MESSAGE](stamped_ones)
        return [(topic, bytes(self._store.serialize_cdr(message, _TF_MESSAGE)))]

    def _close(self) -> None:
        self.writer.close()
        if recording.SETTINGS in self._opening:  # It would make its whole folder unreadable.
            self.writer.path.unlink(missing_ok=True)


def _png(view: str, stamp: int, picture: Any) -> CompressedImage:
    data = array("B", cv2.imencode(".png", picture[..., ::-1])[1].tobytes())
    message = stamped(CompressedImage(format="png", data=data), stamp)
    message.header.frame_id = view
    return message


def _topics(store: Any) -> dict[str, Topic]:
    """Ours are spelt out from their classes, since the .msg files may not be installed."""
    names = dict.fromkeys((recording.TF, recording.TF_STATIC), _TF_MESSAGE)
    for topic, kind in _KINDS.items():
        name = f"{kind.__module__.partition('.')[0]}/msg/{kind.__name__}"
        if name not in store.types:
            lines = "\n".join(f"{t} {n}" for n, t in kind.get_fields_and_field_types().items())
            lines = re.sub(r"sequence<(\w+)>", r"\1[]", lines)
            lines = re.sub(r"(?m)^boolean", "bool", re.sub(r"(?m)^double", "float64", lines))
            store.register(get_types_from_msg(lines, name))
        names[topic] = name
    return {
        topic: Topic(name, store.generate_msgdef(name, ros_version=2)[0], topic in _LATCHED)
        for topic, name in names.items()
    }
