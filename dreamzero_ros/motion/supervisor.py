"""Arming, accepting chunks, and stopping: the motion node without ROS."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor

from dreamzero_ros.motion.arming import check_ready, start_execution
from dreamzero_ros.motion.chunks import check_age, checked_rows, placed_rows, why_outdated
from dreamzero_ros.motion.execution import Commands, Execution
from dreamzero_ros.motion.faults import motion_fault
from dreamzero_ros.motion.graph import Graph
from dreamzero_ros.motion.gripper import GoalResult, GripperLogic
from dreamzero_ros.motion.homing import GOING_HOME, Homing
from dreamzero_ros.motion.limits_loader import Described, LimitsLoader
from dreamzero_ros.motion.reporting import LateTicks, LimitNotices, armed_state
from dreamzero_ros.motion.takeover import Takeover
from dreamzero_ros.motion.ticks import LATE_TICK, Interval, Now
from dreamzero_ros.motion.watchdog import Watchdog
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import DreamZeroError, ProfileError
from dreamzero_ros.schema.events import Event, Reason, Refusal, refuse_for
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.reports import (
    JointChunk,
    MotionReport,
    MotionState,
    PolicyReport,
    Receipt,
)
from dreamzero_ros.schema.time import SECOND, nanoseconds


class Supervisor:
    """Decides whether the arm may move. It takes every input, and `tick` gives the commands."""

    def __init__(
        self,
        profile: Profile,
        options: ExecutionOptions,
        read_graph: Callable[[], Graph],
        notify: Callable[[str], None],
        background: Executor,
    ) -> None:
        """`notify` gets warnings. Slow work goes to `background`."""
        if not profile.driven_arms:
            raise ProfileError("no arm of the profile has an output, so there is nothing to drive")
        if options.demonstrate and not profile.takeover:
            raise ProfileError("demonstrate needs an operator; give the profile a `takeover`")
        self._profile = profile
        self.options = options
        self._read_graph = read_graph
        self._graph = Graph()
        self._notify = notify
        self._events: list[Event] = []
        self.watchdog = Watchdog(profile, notify)
        self.loader = LimitsLoader(profile, background, self.watchdog.readings.undriven)
        self._described: Described | None = None
        self.execution: Execution | None = None
        """The motion since the last arming. It stays after a stop, to brake and to hold."""
        self._homing: Homing | None = None
        """The last request to go home, also after its end."""
        self.takeover = Takeover(profile, notify) if profile.takeover else None
        self.active = False
        """Whether the node's lifecycle allows arming."""
        self._stop_held = False
        self.armed = False
        self._disarmed_by = Event("stop", Reason("inactive", "not armed yet"))
        self._blocked = False
        """Whether the arm is to be eased back once it has braked."""
        self._chunk_timeout = profile.timeouts.chunk
        self._policy = PolicyReport(0, 0, "")
        """The policy node's newest heartbeat, which names the episode and the instruction."""
        self._sequence = -1
        """The sequence number of this episode's last accepted chunk, or -1."""
        self._last_tick: Now | None = None
        self._stall_ended = 0
        """The steady time at which this node last ran again after a stall."""
        self.limit_notices = LimitNotices()
        self.late_ticks = LateTicks(notify)
        self._refused_chunks = 0

    @property
    def collision_checking(self) -> str:
        """A summary for the user: whether collision checking is on, or why not."""
        try:
            limits = self.execution.limits if self.armed and self.execution else None
            return (limits or self.loader.result().limits).collision_checking.summary
        except DreamZeroError as error:
            return f"not ready: {error}"

    def describe(self, urdf: str) -> None:
        """Take a URDF. One that changes while the robot is armed is a fault."""
        if self.loader.update(urdf=urdf):
            text = "robot_description changed; arm again to use its limits"
            self.fault(Reason("description", text))

    def describe_semantics(self, srdf: str) -> None:
        """Take an SRDF. It only exempts pairs of links, so it can wait for the next arming."""
        self.loader.update(srdf=srdf)

    def expect_chunks_within(self, seconds: float) -> None:
        """Suit `timeouts.chunk` to the model's slowest warm-up chunk, unless the profile set it."""
        timeout = self._profile.timeouts.chunk_after(seconds if math.isfinite(seconds) else 0)
        if timeout != self._chunk_timeout:
            self._chunk_timeout = timeout
            self._notify(f"timeouts.chunk is now {timeout:g} s, to suit the model's warm-up")

    def set_options(self, options: ExecutionOptions) -> None:
        """Use other options from the next arming on."""
        if self.armed:
            raise DreamZeroError("the robot is armed; stop it first")
        self.options = options

    def arm(self, now: Now) -> None:
        """Allow motion from where the arm is, or raise Refusal."""
        try:
            self._arm(now)
        except Refusal as refusal:
            reason = self._graph.with_culprits(refusal.reason)
            self._warn(Event("refusal", reason.saying(f"refused to arm: {reason}")))
            refuse_for(reason)

    def go_home(self, now: Now, release: bool = False) -> Homing:
        """Send the arm home, or raise DreamZeroError. The result tells later how that ended."""
        if not self.armed or self.execution is None:
            raise DreamZeroError("the robot is not armed; arm it first")
        if self._taken_over:
            raise DreamZeroError(f"the arm cannot go home now: {self._taken_over}")
        if self._homing is None or self._homing.ended:
            speed_scale = self.options.speed_scale
            self._homing = Homing(self._profile, self.execution, speed_scale, release, now)
        elif release != self._homing.release:
            raise DreamZeroError("the arm is on its way home already; wait until it is there")
        return self._homing

    def stop(self, why: str) -> None:
        """Brake, hold and disarm. Even if nothing moves, the event ends the instruction."""
        self._disarm(Event("stop", Reason("stop_requested", why)))

    def hold_stop(self, held: bool) -> bool:
        """Take the stop topic's value, which forbids arming while true. Returns if it stopped."""
        newly_held = held and not self._stop_held
        self._stop_held = held
        if newly_held:
            self.stop("a stop was requested on the topic dreamzero/stop")
        return newly_held

    def deactivate(self) -> None:
        self.active = False
        if self.armed or self._is_easing_back:
            reason = Reason("inactive", "the motion node was deactivated or shut down")
            self._disarm(Event("stop", reason))

    def fault(self, reason: Reason) -> None:
        """Stop with a fault. This also ends an easing back, which needs healthy inputs."""
        if self.armed or self._is_easing_back:
            self._disarm(Event("fault", self._graph.with_culprits(reason)))

    def watch_graph(self) -> None:
        """Look at the drivers and the other nodes. Call it often, and when a goal changes."""
        self._graph = self._read_graph()
        if fault := self._graph.fault():
            self.fault(fault)

    def take_events(self) -> list[Event]:
        """What has happened since the last call."""
        events = self._events
        self._events = []
        return events

    def add_goal_result(self, joint: str, result: GoalResult) -> None:
        for gripper in self._grippers():
            if gripper.gripper.joint == joint:
                gripper.goal_ended(result)

    def at_rest(self, now: Now) -> bool:
        return self.execution is None or (self.execution.has_stopped(now) and not self._blocked)

    def add_policy(self, report: PolicyReport, now: Now) -> None:
        """Take a heartbeat of the policy node. A new episode or instruction brakes the arm."""
        self.watchdog.add_policy(report, now)
        if report.episode_id != self._policy.episode_id:
            self._sequence = -1
        if self._homing and self._homing.under_way and report.instruction:
            self._homing.give_up("the policy was given an instruction on the way")
        # Arming begins a new episode, of which we may hear only on the way home.
        interrupts = _ids(report) != _ids(self._policy) and not (self._homeward or self._taken_over)
        if self.armed and self.execution and interrupts:
            self.execution.brake()
        self._policy = report

    def add_chunk(self, chunk: JointChunk, now: Now) -> Receipt | None:
        """Follow a chunk, or refuse it with None. It is ignored while disarmed or taken over."""
        if not self.armed or self.execution is None or self._taken_over:
            return None
        # An outdated chunk comes from an ordinary race. Any other refusal is a fault.
        wanted_since = self.execution.pacing.wanted_since
        if outdated := why_outdated(chunk, self._policy, self._sequence, wanted_since):
            self._refuse_chunk(Reason("outdated_chunk", outdated))
            return None
        try:
            return self._follow(self.execution, chunk, now)
        except Refusal as refusal:
            self.fault(self._refuse_chunk(refusal.reason))
            return None

    def tick(self, now: Now) -> Commands:
        """Check every input, and return what to send.

        Call it every 10 ms, and straight after a stop or a chunk.
        """
        interval = Interval.between(self._last_tick or now, now, self.options.use_sim_time)
        self._last_tick = now
        self.watchdog.note_time(now)
        self._check_clocks(interval, now)
        if (lapse := self.watchdog.take_lapse(now)) and self.armed:
            self.fault(lapse)
        if not self.armed and self.at_rest(now):
            self._load_description()
        execution = self.execution
        if execution is None:
            return Commands()
        if (goal := self._graph.foreign_goal()) and (self.armed or not self.at_rest(now)):
            self.fault(goal)
            execution.link.fail(goal)  # Even braking would override the goal.
        stalled = interval.elapsed > nanoseconds(self._profile.timeouts.joint_states)
        if stalled:
            self._stall_ended = now.steady
            seconds = interval.elapsed / SECOND
            text = f"the motion node did not run for {seconds:.2f} s; is the computer overloaded?"
            self.fault(Reason("overloaded", text))
        execution.keep_time(interval, now, stalled)
        execution.update_controllers(self.watchdog.controller_states(now), now)
        execution.watch_stream(self.watchdog, now)
        if not execution.link.is_in_step:
            self.watchdog.suspend_tracking_check(now.steady)
        if not self.watchdog.readings.problem(now):  # A stroke goes on after a stop.
            for gripper in execution.grippers:
                gripper.observe(self.watchdog.readings.position(gripper.gripper.joint), now.steady)
        if problem := self.watchdog.problem(now) or execution.link.problem:
            self.fault(problem)
        elif self.armed:
            if fault := motion_fault(execution, self.watchdog, self._chunk_timeout, now):
                self.fault(fault)
                self._blocked = fault.code == "tracking_error"
        elif self._blocked and execution.at_rest(now):
            self._blocked = False
            setpoint = execution.setpoint(now)
            execution.ease_back(self.watchdog.readings.measured_near(setpoint), now)
        if self.takeover and self.armed:
            self._follow_operator(self.takeover, execution, now)
        if self._homing and (news := self._homing.advance(self._policy.instruction, now)):
            self._events.append(Event("notice", news))
        wants_chunks = self._policy.instruction and not self.options.demonstrate
        if self.armed and wants_chunks and not self._taken_over:
            execution.ask_if_due(now)
        commands = execution.commands(now)
        for event in self.limit_notices.take_news():
            self._warn(event)
        return commands

    def unsent(self) -> None:
        """Note that the last tick took so long that its trajectories were not sent."""
        if self.execution and self._last_tick:
            self.execution.unsent()
            self.late_ticks.add(self._last_tick)

    def left_late(self, now: Now) -> None:
        """Note that the last tick's trajectories were held up until `now` as they were sent."""
        if self.execution:
            self.execution.link.left_late(now.ros)

    def report(self, now: Now) -> MotionReport:
        execution = self.execution
        if self._homeward:
            state = MotionState.MOVING
            reason = GOING_HOME.text
        elif self.armed and execution is not None:
            awaited = "a chunk" if self._policy.instruction else "an instruction"
            awaited = "the operator" if self.options.demonstrate else awaited
            state, reason = armed_state(execution, awaited, now)
            if self._taken_over and not execution.link.paused:
                reason = self._taken_over.text
        elif self._disarmed_by.kind == "fault":
            state = MotionState.FAULT
            reason = self._fault_reason(now)
        else:
            state = MotionState.DISARMED
            reason = self._disarmed_by.reason.text
        return MotionReport(
            stamp=now.ros,
            state=state,
            reason=reason,
            episode_id=0 if self._taken_over else self._policy.episode_id,
            instruction_id=self._policy.instruction_id,
            sequence=max(self._sequence, 0),
            row=execution.row(now) if execution else 0.0,
            progress=execution.progress(now) if execution else 0.0,
            wanted_since=execution.pacing.wanted_since if execution else 0,
            continuous=execution.pacing.continuous if execution else False,
            limited_chunks=self.limit_notices.limited_chunks,
            refused_chunks=self._refused_chunks,
        )

    @property
    def _homeward(self) -> bool:
        return self._homing is not None and self._homing.under_way

    @property
    def _taken_over(self) -> Reason | None:
        return self.takeover.state if self.takeover else None

    @property
    def _is_easing_back(self) -> bool:
        return self._blocked or bool(self.execution and self.execution.retreating)

    def _arm(self, now: Now) -> None:
        if not self.active:
            raise Refusal("inactive", "the motion node is not active")
        if self._stop_held:
            raise Refusal("stop_requested", "dreamzero/stop is held; publish false there first")
        self._graph = self._read_graph()
        check_ready(self._graph, self.watchdog, now)
        if self.armed:
            return
        if not self.at_rest(now):
            raise Refusal("not_at_rest", "the arm is still braking; try again in a moment")
        self._load_description()
        refuse_for(self.watchdog.problem(now))
        described = self.loader.result()
        limits = described.limits
        if self.takeover:
            self.takeover.prepare(described, now)
        self.execution = start_execution(
            self._profile, self.options, limits, self.watchdog, self._grippers(), now, self._notify
        )
        self._last_tick = now
        self.armed = True
        self._blocked = False
        self._events.append(Event("notice", Reason("armed", "armed")))
        if warning := limits.collision_checking.warning:
            self._notify(warning)

    def _disarm(self, event: Event) -> None:
        """An earlier fault stays the reason that the status gives."""
        if self._homing:
            self._homing.give_up(event.reason.text)
        if self.execution:
            self.execution.brake()
        if self.armed or self._disarmed_by.kind != "fault":
            self._disarmed_by = event
        self.armed = False
        self._blocked = False
        self._events.append(event)
        if self.takeover:
            self._events += [Event("notice", news) for news in self.takeover.end()]

    def _warn(self, event: Event) -> None:
        self._events.append(event)
        self._notify(event.reason.text)

    def _refuse_chunk(self, why: Reason) -> Reason:
        reason = why.saying(f"refused a chunk: {why}")
        self._refused_chunks += 1
        self._warn(Event("refusal", reason))
        return reason

    def _grippers(self) -> Sequence[GripperLogic]:
        return self.execution.grippers if self.execution else ()

    def _fault_reason(self, now: Now) -> str:
        """The fault's reason, with the policy node's silence added if it has since fallen silent.

        A dying policy node can block us or a driver in DDS, which then trips another fault first.
        """
        silence = self.watchdog.policy_silence(now, self._stall_ended)
        reason = self._disarmed_by.reason
        if silence and reason.code != silence.code:
            return f"{reason} (and {silence})"
        return reason.text

    def _check_clocks(self, interval: Interval, now: Now) -> None:
        """Note a late tick, and a step of the ROS clock. A large step is a fault."""
        if self.armed and interval.elapsed > LATE_TICK:
            self.late_ticks.add(now)
        if interval.jumped:
            self.watchdog.forget_stamps()
            self.fault(Reason("clock", f"the clock jumped by {interval.step / SECOND:+.2f} s"))
        elif interval.step and self.armed:
            self.watchdog.suspend_tracking_check(now.steady + abs(interval.step))
            self._notify(f"the clock was set by {interval.step / SECOND:+.3f} s; have it slewed")

    def _load_description(self) -> None:
        self.loader.begin()
        described = self.loader.usable()
        if described is not self._described:
            self._described = described
            description, held, _ = described or (None, {}, None)
            self.watchdog.readings.describe(description, held)

    def _follow(self, execution: Execution, chunk: JointChunk, now: Now) -> Receipt:
        """Check a chunk and hand it to the execution. Raises Refusal if it must not be run."""
        check_age(chunk, now.ros, self._chunk_timeout)
        refuse_for(self.watchdog.problem(now))
        rows, grips = checked_rows(chunk, self._profile, execution.limits, self.options.simulated)
        rows = placed_rows(chunk, rows, execution, self.watchdog.readings, now)
        receipt = execution.follow(chunk, rows, grips, now)
        self._sequence = chunk.sequence
        assert execution.plan is not None
        self.limit_notices.watch(execution.plan.log, is_chunk=True)
        return receipt

    def _follow_operator(self, takeover: Takeover, execution: Execution, now: Now) -> None:
        if fault := takeover.fault(now):
            self.fault(fault)
            return
        self._events += [Event("notice", news) for news in takeover.advance(execution, now)]
        if takeover.state and self._homing:
            self._homing.give_up(takeover.state.text)
        if takeover.plan:
            self.limit_notices.watch(takeover.plan.log, is_chunk=False)


def _ids(report: PolicyReport) -> tuple[int, int]:
    return report.episode_id, report.instruction_id
