"""The motion node: action chunks in, limited controller commands out. It never imports torch."""

import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from sensor_msgs.msg import JointState
from std_msgs.msg import Bool, Float64, String
from std_srvs.srv import Trigger

from dreamzero_ros.motion.controller.link import columns_of
from dreamzero_ros.motion.controller.timekeeping import USUAL_DELAY
from dreamzero_ros.motion.execution import Commands
from dreamzero_ros.motion.homing import Homing
from dreamzero_ros.motion.supervisor import Supervisor
from dreamzero_ros.motion.ticks import Now
from dreamzero_ros.motion.watchdog import SECOND_POLICY_NODE
from dreamzero_ros.msg import ActionChunk, ChunkReceipt, MotionStatus, PolicyStatus
from dreamzero_ros.nodes.common import messages, names
from dreamzero_ros.nodes.common.diagnostics import ERROR, OK, WARN
from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.subscriptions import (
    LATCHED,
    AdaptiveQosSubscription,
    PolledSubscription,
)
from dreamzero_ros.nodes.drivers.arm import NO_CONTROL_MSGS, ArmOutput, ControllerStateMessage
from dreamzero_ros.nodes.drivers.conflicts import Conflicts
from dreamzero_ros.nodes.drivers.grippers import open_gripper
from dreamzero_ros.nodes.motion.echo import CommandEcho
from dreamzero_ros.nodes.motion.home import HomeService
from dreamzero_ros.nodes.motion.obstacles import ObstacleMarkers
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.profile.fingerprint import fingerprint_of
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.fingerprints import PROFILE
from dreamzero_ros.schema.options import MOTION_SETTINGS, MotionNodeOptions
from dreamzero_ros.schema.parameters import from_values
from dreamzero_ros.schema.reports import MotionReport, MotionState
from dreamzero_ros.schema.time import NO_CLOCK, PAUSED_SIMULATOR, SECOND

_TICK = 0.01
"""The seconds between two runs of the supervisor."""
_GRAPH_TICK = 0.1
"""The seconds between two looks at the ROS graph."""
_REPORT_EVERY = SECOND // 25
_SENDING_TIME = SECOND // 100
"""A trajectory that has less than this left before its deadline is not sent."""
_ONE_INSTANT = SECOND // 2000
"""Two clocks that are read within this count as read together."""


class MotionNode(ManagedNode):
    """Connects the `Supervisor` to ROS: it passes the inputs in, and sends the commands out."""

    adjustable = MOTION_SETTINGS

    def __init__(self) -> None:
        super().__init__(names.MOTION_NODE, MotionNodeOptions)
        self._home = HomeService(self, self._go_home)
        self._supervisor: Supervisor
        self._stop_held = False
        self._reported: MotionReport | None = None
        self._reported_at = 0

    def configure(self, stack: ExitStack) -> None:
        self._options = from_values(MotionNodeOptions, self.parameter_values())
        profile = load_profile(self._options.robot)
        self._profile_fingerprint = fingerprint_of(profile)
        background = stack.enter_context(ThreadPoolExecutor(1, "description"))
        supervisor = Supervisor(profile, self._options, self.diagnostics.warn, background)
        self._supervisor = supervisor
        self._polled = [
            PolledSubscription(self, JointState, topic, partial(self._on_joints, topic), 50)
            for topic in profile.joint_state_topics
        ]
        self._open_outputs(profile, stack)
        on_urdf = self._on_description
        on_srdf = self._on_semantics
        self._inputs = [
            AdaptiveQosSubscription(self, Bool, names.STOP, self._on_stop_topic, 10, latched=True),
            AdaptiveQosSubscription(
                self, String, profile.description_topic, on_urdf, 1, latched=True
            ),
            AdaptiveQosSubscription(
                self, String, f"{profile.description_topic}_semantic", on_srdf, 1, latched=True
            ),
            AdaptiveQosSubscription(
                self, Float64, names.CHUNK_SECONDS, self._on_chunk_seconds, 1, latched=True
            ),
            *self._polled,
        ]
        for subscription in self._inputs:
            stack.callback(subscription.close)
        self._rivals = Conflicts(self, self._arms, stack)
        self._obstacles = ObstacleMarkers(self, profile, stack)
        self.subscribe(PolicyStatus, names.POLICY_STATUS, self._on_policy, stack)
        self.subscribe(ActionChunk, names.ACTION_CHUNK, self._on_chunk, stack)
        self._status = self.publisher(MotionStatus, names.MOTION_STATUS, stack)
        self._stops = self.publisher(String, names.STOPPED, stack, LATCHED)
        self._receipts = self.publisher(ChunkReceipt, names.CHUNK_RECEIPT, stack)
        self._echo = CommandEcho(self, stack)
        self.serve(Trigger, names.ARM, self._arm, stack)
        self.serve(Trigger, names.KEEP_ALIVE, self._keep_alive, stack)
        self.serve(Trigger, names.STOP, partial(self._request_stop, "a stop was requested"), stack)
        self.every(_TICK, self._tick, stack)
        self.every(_GRAPH_TICK, self._watch_graph, stack)
        stack.callback(self._finish_braking, supervisor)

    def _open_outputs(self, profile: Profile, stack: ExitStack) -> None:
        self._grippers = {}
        for gripper in profile.driven_grippers:
            on_result = partial(self._supervisor.add_goal_result, gripper.joint)
            self._grippers[gripper.joint] = open_gripper(self, gripper, on_result, stack)
        self._arms: list[ArmOutput] = []
        self._watched: list[ArmOutput] = []
        """The controllers whose state is followed."""
        for arm, columns in zip(profile.driven_arms, columns_of(profile).values(), strict=True):
            output = ArmOutput(self, arm, columns, self._options.use_sim_time, stack)
            self._arms.append(output)
            if not output.streamed and ControllerStateMessage:
                topic = output.state_topic
                on_state = partial(self._on_controller, output.name)
                self._polled.append(
                    PolledSubscription(self, ControllerStateMessage, topic, on_state, 1)
                )
                self._watched.append(output)
            elif not output.streamed and not self._options.simulated:
                raise DreamZeroError(
                    f"the controller's reference must be watched, but {NO_CONTROL_MSGS}"
                )

    def activate(self, stack: ExitStack) -> None:
        stack.callback(self._stop, "the motion node was deactivated or shut down")
        self.get_logger().info(
            f"active and disarmed; call {self.resolve_service_name(names.ARM)} to arm"
        )

    def adjust(self, values: Mapping[str, Any]) -> None:
        options = from_values(MotionNodeOptions, values)
        self._supervisor.set_options(options)
        self._options = options

    def fingerprints(self) -> dict[str, str]:
        return {PROFILE: self._profile_fingerprint}

    def busy(self) -> bool:
        return hasattr(self, "_supervisor") and not self._supervisor.at_rest(self._now())

    def crash(self, error: Exception) -> None:
        super().crash(error)
        if hasattr(self, "_supervisor"):
            self._supervisor.fault(f"the motion node failed with {error!r}; see its log")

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
        self._rivals.refresh()
        supervisor = self._supervisor
        was_armed = self._supervisor.armed
        now = self._now()
        reporting = supervisor.watchdog.controller_states(now)
        problems = [
            "" if self.active else "the motion node is not active",
            f"{names.STOP} is held; publish false there first" if self._stop_held else "",
            "" if now.ros or self.count_publishers(self.resolve_topic_name("/clock")) else NO_CLOCK,
            PAUSED_SIMULATOR if supervisor.watchdog.clock_stands_still(now) else "",
            self._rivals.motion_node(),
            self._rivals.goal(),
            *(arm.problem() for arm in self._arms),
            *(gripper.problem() for gripper in self._grippers.values()),
            *(arm.silence() for arm in self._watched if arm.name not in reporting),
        ]
        try:
            if problem := next(filter(None, problems), ""):
                raise DreamZeroError(problem)
            supervisor.arm(self._now())
        except DreamZeroError as error:
            reason = self._with_names(str(error))
            self.diagnostics.warn(f"refused to arm: {reason}")
            raise DreamZeroError(reason) from error
        if supervisor.execution and not was_armed:
            for gripper in self._grippers.values():
                gripper.forget_goals()
            if warning := supervisor.execution.limits.collision_checking.warning:
                self.diagnostics.warn(warning)
        self._tick()
        return "armed"

    def _go_home(self, release: bool) -> Homing:
        if not self.active:
            raise DreamZeroError("the motion node is not active")
        return self._supervisor.go_home(self._now(), release)

    def _keep_alive(self) -> str:
        self._supervisor.watchdog.keep_alive(self._now())
        return "the arm will stop unless this is called again within timeouts.policy"

    def _with_names(self, reason: str) -> str:
        """Add to a reason who the rival nodes are, which only the ROS graph knows."""
        if SECOND_POLICY_NODE in reason:
            return f"{reason} (they are {self._rivals.policy_nodes()})"
        if "something else" in reason and (others := self._rivals.other_commanders()):
            return f"{reason} ({listing(others)} can publish to the arm's controller)"
        return reason

    def _request_stop(self, reason: str) -> str:
        if not self._supervisor.armed:  # Nothing moves, but the instruction ends all the same.
            self._stops.publish(String(data=reason))
        self._stop(reason)
        return "braking, and the instruction has ended"

    def _stop(self, reason: str) -> None:
        self._supervisor.stop(reason)
        self._tick()

    def _on_stop_topic(self, message: Bool) -> None:
        newly_held = message.data and not self._stop_held
        self._stop_held = message.data
        if newly_held:
            self._request_stop(f"a stop was requested on the topic {names.STOP}")

    def _on_description(self, message: String) -> None:
        self._supervisor.describe(message.data)

    def _on_semantics(self, message: String) -> None:
        self._supervisor.describe_semantics(message.data)

    def _on_chunk_seconds(self, message: Float64) -> None:
        self._supervisor.expect_chunks_within(message.data)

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
        self._rivals.refresh()
        for gripper in self._grippers.values():
            gripper.refresh()
        for problem in (
            self.lease.problem,
            self._rivals.motion_node(),
            *(arm.outage() for arm in self._arms),
            *(gripper.outage() for gripper in self._grippers.values()),
        ):
            if problem:
                self._supervisor.fault(problem)
        described = self._supervisor.loader.usable()
        if described and described.description:
            self._obstacles.show(described.description.root, self._supervisor.avoided)

    def _tick(self) -> None:
        for subscription in self._polled:
            with self.guarded():  # An input that fails must not keep the arm from braking.
                subscription.poll()
        now = self._now()
        in_charge = self._supervisor.armed or not self._supervisor.at_rest(now)
        if in_charge and (goal := self._rivals.goal()):
            self._supervisor.yield_to(goal)
        commands = self._supervisor.tick(now)
        self._command_arms(commands)
        for gripper, position in commands.grips:
            self._grippers[gripper.joint].send(position)
            self._echo.gripper_goal(gripper.joint, position, now)
        self._report(now)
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

    def _report(self, now: Now) -> None:
        supervisor = self._supervisor
        last = self._reported
        report = supervisor.report(now)
        same = (
            last is not None
            and replace(report, stamp=last.stamp, row=last.row, progress=last.progress) == last
        )
        if same and now.steady - self._reported_at < _REPORT_EVERY:
            return
        self._reported = report
        self._reported_at = now.steady
        reason = self._with_names(report.reason)
        self._rivals.note_own_status(report.stamp)
        self._status.publish(messages.motion_message(replace(report, reason=reason)))
        if supervisor.execution and (supervisor.armed or not supervisor.at_rest(now)):
            self._echo.setpoints(supervisor.execution, now)
        if last and report.state.armed != last.state.armed:
            self.get_logger().warning("armed" if report.state.armed else f"stopped: {reason}")
            if not report.state.armed:
                self._stops.publish(String(data=reason))
        level = {MotionState.FAULT: ERROR, MotionState.DISARMED: WARN}.get(report.state, OK)
        if level == OK and supervisor.was_late_lately(now):
            level = WARN
        fell_back = (
            report.state.armed and self._options.mode == "continuous" and not report.continuous
        )
        values = {
            "mode": "stop_and_go, because of latency" if fell_back else self._options.mode,
            "limited chunks": report.limited_chunks,
            "refused chunks": report.refused_chunks,
            "withheld grips": supervisor.withheld_grips,
            "late ticks": supervisor.late_ticks,
            "collision checking": supervisor.collision_checking,
            "kept apart": "; ".join(supervisor.avoided),
        }
        self.diagnostics.update(level, f"{report.state.name.lower()}: {reason}", values)
