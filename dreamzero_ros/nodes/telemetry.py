"""All that only watches the policy node: pictures, markers and the recording."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from std_msgs.msg import String

from dreamzero_ros.episodes import metadata, recording
from dreamzero_ros.nodes.recorder import Recorder
from dreamzero_ros.nodes.support.managed import ManagedNode
from dreamzero_ros.nodes.support.subscriptions import AdaptiveQosSubscription
from dreamzero_ros.nodes.viz.markers import Markers
from dreamzero_ros.nodes.viz.pictures import Pictures
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import DreamZeroError, Observation, parameters
from dreamzero_ros.schema.chunk import Targets
from dreamzero_ros.schema.reports import JointChunk
from dreamzero_ros.sensing.capture import Capture
from dreamzero_ros.sensing.inputs import Inputs
from dreamzero_ros.sensing.observer import Observer


class Answer(NamedTuple):
    observation: Observation
    targets: Targets
    video: Callable[[], np.ndarray] | None


def start_recorder(
    settings: Mapping[str, Any], profile: Profile, stack: ExitStack
) -> Recorder | None:
    if settings["record"]:
        return Recorder(settings, profile, stack)
    if settings["record_limit"] != parameters.POLICY["record_limit"].default:
        raise DreamZeroError("record_limit has no effect without record; give a folder there")
    return None


class Telemetry:
    def __init__(
        self, node: ManagedNode, binding: Binding, recorder: Recorder | None, stack: ExitStack
    ) -> None:
        self._node = node
        self._recorder = recorder
        profile = binding.profile
        self._pictures = Pictures(node, binding.embodiment.horizon / profile.control_rate, stack)
        self._markers = Markers(node, profile, stack)
        self._urdf = AdaptiveQosSubscription(
            node, String, profile.description_topic, self._describe, 1, latched=True
        )
        stack.callback(self._urdf.close)
        if recorder:
            path = recorder.writer.path
            node.get_logger().info(f"recording to {path}")
            if metadata.is_foreign(path.parent):
                node.get_logger().warning(
                    f"{path.parent} holds another bag, whose metadata.yaml is left alone. "
                    "To play or replay this recording, give its file and not the folder"
                )

    @property
    def problem(self) -> str:
        problem = self._recorder and self._recorder.writer.problem
        return f"the recording has ended: {problem}" if problem else ""

    def on_chunk(self, request: Capture, answer: Answer, chunk: JointChunk, message: Any) -> None:
        """After it was published."""
        self._markers.chunk = chunk
        self._pictures.show(answer.targets.picture, chunk.stamp, answer.video)
        if self._recorder:
            self._recorder.add_call(request, answer.observation, message, self._node.now())

    def on_motion(self, message: Any) -> None:
        if self._recorder:
            self._recorder.add(recording.MOTION_STATUS, message, self._node.now())

    def on_joints(self, inputs: Inputs) -> None:
        if self._recorder and (latest := inputs.joints.latest(now := self._node.now())):
            self._recorder.add_joints(*latest, now)

    def draw(self, observer: Observer, lines: list[str]) -> None:
        self._urdf.refresh()
        chunk, task = self._markers.chunk, (observer.episode_id, observer.instruction_id)
        if chunk and (chunk.episode_id, chunk.instruction_id) != task:
            self._markers.chunk = None
        if self._markers.watched:
            latest = observer.inputs.joints.latest(self._node.now())
            self._markers.show(latest[1] if latest else None, lines, observer.pending is not None)

    def _describe(self, message: String) -> None:
        self._markers.describe(message.data)
        if self._recorder:
            self._recorder.describe(message.data)
