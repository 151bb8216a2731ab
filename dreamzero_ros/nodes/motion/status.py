"""What the motion node says of itself: its status, its events, its log and its diagnostics.

It also echoes its commands, for recordings and plots. Nobody should have to subscribe to a
controller's topic for that, because a subscriber there is taken for the controller.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from sensor_msgs.msg import JointState
from std_msgs.msg import String

from dreamzero_ros.motion.execution import Execution
from dreamzero_ros.motion.supervisor import Supervisor
from dreamzero_ros.motion.ticks import Now
from dreamzero_ros.msg import Event, MotionStatus
from dreamzero_ros.nodes.common import messages, names
from dreamzero_ros.nodes.common.diagnostics import ERROR, OK, WARN
from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.subscriptions import EVENTS_QOS, LATCHED
from dreamzero_ros.schema.reports import MotionReport, MotionState
from dreamzero_ros.schema.time import SECOND

_REPORT_EVERY = SECOND // 25


class StatusReporter:
    """Publishes what the supervisor has to tell."""

    def __init__(
        self,
        node: ManagedNode,
        supervisor: Supervisor,
        before_status: Callable[[int], None],
        stack: ExitStack,
    ) -> None:
        """`before_status` is told the stamp of each status that is about to be published."""
        self._node = node
        self._supervisor = supervisor
        self._before_status = before_status
        self._status = node.publisher(MotionStatus, names.MOTION_STATUS, stack)
        self._events = node.publisher(Event, names.EVENTS, stack, EVENTS_QOS)
        self._stops = node.publisher(String, names.STOPPED, stack, LATCHED)
        self._setpoints = node.publisher(JointState, names.SETPOINTS, stack)
        self._goals = node.publisher(JointState, names.GRIPPER_GOALS, stack)
        self.last: MotionReport | None = None
        self._last_at = 0

    def update(self, now: Now) -> None:
        """Call it on every tick."""
        supervisor = self._supervisor
        report = supervisor.report(now)
        if self._is_news(report) or now.steady - self._last_at >= _REPORT_EVERY:
            self.last = report
            self._last_at = now.steady
            self._before_status(report.stamp)
            self._status.publish(messages.motion_message(report))
            if supervisor.execution and (supervisor.armed or not supervisor.at_rest(now)):
                self._echo_setpoints(supervisor.execution, now)
            self._diagnose(report, now)
        for kind, reason in supervisor.take_events():
            self._events.publish(messages.event_message(kind, reason, now.ros))
            if kind in ("fault", "stop"):
                self._stops.publish(String(data=reason.text))
                self._node.get_logger().warning(f"stopped: {reason}")
            elif kind == "notice":
                self._node.get_logger().warning(reason.text)

    def echo_gripper_goal(self, joint: str, position: float, now: Now) -> None:
        goal = JointState(name=[joint], position=[position])
        self._goals.publish(messages.stamped(goal, now.ros))

    def _echo_setpoints(self, execution: Execution, now: Now) -> None:
        if self._setpoints.get_subscription_count():
            positions = messages.doubles(execution.setpoint(now))
            message = JointState(name=execution.limits.names, position=positions)
            self._setpoints.publish(messages.stamped(message, now.ros))

    def _is_news(self, report: MotionReport) -> bool:
        last = self.last
        if last is None:
            return True
        return replace(report, stamp=last.stamp, row=last.row, progress=last.progress) != last

    def _diagnose(self, report: MotionReport, now: Now) -> None:
        supervisor = self._supervisor
        level = {MotionState.FAULT: ERROR, MotionState.DISARMED: WARN}.get(report.state, OK)
        if level == OK and supervisor.late_ticks.any_recent(now):
            level = WARN
        mode = supervisor.options.mode
        fell_back = report.state.armed and mode == "continuous" and not report.continuous
        values = {
            "mode": "stop_and_go, because of latency" if fell_back else mode,
            "limited chunks": report.limited_chunks,
            "refused chunks": report.refused_chunks,
            "withheld grips": supervisor.limit_notices.withheld_grips,
            "late ticks": supervisor.late_ticks.count,
            "collision checking": supervisor.collision_checking,
            "kept apart": "; ".join(supervisor.limit_notices.avoided),
        }
        message = f"{report.state.name.lower()}: {report.reason}"
        self._node.diagnostics.update(level, message, values)
