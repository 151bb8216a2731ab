"""All that only watches the policy node: pictures, markers and the recording."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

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
from dreamzero_ros.schema import DreamZeroError, Observation
from dreamzero_ros.schema.options import PolicyNodeOptions
from dreamzero_ros.schema.reports import JointChunk
from dreamzero_ros.sensing.capture import Capture
from dreamzero_ros.sensing.inputs import Inputs
from dreamzero_ros.sensing.observer import Observer


def start_recorder(
    node: ManagedNode, options: PolicyNodeOptions, profile: Profile, stack: ExitStack
) -> Recorder | None:
    """Open a recording, if the options ask for one."""
    if options.record:
        return Recorder(node.parameter_values(), profile, stack)
    if options.record_limit != PolicyNodeOptions.record_limit:
        raise DreamZeroError("record_limit has no effect without record; give a folder there")
    return None


class Telemetry:
    """Shows and records what the policy node does. Nothing here affects a chunk."""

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
        """Why the recording has ended early, or ""."""
        problem = self._recorder and self._recorder.writer.problem
        return f"the recording has ended: {problem}" if problem else ""

    def on_chunk(
        self, capture: Capture, observation: Observation, chunk: JointChunk, message: Any
    ) -> None:
        """Draw and record a chunk that has been published as `message`."""
        self._markers.set_chunk(chunk)
        if self._recorder:
            self._recorder.add_call(capture, observation, message, self._node.now())

    def on_pictures(
        self, canvas: np.ndarray | None, stamp: int, decode: Callable[[], np.ndarray] | None
    ) -> None:
        """Show what the model saw for a chunk, and the video that `decode` gives for it."""
        self._pictures.show(canvas, stamp, decode)

    def on_motion(self, message: Any) -> None:
        if self._recorder:
            self._recorder.add(recording.MOTION_STATUS, message, self._node.now())

    def on_joints(self, inputs: Inputs) -> None:
        if self._recorder and (latest := inputs.joints.latest(now := self._node.now())):
            self._recorder.add_joints(*latest, now)

    def draw(self, observer: Observer, lines: list[str]) -> None:
        """Update the markers, with `lines` as their status text."""
        self._urdf.refresh()
        self._markers.drop_stale_chunk(observer.episode_id, observer.instruction_id)
        if self._markers.watched:
            latest = observer.inputs.joints.latest(self._node.now())
            self._markers.show(latest[1] if latest else None, lines, observer.pending is not None)

    def _describe(self, message: String) -> None:
        self._markers.describe(message.data)
        if self._recorder:
            self._recorder.describe(message.data)
