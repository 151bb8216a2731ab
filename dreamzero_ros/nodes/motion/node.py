"""The motion node: action chunks in, limited controller commands out. It never imports torch."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from geometry_msgs.msg import TwistStamped
from sensor_msgs.msg import JointState, Joy
from std_msgs.msg import Bool, Float64, String

from dreamzero_ros.motion.controller.clock_sync import USUAL_DELAY
from dreamzero_ros.motion.execution import Commands
from dreamzero_ros.motion.homing import Homing
from dreamzero_ros.motion.limits.collision import load_clearances
from dreamzero_ros.motion.supervisor import Supervisor
from dreamzero_ros.motion.takeover import Takeover
from dreamzero_ros.motion.ticks import Now
from dreamzero_ros.msg import ActionChunk, ChunkReceipt, PolicyStatus
from dreamzero_ros.nodes.common import messages, names
from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.subscriptions import (
    HEARTBEAT_QOS,
    AdaptiveQosSubscription,
    PolledSubscription,
)
from dreamzero_ros.nodes.drivers.arm import NO_CONTROL_MSGS, ArmOutput, ControllerStateMessage
from dreamzero_ros.nodes.drivers.grippers import open_gripper
from dreamzero_ros.nodes.motion.graph import GraphReader
from dreamzero_ros.nodes.motion.home import HomeService
from dreamzero_ros.nodes.motion.obstacles import ObstacleMarkers
from dreamzero_ros.nodes.motion.status import StatusReporter
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.profile.loading import fingerprint_of, load_profile
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.events import Reason
from dreamzero_ros.schema.fingerprints import PROFILE
from dreamzero_ros.schema.options import MOTION_SETTINGS, MotionNodeOptions
from dreamzero_ros.schema.parameters import from_values
from dreamzero_ros.schema.time import SECOND

_TICK = 0.01
"""The seconds between two runs of the supervisor."""
_GRAPH_TICK = 0.1
"""The seconds between two looks at the ROS graph."""
_SENDING_TIME = SECOND // 100
"""A trajectory that has less than this left before its deadline is not sent."""
_ONE_INSTANT = SECOND // 2000
"""Two clocks that are read within this count as read together."""
_DEVICE_TYPES = {kind.__name__: kind for kind in (Bool, JointState, Joy, TwistStamped)}


class MotionNode(ManagedNode):
    """Connects the `Supervisor` to ROS: it passes the inputs in, and sends the commands out."""

    adjustable = MOTION_SETTINGS

    def __init__(self) -> None:
        super().__init__(names.MOTION_NODE, MotionNodeOptions)
        self._home = HomeService(self, self._go_home)
        self._supervisor: Supervisor

    def configure(self, stack: ExitStack) -> None:
        options = from_values(MotionNodeOptions, self.parameter_values())
        profile = load_profile(options.robot)
        self._profile_fingerprint = fingerprint_of(profile)
        if profile.collisions.check != "off":
            with suppress(ImportError):  # Arming gives the cause.
                load_clearances()  # Later, it would hold up this node's ticks.
        background = stack.enter_context(ThreadPoolExecutor(1, "description"))
        supervisor = Supervisor(
            profile, options, lambda: self._graph.read(), self.diagnostics.warn, background
        )
        self._supervisor = supervisor
        self._polled = [
            PolledSubscription(self, JointState, topic, partial(self._on_joints, topic), 50)
            for topic in profile.joint_state_topics
        ]
        self._open_outputs(profile, stack)
        if supervisor.takeover:
            self._open_devices(supervisor.takeover)
        urdf = profile.description_topic
        self._inputs = [
            self._latched(Bool, names.STOP, self._on_stop_topic, depth=10),
            self._latched(String, urdf, supervisor.describe),
            self._latched(String, f"{urdf}_semantic", supervisor.describe_semantics),
            self._latched(Float64, names.CHUNK_SECONDS, supervisor.expect_chunks_within),
            *self._polled,
        ]
        for subscription in self._inputs:
            stack.callback(subscription.close)
        self._graph: GraphReader = GraphReader(
            self, self._arms, self._grippers.values(), supervisor.watch_graph, stack
        )
        self._obstacles = ObstacleMarkers(self, profile, stack)
        self.subscribe(PolicyStatus, names.POLICY_STATUS, self._on_policy, stack, HEARTBEAT_QOS)
        self.subscribe(ActionChunk, names.ACTION_CHUNK, self._on_chunk, stack)
        self._status = StatusReporter(self, supervisor, self._graph.note_own_status, stack)
        self._receipts = self.publisher(ChunkReceipt, names.CHUNK_RECEIPT, stack)
        self.serve(names.ARM, self._arm, stack)
        self.serve(names.KEEP_ALIVE, self._keep_alive, stack)
        self.serve(names.STOP, self._stop, stack)
        self.every(_TICK, self._tick, stack)
        self.every(_GRAPH_TICK, self._watch_graph, stack)
        stack.callback(self._finish_braking, supervisor)

    def _latched(
        self, kind: type, topic: str, take: Callable[[Any], None], depth: int = 1
    ) -> AdaptiveQosSubscription:
        """Subscribe to one of std_msgs' types, and `take` each message's data."""
        return AdaptiveQosSubscription(
            self, kind, topic, lambda message: take(message.data), depth, latched=True
        )

    def _open_outputs(self, profile: Profile, stack: ExitStack) -> None:
        options = self._supervisor.options
        self._grippers = {}
        for gripper in profile.driven_grippers:
            on_result = partial(self._supervisor.add_goal_result, gripper.joint)
            self._grippers[gripper.joint] = open_gripper(self, gripper, on_result, stack)
        self._arms: list[ArmOutput] = []
        for arm in profile.driven_arms:
            output = ArmOutput(self, profile, arm, options.use_sim_time, stack)
            self._arms.append(output)
            if output.reports_state:
                topic = output.state_topic
                on_state = partial(self._on_controller, output.name)
                self._polled.append(
                    PolledSubscription(self, ControllerStateMessage, topic, on_state, 1)
                )
            elif not output.streamed and not options.simulated:
                raise DreamZeroError(
                    f"the controller's reference must be watched, but {NO_CONTROL_MSGS}"
                )

    def _open_devices(self, takeover: Takeover) -> None:
        def add(topic: str, message: Any) -> None:
            takeover.add(topic, message, self._now())

        for topic, kind in {each.topic: each.kind for each in takeover.inputs}.items():
            on_message = partial(add, topic)
            self._polled.append(
                PolledSubscription(self, _DEVICE_TYPES[kind], topic, on_message, 10)
            )

    def activate(self, stack: ExitStack) -> None:
        self._supervisor.active = True
        stack.callback(self._tick)
        stack.callback(self._supervisor.deactivate)
        self.get_logger().info(
            f"active and disarmed; call {self.resolve_service_name(names.ARM)} to arm"
        )

    def adjust(self, values: Mapping[str, Any]) -> None:
        self._supervisor.set_options(from_values(MotionNodeOptions, values))

    def fingerprints(self) -> dict[str, str]:
        return {PROFILE: self._profile_fingerprint}

    def busy(self) -> bool:
        return hasattr(self, "_supervisor") and not self._supervisor.at_rest(self._now())

    def crash(self, error: Exception) -> None:
        super().crash(error)
        if hasattr(self, "_supervisor"):
            text = f"the motion node failed with {error!r}; see its log"
            self._supervisor.fault(Reason("crashed", text))

    def _now(self) -> Now:
        """Read both clocks, again if this thread was held up between them, like a clock's jump."""
        while True:
            now = Now(steady=time.monotonic_ns(), ros=self.now())
            if time.monotonic_ns() - now.steady < _ONE_INSTANT:
                return now

    def _finish_braking(self, supervisor: Supervisor) -> None:
        """Go on ticking until the arm is at rest, because a forward controller cannot brake."""
        deadline = time.monotonic() + 2
        while not supervisor.at_rest(self._now()) and time.monotonic() < deadline:
            with self.guarded():
                self._tick()
            time.sleep(_TICK)

    def _arm(self) -> str:
        self._tick()  # What came while this node was busy must not look like a fault afterwards.
        was_armed = self._supervisor.armed
        self._supervisor.arm(self._now())
        if not was_armed:
            for gripper in self._grippers.values():
                gripper.forget_goals()
        self._tick()
        return "armed"

    def _go_home(self, release: bool) -> Homing:
        if not self.active:
            raise DreamZeroError("the motion node is not active")
        return self._supervisor.go_home(self._now(), release)

    def _keep_alive(self) -> str:
        self._supervisor.watchdog.keep_alive(self._now())
        return "the arm will stop unless this is called again within timeouts.policy"

    def _stop(self) -> str:
        self._supervisor.stop("a stop was requested")
        self._tick()
        return "braking, and the instruction has ended"

    def _on_stop_topic(self, held: bool) -> None:
        if self._supervisor.hold_stop(held):
            self._tick()

    def _on_joints(self, topic: str, message: JointState) -> None:
        self._supervisor.watchdog.add_joints(topic, message, self._now())

    def _on_controller(self, name: str, message: Any) -> None:
        state = messages.controller_state_from(message)
        self._supervisor.watchdog.add_controller(name, state, self._now())

    def _on_policy(self, message: PolicyStatus) -> None:
        self._supervisor.add_policy(messages.policy_from(message), self._now())

    def _on_chunk(self, message: ActionChunk) -> None:
        receipt = self._supervisor.add_chunk(messages.chunk_from(message), self._now())
        self._tick()
        if receipt:
            self._receipts.publish(messages.receipt_message(receipt))

    def _watch_graph(self) -> None:
        for subscription in self._inputs:
            subscription.refresh()
        self._graph.refresh()
        self._supervisor.watch_graph()
        described = self._supervisor.loader.usable()
        if described and described.description:
            self._obstacles.show(described.description.root, self._supervisor.limit_notices.avoided)

    def _tick(self) -> None:
        for subscription in self._polled:
            with self.guarded():  # An input that fails must not keep the arm from braking.
                subscription.poll()
        now = self._now()
        commands = self._supervisor.tick(now)
        self._command_arms(commands)
        for gripper, position in commands.grips:
            self._grippers[gripper.joint].send(position)
            self._status.echo_gripper_goal(gripper.joint, position, now)
        self._status.update(now)
        self._home.update()

    def _command_arms(self, commands: Commands) -> None:
        outgoing = [(arm, message) for arm in self._arms if (message := arm.message(commands))]
        if commands.deadline and self.now() + _SENDING_TIME > commands.deadline:
            self._supervisor.unsent()
            return
        for arm, message in outgoing:
            arm.publish(message)
        if commands.deadline:
            self._check_departure(commands.deadline)

    def _check_departure(self, deadline: int) -> None:
        """Notice a trajectory that the operating system held up after it was found to be in time.

        It is a fault if the curves had parted by then. Mostly they have not, so it is only logged.
        """
        now = self._now()
        overdue = now.ros + USUAL_DELAY - deadline
        if overdue > 0:
            self._supervisor.left_late(now)
            self.get_logger().warning(
                f"a trajectory left up to {1000 * overdue / SECOND:.1f} ms too late; keep a core "
                "free for the motion node"
            )
