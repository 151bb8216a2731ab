"""`record:=DIR`: what the model was given, what it answered, and what the robot did."""

import logging
import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rclpy.serialization import serialize_message
from sensor_msgs.msg import JointState
from std_msgs.msg import String

from dreamzero_ros import __version__
from dreamzero_ros.data import recording
from dreamzero_ros.data.bag.mcap_writer import Entry
from dreamzero_ros.data.bag.writer import BagWriter, Trouble
from dreamzero_ros.msg import ActionChunk, Event
from dreamzero_ros.nodes.common.messages import event_message, stamped
from dreamzero_ros.nodes.common.serializing import Serializer, image_bytes, latents_bytes
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.robot.urdf.transforms import fixed_transforms, moving_transforms
from dreamzero_ros.schema import DreamZeroError, Observation, ProfileError
from dreamzero_ros.schema.events import Reason
from dreamzero_ros.schema.options import PolicyNodeOptions, SamplingOptions
from dreamzero_ros.schema.parameters import Value, changed, from_values
from dreamzero_ros.schema.time import nanoseconds, stamp_of
from dreamzero_ros.sensing.decoding import FrameError, decode_frame
from dreamzero_ros.sensing.inputs import Frame

_log = logging.getLogger("dreamzero_ros")

_SPARSE = 0.15
"""The least seconds between two images with `record_cameras:=false`, which gives about 5 Hz."""
_LEAST_SPACING = 0.5
"""Of the period. With any camera that is fast enough, each row then has an image of its own."""
_LATCHED = (recording.SETTINGS, recording.DESCRIPTION, recording.TF_STATIC)


class Recorder:
    """Writes the policy node's recording. Encoding and writing happen in another thread."""

    def __init__(
        self,
        parameters: Mapping[str, Value],
        profile: Profile,
        now: Callable[[], int],
        stack: ExitStack,
    ) -> None:
        """`parameters` are the policy node's as ROS has them, which the recording keeps."""
        options = from_values(PolicyNodeOptions, parameters)
        self._now = now
        self._serializer = Serializer()
        folder = Path(str(options.record)).expanduser()
        path = folder / f"dreamzero_{time.strftime('%Y%m%d_%H%M%S')}_{os.urandom(2).hex()}.mcap"
        topics = self._serializer.topics(recording.TYPES, _LATCHED)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self.writer = BagWriter(path, topics, options.record_limit << 20, _note)
        except OSError as error:
            text = f"cannot record in {folder} ({error.strerror}); choose another"
            raise DreamZeroError(text) from error
        stack.callback(self._close)
        self.video = options.record_video
        """What is recorded of the predicted video."""
        self._robot: Description | None = None
        """Only the writer's thread uses it."""
        self._joint_spacing = nanoseconds(0.5 / profile.control_rate)
        self._joints_at = 0
        rate = profile.control_rate
        spacing = _LEAST_SPACING / rate
        self._camera_spacing = nanoseconds(
            spacing if options.record_cameras else max(spacing, _SPARSE)
        )
        self._cameras_at: dict[str, int] = {}
        self._opening = {
            recording.SETTINGS: recording.RecordedSettings(
                version=recording.FORMAT_VERSION,
                dreamzero_ros=__version__,
                run=path.stem,
                profile=profile,
                sampling=changed(options, SamplingOptions),
                parameters=dict(parameters),
            ).model_dump_json()
        }

    def describe(self, urdf: str) -> None:
        self._opening[recording.DESCRIPTION] = urdf

    def add(self, topic: str, message: Any) -> None:
        self._write(lambda: [(topic, serialize_message(message))])

    def add_joints(self, stamp: int, positions: Mapping[str, float]) -> None:
        """Record the joints and their transforms, at most twice in a control step."""
        if abs(stamp - self._joints_at) >= self._joint_spacing:
            self._joints_at = stamp
            self._write(partial(self._joint_entries, stamp, positions))

    def add_command(self, topic: str, message: JointState) -> None:
        """Record the motion node's setpoints, or one of its goals for a gripper."""
        stamp = stamp_of(message.header.stamp)
        positions = dict(zip(message.name, message.position, strict=False))
        self._write(lambda: [(topic, self._serializer.joint_state(stamp, positions))])

    def add_camera(self, view: str, frame: Frame, size: tuple[int, int] | None) -> None:
        """Record a camera's newest frame at the size of training, or its own, if one is due."""
        if abs(frame.stamp - self._cameras_at.get(view, 0)) >= self._camera_spacing:
            self._cameras_at[view] = frame.stamp
            entries = partial(_camera_entries, view, frame, size)
            self._write(entries, len(frame.message.data))

    def add_call(
        self,
        observed: recording.Observed,
        observation: Observation,
        chunk: ActionChunk,
        latents: Callable[[], np.ndarray] | None,
    ) -> None:
        """Record what the model was given, and what came of it."""
        videos = dict[str, Any](observation.images)

        def entries() -> list[Entry]:
            images = [
                (recording.FRAMES, image_bytes(image, "png", stamp, view))
                for view, stamps in observed.frames.items()
                for stamp, image in zip(stamps, videos[view], strict=True)
            ]
            call = [
                (recording.OBSERVATION, serialize_message(String(data=observed.model_dump_json()))),
                (recording.ACTION_CHUNK, serialize_message(chunk)),
            ]
            if latents and self.video == "latents":
                call.append((recording.LATENTS, latents_bytes(latents())))
            return images + call

        self._write(entries, sum(video.nbytes for video in videos.values()), flush=True)

    def add_input(self, chunk_name: str, canvas: np.ndarray, stamp: int) -> None:
        """Record the newest canvas that the model received for a chunk."""
        png = partial(image_bytes, canvas, "png", stamp, chunk_name)
        self._write(lambda: [(recording.MODEL_INPUT, png())], canvas.nbytes)

    def note_no_prediction(self, chunk_name: str, why: str) -> None:
        reason = Reason("no_prediction", why, chunk_name)
        self.add(recording.EVENTS, event_message("notice", reason, self._now()))

    def add_prediction(self, chunk_name: str, images: np.ndarray, stamps: list[int]) -> None:
        """Record a chunk's predicted images, each with the time that it predicts."""

        def entries() -> list[Entry]:
            return [
                (recording.PREDICTED, image_bytes(image, "jpeg", stamp, chunk_name))
                for image, stamp in zip(images, stamps, strict=True)
            ]

        self._write(entries, images.nbytes)

    def _write(self, make: Callable[[], list[Entry]], size: int = 0, flush: bool = False) -> None:
        self._open()
        self.writer.add(self._now(), make, size, flush)

    def _open(self) -> None:
        """With the first message, because simulated time may not have begun before."""
        texts = self._opening
        self._opening = {}
        for topic, text in texts.items():
            self.add(topic, String(data=text))
            if topic == recording.DESCRIPTION:
                self._write(partial(self._fixed_entries, text, self._now()))

    def _fixed_entries(self, urdf: str, stamp: int) -> list[Entry]:
        """In the writer's thread, because a large URDF would silence the node's heartbeat."""
        try:
            self._robot = Description(urdf)
        except ProfileError as error:
            self._robot = None
            _log.warning(f"the recording gets no /tf: {error}")
            return []
        fixed = fixed_transforms(self._robot)
        return [(recording.TF_STATIC, self._serializer.transforms(fixed, stamp))] if fixed else []

    def _joint_entries(self, stamp: int, positions: Mapping[str, float]) -> list[Entry]:
        """In the writer's thread."""
        entries = [(recording.JOINTS, self._serializer.joint_state(stamp, positions))]
        if self._robot and (moving := moving_transforms(self._robot, positions)):
            entries.append((recording.TF, self._serializer.transforms(moving, stamp)))
        return entries

    def _close(self) -> None:
        self.writer.close()
        if recording.SETTINGS in self._opening:  # It would make its whole folder unreadable.
            self.writer.path.unlink(missing_ok=True)


def _note(code: Trouble, text: str, time: int) -> list[Entry]:
    if code == "recording_gap":  # An end is reported for as long as it lasts.
        _log.warning(f"the recording has a gap: {text}")
    event = stamped(Event(kind=Event.PROBLEM, code=code, text=text), time)
    return [(recording.EVENTS, serialize_message(event))]


def _camera_entries(view: str, frame: Frame, size: tuple[int, int] | None) -> list[Entry]:
    try:
        image = decode_frame(frame, size).image
    except FrameError:
        return []  # Its absence shows as a gap in the camera's stamps.
    return [(recording.CAMERAS, image_bytes(image, "jpeg", frame.stamp, view))]
