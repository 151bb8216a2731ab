"""The motion node: action chunks in, limited controller commands out. It never imports torch."""

import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from sensor_msgs.msg import JointState
from std_msgs.msg import Bool, Float64, String
from std_srvs.srv import Trigger

from dreamzero_ros.motion.execution import Settings
from dreamzero_ros.motion.supervisor import Supervisor
from dreamzero_ros.motion.watchdog import Now
from dreamzero_ros.msg import ActionChunk, MotionStatus, PolicyStatus
from dreamzero_ros.nodes import messages, names, parameters
from dreamzero_ros.nodes.diagnostics import ERROR, OK, WARN
from dreamzero_ros.nodes.managed import ManagedNode
from dreamzero_ros.nodes.outputs import NO_CONTROL_MSGS, ArmOutput, ControllerState, GripperOutput
from dreamzero_ros.nodes.subscriptions import Matched, Polled
from dreamzero_ros.robot.loading import load_profile
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.reports import MotionReport, MotionState
from dreamzero_ros.schema.time import SECOND, stamp_of

_TICK, _GRAPH_TICK = 0.01, 0.1
_REPORT_EVERY = SECOND // 25
_SENDING_TIME = SECOND // 100


class MotionNode(ManagedNode):
    def __init__(self) -> None:
        super().__init__("dreamzero_motion", parameters.MOTION)
        self._supervisor: Supervisor
        self._stop_held = False
        self._reported: MotionReport | None = None
        self._reported_at = 0

    def configure(self, settings: dict[str, Any], stack: ExitStack) -> None:
        profile = load_profile(settings["robot"])
        options = ("mode", "speed_scale", "simulated", "use_sim_time")
        self._settings = Settings(*(settings[name] for name in options))
        self._supervisor = supervisor = Supervisor(profile, self._settings, self.diagnostics.warn)
        self._grippers = {g.joint: GripperOutput(self, g, stack) for g in profile.driven_grippers}
        self._polled = [
            Polled(self, JointState, topic, partial(self._on_joints, topic), 50)
            for topic in profile.joint_state_topics
        ]
        self._arms: list[ArmOutput] = []
        first = 0
        for arm in profile.driven_arms:
            output = ArmOutput(self, arm, slice(first, first := first + len(arm.joints)), stack)
            self._arms.append(output)
            if not output.streamed and ControllerState:
                on_state = partial(self._on_controller, output.name)
                self._polled.append(
                    Polled(self, ControllerState, f"{output.name}/controller_state", on_state, 1)
                )
            elif not output.streamed and not self._settings.simulated:
                raise DreamZeroError(
                    f"the controller's reference must be watched, but {NO_CONTROL_MSGS}"
                )
        self._inputs = [
            Matched(self, Bool, names.STOP, self._on_stop_topic, 10, latched=True),
            Matched(self, String, names.ROBOT_DESCRIPTION, self._on_description, 1, latched=True),
            Matched(self, Float64, names.CHUNK_SECONDS, self._on_chunk_seconds, 1, latched=True),
            *self._polled,
        ]
        for subscription in self._inputs:
            stack.callback(subscription.close)
        self.subscribe(PolicyStatus, names.POLICY_STATUS, self._on_policy, stack)
        self.subscribe(ActionChunk, names.ACTION_CHUNK, self._on_chunk, stack)
        self._status = self.publisher(MotionStatus, names.MOTION_STATUS, stack)
        self.serve(Trigger, names.ARM, self._arm, stack)
        self.serve(Trigger, names.STOP, partial(self._stop, "a stop was requested"), stack)
        self.every(_TICK, self._tick, stack)
        self.every(_GRAPH_TICK, self._watch_graph, stack)
        stack.callback(self._finish_braking, supervisor)

    def activate(self, stack: ExitStack) -> None:
        stack.callback(self._stop, "the motion node was deactivated or shut down")
        self.get_logger().info(
            f"active and disarmed; call {self.resolve_service_name(names.ARM)} to arm"
        )

    def busy(self) -> bool:
        return hasattr(self, "_supervisor") and not self._supervisor.at_rest(self._now())

    def _now(self) -> Now:
        return Now(self.now(), time.monotonic_ns())

    def _finish_braking(self, supervisor: Supervisor) -> None:
        """A forward controller needs us until the arm is at rest."""
        deadline = time.monotonic() + 2
        while not supervisor.at_rest(self._now()) and time.monotonic() < deadline:
            self._tick()
            time.sleep(_TICK)

    def _arm(self) -> str:
        watched = [arm.name for arm in self._arms if not arm.streamed and ControllerState]
        problems = [
            "" if self.active else "the motion node is not active",
            f"{names.STOP} is held; publish false there first" if self._stop_held else "",
            "" if self.now() else "use_sim_time is set, but nothing publishes /clock",
            *(arm.problem() for arm in self._arms),
            *(gripper.problem() for gripper in self._grippers.values()),
            *(
                f"{name} does not report its state; is it active?"
                for name in watched
                if not self._supervisor.watchdog.has_heard(name)
            ),
        ]
        try:
            if problem := next(filter(None, problems), ""):
                raise DreamZeroError(problem)
            self._supervisor.arm(self._now())
        except DreamZeroError as error:
            self.diagnostics.warn(f"refused to arm: {error}")
            raise
        self._tick()
        return "armed"

    def _stop(self, reason: str) -> str:
        self._supervisor.stop(reason)
        self._tick()
        return "braking; arm again to resume"

    def _on_stop_topic(self, message: Bool) -> None:
        newly_held, self._stop_held = message.data and not self._stop_held, message.data
        if newly_held:
            self._stop(f"a stop was requested on the topic {names.STOP}")

    def _on_description(self, message: String) -> None:
        self._supervisor.describe(message.data)

    def _on_chunk_seconds(self, message: Float64) -> None:
        self._supervisor.expect_chunks_within(message.data)

    def _on_joints(self, topic: str, message: JointState) -> None:
        self._supervisor.watchdog.add_joints(topic, message, self._now())

    def _on_controller(self, name: str, message: Any) -> None:
        positions = dict(zip(message.joint_names, message.reference.positions, strict=False))
        self._supervisor.watchdog.add_reference(
            name, stamp_of(message.header.stamp), positions, self._now()
        )

    def _on_policy(self, message: PolicyStatus) -> None:
        self._supervisor.add_policy(messages.policy_from(message), self._now())

    def _on_chunk(self, message: ActionChunk) -> None:
        self._supervisor.add_chunk(messages.chunk_from(message), self._now())
        self._tick()

    def _watch_graph(self) -> None:
        for subscription in self._inputs:
            subscription.refresh()
        for problem in (
            *(arm.deafness() for arm in self._arms),
            *(g.problem() for g in self._grippers.values()),
        ):
            if problem:
                self._supervisor.fault(problem)

    def _tick(self) -> None:
        for subscription in self._polled:
            subscription.poll()
        now = self._now()
        commands = self._supervisor.tick(now)
        outgoing = [(arm, message) for arm in self._arms if (message := arm.message(commands))]
        late = commands.points and self.now() + _SENDING_TIME > commands.deadline
        if late and self._supervisor.execution:
            self._supervisor.execution.unsent()
        else:
            for arm, message in outgoing:
                arm.publish(message)
        for gripper, position in commands.grips:
            self._grippers[gripper.joint].send(position)
        self._report(now)

    def _report(self, now: Now) -> None:
        report, last = self._supervisor.report(now), self._reported
        same = (
            last is not None
            and replace(report, stamp=last.stamp, row=last.row, progress=last.progress) == last
        )
        if same and now.steady - self._reported_at < _REPORT_EVERY:
            return
        self._reported, self._reported_at = report, now.steady
        self._status.publish(messages.motion_message(report))
        if last and report.state.armed != last.state.armed:
            self.get_logger().warning(
                "armed" if report.state.armed else f"stopped: {report.reason}"
            )
        level = {MotionState.FAULT: ERROR, MotionState.DISARMED: WARN}.get(report.state, OK)
        fell_back = (
            report.state.armed and self._settings.mode == "continuous" and not report.continuous
        )
        values = {
            "mode": "stop_and_go, because of latency" if fell_back else self._settings.mode,
            "limited chunks": report.limited_chunks,
            "refused chunks": report.refused_chunks,
        }
        self.diagnostics.update(level, f"{report.state.name.lower()}: {report.reason}", values)
