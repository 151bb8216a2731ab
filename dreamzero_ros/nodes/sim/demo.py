"""One episode of the demo: simulate the arm, arm the motion node, instruct, and watch."""

import time
from collections.abc import Callable
from functools import partial

import rclpy
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image
from std_msgs.msg import String
from std_srvs.srv import Trigger

from dreamzero_ros import demo
from dreamzero_ros.demo.cameras import photograph
from dreamzero_ros.demo.film import DemoFilm
from dreamzero_ros.demo.scene import Scene
from dreamzero_ros.msg import ActionChunk, MotionStatus, PolicyStatus
from dreamzero_ros.nodes.sim.simulator import CAMERA_RATE, Simulator
from dreamzero_ros.nodes.support import names
from dreamzero_ros.nodes.support.subscriptions import LATCHED
from dreamzero_ros.robot.loading import load_profile
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.time import SECOND, nanoseconds, stamp_of
from dreamzero_ros.sensing import images
from dreamzero_ros.sensing.topics import INSTRUCTION

MAX_CHUNKS = 10

_START_SECONDS, _TASK_SECONDS, _DECODING_SECONDS = 180, 120, 8
_LEAD = SECOND // 5
"""A predicted picture is shown for this long before the moment that it is of."""


class _DemoRun:
    def __init__(self, scene: Scene, film: DemoFilm, check: Callable[[], None]) -> None:
        self._scene = scene
        self._film = film
        self._check = check
        urdf, cameras = demo.DESCRIPTION.read_text(), partial(photograph, scene)
        self._node = node = Simulator(
            load_profile("demo"), scene.start, cameras, urdf, demo.NAMESPACE
        )
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)
        self._instruction = node.create_publisher(String, INSTRUCTION, LATCHED)
        self._arming = node.create_client(Trigger, names.ARM)
        self._stopping = node.create_client(Trigger, names.STOP)
        self._lifecycle = node.create_client(ChangeState, "dreamzero/change_state")
        self._policy = PolicyStatus(problem="the policy node did not start")
        node.create_subscription(
            PolicyStatus, names.POLICY_STATUS, partial(setattr, self, "_policy"), 1
        )
        self._status = MotionStatus()
        self._chunks = 0
        node.create_subscription(
            MotionStatus, names.MOTION_STATUS, partial(setattr, self, "_status"), 1
        )
        node.create_subscription(ActionChunk, names.ACTION_CHUNK, self._on_chunk, 10)
        node.create_subscription(Image, names.PREDICTED_VIDEO, self._on_prediction, 10)
        self._latencies: dict[int, int] = {}
        """Of each chunk, under its stamp."""
        self._predicted_until = 0

    def run(self, instruction: str) -> str | None:
        self._arm()
        print(f"Armed. Instruction: {instruction}", flush=True)
        self._instruction.publish(String(data=instruction))
        camera = self._node.create_timer(1 / CAMERA_RATE, self._on_frame)
        self._wait(_TASK_SECONDS, self._over)
        touched = self._touched()
        self._instruction.publish(String(data=""))
        self._wait(0.6, lambda: False)
        camera.cancel()
        last = max(self._latencies, default=0) + SECOND
        self._wait(_DECODING_SECONDS, lambda: self._predicted_until >= last)
        # The simulator is about to go, which both nodes would report if they were still at work.
        self._wait(2, self._stopping.call_async(Trigger.Request()).done)
        deactivate = ChangeState.Request(transition=Transition(id=Transition.TRANSITION_DEACTIVATE))
        self._wait(2, self._lifecycle.call_async(deactivate).done)
        return touched

    def _on_frame(self) -> None:
        self._film.add(self._node.get_clock().now().nanoseconds, self._node.pictures)

    def _on_prediction(self, message: Image) -> None:
        """Its chunk's motion began one latency after the observation."""
        self._predicted_until = stamp = stamp_of(message.header.stamp)
        if earlier := [observed for observed in self._latencies if observed < stamp]:
            self._film.predict(
                stamp + self._latencies[max(earlier)] - _LEAD, images.decode(message)
            )

    def _touched(self) -> str | None:
        return self._scene.touched(self._node.arm.position)

    def _over(self) -> bool:
        if self._status.state == MotionStatus.FAULT:
            raise DreamZeroError(f"the motion node stopped the arm: {self._status.reason}")
        return self._touched() is not None or self._chunks > MAX_CHUNKS

    def _arm(self) -> None:
        deadline, reason = time.monotonic() + _START_SECONDS, "the motion node did not start"
        while time.monotonic() < deadline:
            self._wait(0.3, lambda: False)
            if self._policy.problem:  # Asking now would only fill the log with refusals.
                reason = self._policy.problem
            elif self._arming.service_is_ready():
                reply = self._arming.call_async(Trigger.Request())
                self._wait(2, reply.done)
                if reply.done() and reply.result().success:
                    return
                reason = reply.result().message if reply.done() else reason
        raise DreamZeroError(f"could not arm: {reason}")

    def _wait(self, seconds: float, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not done():
            self._check()
            self._executor.spin_once(timeout_sec=0.05)

    def _on_chunk(self, chunk: ActionChunk) -> None:
        self._chunks += 1
        self._latencies[stamp_of(chunk.header.stamp)] = nanoseconds(chunk.inference_time)
        moves = zip(chunk.joint_names, chunk.relative[-len(chunk.joint_names) :], strict=True)
        text = ", ".join(f"{name} {move:+.2f}" for name, move in moves)
        print(f"  chunk {self._chunks} ({chunk.inference_time:.2f} s): {text}", flush=True)


def run_episode(
    scene: Scene, instruction: str, film: DemoFilm, check: Callable[[], None]
) -> str | None:
    """The colour of the first block touched. `check` is called often, and may raise to give up."""
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    try:
        return _DemoRun(scene, film, check).run(instruction)
    finally:
        rclpy.shutdown()
