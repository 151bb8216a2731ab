"""All that only watches the policy node: images, markers and the recording."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from sensor_msgs.msg import JointState
from std_msgs.msg import String

from dreamzero_ros.data import recording
from dreamzero_ros.data.bag import metadata
from dreamzero_ros.data.chunks import chunk_name
from dreamzero_ros.engine import Engine
from dreamzero_ros.msg import ChunkInfo, Event, Surprise
from dreamzero_ros.nodes.common import names
from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.messages import stamped
from dreamzero_ros.nodes.common.subscriptions import AdaptiveQosSubscription, PolledSubscription
from dreamzero_ros.nodes.policy.images import Images, Keeper
from dreamzero_ros.nodes.policy.markers import Markers, StatusText
from dreamzero_ros.nodes.policy.recorder import Recorder
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import DreamZeroError, Observation
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.options import PolicyNodeOptions, RecordingOptions
from dreamzero_ros.schema.parameters import changed
from dreamzero_ros.schema.reports import JointChunk
from dreamzero_ros.schema.trial import MAX_NOTICE_LENGTH
from dreamzero_ros.sensing.capture import Capture
from dreamzero_ros.sensing.observer import Observer

_COMMANDS = {names.SETPOINTS: recording.SETPOINTS, names.GRIPPER_GOALS: recording.GRIPPER_GOALS}


def start_recorder(
    node: ManagedNode, options: PolicyNodeOptions, profile: Profile, stack: ExitStack
) -> Recorder | None:
    """Open a recording, if the options ask for one."""
    if not options.record:
        if idle := changed(options, RecordingOptions):
            raise DreamZeroError(
                f"{listing(idle)} has no effect without record; give a folder there"
            )
        return None
    if options.server and options.record_video != "none":
        raise DreamZeroError("a server is not asked for its video, so record_video has no effect")
    return Recorder(node.parameter_values(), profile, node.now, stack)


class Telemetry:
    """Shows and records what the policy node does. Nothing here affects a chunk."""

    def __init__(
        self, node: ManagedNode, binding: Binding, recorder: Recorder | None, stack: ExitStack
    ) -> None:
        self._node = node
        self._binding = binding
        self._recorder = recorder
        profile = binding.profile
        self._images = Images(node, binding.embodiment.horizon / profile.control_rate, stack)
        self._infos = node.publisher(ChunkInfo, names.CHUNK_INFO, stack)
        self._surprises = node.publisher(Surprise, names.SURPRISE, stack)
        self._markers = Markers(node, profile, stack)
        self._urdf = AdaptiveQosSubscription(
            node, String, profile.description_topic, self._describe, 1, latched=True
        )
        stack.callback(self._urdf.close)
        self._commands: list[PolledSubscription] = []
        self._cameras_until = 0
        if recorder:
            self._listen_for(recorder, stack)

    @property
    def problem(self) -> str:
        """Why the recording has ended early, or ""."""
        problem = self._recorder and self._recorder.writer.problem
        return f"the recording has ended: {problem}" if problem else ""

    def give_way(self, awaited: bool) -> None:
        """Keep the recording's encoding out of the way from a chunk's request until it is sent."""
        if self._recorder and awaited:
            self._recorder.writer.pause()
        elif self._recorder:
            self._recorder.writer.resume()

    def on_chunk(
        self,
        capture: Capture,
        observation: Observation,
        chunk: JointChunk,
        message: Any,
        options: PolicyNodeOptions,
        engine: Engine,
    ) -> None:
        """Draw and record `engine`'s newest chunk, which has been published as `message`."""
        self._markers.chunk = chunk
        if self._recorder:
            observed = recording.Observed.of(capture, options)
            latents = engine.video_latents()
            self._recorder.add_call(observed, observation, message, latents)

    def on_info(
        self, capture: Capture, image_age: float, surprise: float | None, engine: Engine
    ) -> None:
        """Tell how the newest chunk was made, and what became of the prediction before it."""
        now = self._node.now()
        ids = {"episode_id": capture.episode_id, "sequence": capture.sequence}
        info = stamped(ChunkInfo(**ids, image_age=image_age, plan=engine.plan.name), now)
        self._infos.publish(info)
        self.record(recording.CHUNK_INFO, info)
        if surprise is not None:
            ids["sequence"] -= 1
            message = stamped(Surprise(**ids, surprise=float(surprise)), now)
            self._surprises.publish(message)
            self.record(recording.SURPRISE, message)

    def on_images(self, capture: Capture, canvas: np.ndarray | None, engine: Engine) -> None:
        """Show what the model saw for its newest chunk, and the video that it predicted."""
        recorder = self._recorder
        name = chunk_name(capture)
        keeper = None
        if recorder and canvas is not None:
            recorder.add_input(name, canvas, capture.stamp)
        if recorder and recorder.video == "pictures":
            keeper = Keeper(
                partial(recorder.add_prediction, name), partial(recorder.note_no_prediction, name)
            )
        self._images.show(canvas, capture.stamp, engine.video_decoder(), keeper)

    def record(self, topic: str, message: Any) -> None:
        """Record a message as it was published, under its topic in `recording`."""
        if self._recorder and self._node.now():  # Simulated time may not have begun.
            self._recorder.add(topic, message)

    def on_sensors(self, observer: Observer) -> None:
        """Record the newest joints, and the cameras until just after a task or a take-over."""
        recorder = self._recorder
        if recorder is None:
            return
        now = self._node.now()
        if latest := observer.inputs.joints.latest(now):
            recorder.add_joints(*latest)
        if observer.instruction or observer.is_taken_over:
            self._cameras_until = now + recording.AFTERMATH
        if 0 < self._cameras_until - now <= recording.AFTERMATH:
            for view, frame in observer.newest_frames().items():
                recorder.add_camera(view, frame, self._binding.embodiment.resolutions.get(view))

    def take_commands(self) -> None:
        """Record what the motion node has commanded. Call it a few times a second."""
        for subscription in self._commands:
            subscription.poll()

    def draw(self, observer: Observer, status: StatusText) -> None:
        """Update the markers."""
        self._urdf.refresh()
        self._markers.drop_stale_chunk(observer.episode_id, observer.instruction_id)
        if self._markers.watched:
            latest = observer.inputs.joints.latest(self._node.now())
            self._markers.show(latest[1] if latest else None, status, observer.pending is not None)

    def _listen_for(self, recorder: Recorder, stack: ExitStack) -> None:
        node = self._node
        for topic, recorded_as in _COMMANDS.items():
            on_command = partial(recorder.add_command, recorded_as)
            self._commands.append(PolledSubscription(node, JointState, topic, on_command, 50))
            stack.callback(self._commands[-1].close)
        node.subscribe(String, names.TRIAL, self._on_trial, stack)
        # Not latched, since what happened before this run is no part of it.
        node.subscribe(Event, names.EVENTS, partial(self.record, recording.EVENTS), stack)
        path = recorder.writer.path
        node.get_logger().info(f"recording to {path}")
        if metadata.is_foreign(path.parent):
            node.get_logger().warning(
                f"{path.parent} holds another bag, whose metadata.yaml is left alone. "
                "To play or replay this recording, give its file and not the folder"
            )

    def _on_trial(self, message: String) -> None:
        if len(message.data) <= MAX_NOTICE_LENGTH:
            self.record(recording.TRIAL, message)

    def _describe(self, message: String) -> None:
        self._markers.describe(message.data)
        if self._recorder:
            self._recorder.describe(message.data)
