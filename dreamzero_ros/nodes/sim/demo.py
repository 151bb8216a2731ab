"""One episode of the demo: simulate the arm, arm the motion node, instruct, and watch."""

import time
from collections.abc import Callable

import numpy as np
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from sensor_msgs.msg import Image
from std_msgs.msg import String
from std_srvs.srv import Trigger

from dreamzero_ros import demo
from dreamzero_ros.msg import ActionChunk, MotionStatus, PolicyStatus
from dreamzero_ros.nodes.clients.calling import Caller, Heartbeat, ros_running
from dreamzero_ros.nodes.common import names
from dreamzero_ros.nodes.common.subscriptions import LATCHED
from dreamzero_ros.nodes.sim.simulator import CAMERA_RATE, Simulator
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.time import SECOND, nanoseconds, stamp_of
from dreamzero_ros.sensing import images
from dreamzero_ros.sensing.topics import INSTRUCTION
from dreamzero_ros.sim.cameras import photograph
from dreamzero_ros.sim.gif import DemoGif
from dreamzero_ros.sim.scene import Scene

MAX_CHUNKS = 10
"""The episode has failed if no block is touched within so many chunks."""

_START_SECONDS = 180
"""The longest wait for the two nodes to start and for the arm to be armed."""
_DECODING_SECONDS = 8
"""The longest wait, after the task, for the last chunk's predicted video."""
_SERVICE_SECONDS = 2
"""The longest wait for a service's reply."""
_LEAD = SECOND // 5
"""A predicted image is shown from so many nanoseconds before the moment that it predicts."""


class _DemoRun:
    """Plays the robot and its operator for one episode, and makes its GIF."""

    def __init__(self, scene: Scene, gif: DemoGif, check: Callable[[], None]) -> None:
        self._scene = scene
        self._gif = gif
        urdf = demo.DESCRIPTION.read_text()
        self._began: float | None = None
        """When the instruction was given, from which moment on the blocks may move."""
        node = Simulator(load_profile("demo"), scene.start, self._photograph, urdf, demo.NAMESPACE)
        self._node = node
        self._wait = Caller(node, check).wait
        self._instruction = node.create_publisher(String, INSTRUCTION, LATCHED)
        self._arming = node.create_client(Trigger, names.ARM)
        self._stopping = node.create_client(Trigger, names.STOP)
        self._lifecycle = node.create_client(ChangeState, "dreamzero/change_state")
        self._chunks = 0
        self._latencies: dict[int, int] = {}
        """Each chunk's inference time in nanoseconds, by the chunk's stamp."""
        self._predicted_until = 0
        """The stamp of the last predicted image."""
        self._policy = Heartbeat(node, PolicyStatus, names.POLICY_STATUS, "the policy node")
        self._motion = Heartbeat(node, MotionStatus, names.MOTION_STATUS, "the motion node")
        node.create_subscription(ActionChunk, names.ACTION_CHUNK, self._on_chunk, 10)
        node.create_subscription(Image, names.PREDICTED_VIDEO, self._on_prediction, 10)

    def run(self, instruction: str, deadline: float) -> str | None:
        """Return the colour of the first block that the arm touches in time, or None."""
        self._arm()
        print(f"Armed. Instruction: {instruction}", flush=True)
        self._instruction.publish(String(data=instruction))
        self._began = time.monotonic()
        camera = self._node.create_timer(1 / CAMERA_RATE, self._on_frame)
        self._wait(self._is_over, deadline)
        touched = self._touched()
        self._instruction.publish(String(data=""))
        self._wait(lambda: False, 0.6)  # The GIF goes on while the arm stops.
        camera.cancel()
        last = max(self._latencies, default=0) + SECOND
        self._wait(lambda: self._predicted_until >= last, _DECODING_SECONDS)
        self._stop_nodes()
        return touched

    def _stop_nodes(self) -> None:
        """Disarm and deactivate, or both nodes would report that the simulator has gone."""
        self._wait(self._stopping.call_async(Trigger.Request()).done, _SERVICE_SECONDS)
        deactivate = ChangeState.Request(transition=Transition(id=Transition.TRANSITION_DEACTIVATE))
        self._wait(self._lifecycle.call_async(deactivate).done, _SERVICE_SECONDS)

    def _on_frame(self) -> None:
        self._gif.add(self._node.now(), self._node.images)

    def _on_prediction(self, message: Image) -> None:
        """Put a predicted image in the GIF, beside the motion that it was made for."""
        stamp = stamp_of(message.header.stamp)
        self._predicted_until = stamp
        earlier_chunks = [observed for observed in self._latencies if observed < stamp]
        if earlier_chunks:
            # Its chunk's motion began one latency after the observation.
            latency = self._latencies[max(earlier_chunks)]
            self._gif.predict(stamp + latency - _LEAD, images.decode(message))

    def _scene_now(self) -> Scene:
        return self._scene.after(0 if self._began is None else time.monotonic() - self._began)

    def _photograph(self, joints: np.ndarray) -> dict[str, np.ndarray]:
        return photograph(self._scene_now(), joints)

    def _touched(self) -> str | None:
        return self._scene_now().touched(self._node.arm.position)

    def _is_over(self) -> bool:
        if self._motion.last.state == MotionStatus.FAULT:
            raise DreamZeroError(f"the motion node stopped the arm: {self._motion.last.reason}")
        return self._touched() is not None or self._chunks > MAX_CHUNKS

    def _arm(self) -> None:
        """Ask the motion node to arm until it agrees, or raise with its last reason."""
        deadline = time.monotonic() + _START_SECONDS
        reason = "the motion node did not start"
        while time.monotonic() < deadline:
            self._wait(lambda: False, 0.3)
            if not self._policy.count:
                reason = "the policy node did not start"
            elif self._policy.last.problem:  # Asking now would only fill the log with refusals.
                reason = self._policy.last.problem
            elif self._arming.service_is_ready():
                reply = self._arming.call_async(Trigger.Request())
                self._wait(reply.done, _SERVICE_SECONDS)
                if reply.done():
                    if reply.result().success:
                        return
                    reason = reply.result().message
        raise DreamZeroError(f"could not arm: {reason}")

    def _on_chunk(self, chunk: ActionChunk) -> None:
        self._chunks += 1
        self._latencies[stamp_of(chunk.header.stamp)] = nanoseconds(chunk.inference_time)
        last_row = chunk.relative[-len(chunk.joint_names) :]
        moves = zip(chunk.joint_names, last_row, strict=True)
        text = ", ".join(f"{name} {move:+.2f}" for name, move in moves)
        print(f"  chunk {self._chunks} ({chunk.inference_time:.2f} s): {text}", flush=True)


def run_episode(
    scene: Scene, instruction: str, deadline: float, gif: DemoGif, check: Callable[[], None]
) -> str | None:
    """Run one episode into `gif`, and return the colour of the first block touched, or None.

    The arm has `deadline` seconds. The policy and motion nodes are started elsewhere.
    `check` is called often, and may raise to give up.
    """
    with ros_running():
        return _DemoRun(scene, gif, check).run(instruction, deadline)
