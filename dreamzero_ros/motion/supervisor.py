"""Arming, accepting chunks, and stopping: the motion node without ROS."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor

from dreamzero_ros.motion.arming import Described, LimitsLoader, check_guarded, starting_position
from dreamzero_ros.motion.chunks import check_plausible, checked_rows, why_outdated
from dreamzero_ros.motion.execution import Commands, Execution
from dreamzero_ros.motion.gripper import GoalResult, GripperLogic
from dreamzero_ros.motion.homing import Homing
from dreamzero_ros.motion.limits import Constraint
from dreamzero_ros.motion.reporting import LateTicks, LimitNotices, armed_state
from dreamzero_ros.motion.ticks import LATE_TICK, Interval, Now
from dreamzero_ros.motion.watchdog import Watchdog
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import DreamZeroError, InputError, ProfileError
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.reports import (
    GOING_HOME,
    JointChunk,
    MotionReport,
    MotionState,
    PolicyReport,
    Receipt,
)
from dreamzero_ros.schema.time import SECOND, nanoseconds

_FUTURE_SLACK = SECOND // 2
"""How far ahead of our clock a chunk's stamp may be."""
_STUCK_AFTER = 10 * SECOND
"""A chunk that moves neither its row nor the arm for this long is a fault."""


class Supervisor:
    """Decides whether the arm may move. It takes every input, and `tick` gives the commands."""

    def __init__(
        self,
        profile: Profile,
        options: ExecutionOptions,
        notify: Callable[[str], None],
        background: Executor | None = None,
    ) -> None:
        """Slow work goes to `background`. Without one it is done on the spot."""
        if not profile.driven_arms:
            raise ProfileError("no arm of the profile has an output, so there is nothing to drive")
        self._profile = profile
        self._options = options
        self._notify = notify
        self.watchdog = Watchdog(profile, notify)
        self.loader = LimitsLoader(profile, background, self.watchdog.readings.undriven)
        self._described: Described | None = None
        self.execution: Execution | None = None
        """The motion since the last arming. It stays after a stop, to brake and to hold."""
        self._homing: Homing | None = None
        """The last request to go home, also after its end."""
        self.armed = False
        self._faulted = False
        self._reason = "not armed yet"
        """Why it is not armed."""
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
        self._limit_notices = LimitNotices(notify)
        self._late_ticks = LateTicks(notify)
        self.refused_chunks = 0

    @property
    def avoided(self) -> dict[str, Constraint]:
        """The walls that the last chunk would have met, by name."""
        return self._limit_notices.avoided

    @property
    def withheld_grips(self) -> int:
        """How many chunks ended because a hand could not reach the place of a grip."""
        return self._limit_notices.withheld_grips

    @property
    def late_ticks(self) -> int:
        return self._late_ticks.count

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
            self.fault("robot_description changed; arm again to use its limits")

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
        self._options = options

    def arm(self, now: Now) -> None:
        """Allow motion from where the arm is, or raise DreamZeroError with the reason."""
        if self.armed:
            return
        if not self.at_rest(now):
            raise DreamZeroError("the arm is still braking; try again in a moment")
        self._load_description()
        if problem := self.watchdog.problem(now):
            raise DreamZeroError(problem)
        limits = self.loader.result().limits
        if not self._options.simulated:
            check_guarded(self._profile, limits)
        position = starting_position(self._profile, limits, self.watchdog, now)
        measured = self.watchdog.readings.position
        grippers = [
            GripperLogic(
                gripper, self._profile.arm_of(gripper), measured(gripper.joint), self._notify
            )
            for gripper in self._profile.driven_grippers
        ]
        for gripper, earlier in zip(grippers, self._grippers(), strict=False):
            gripper.take_over(earlier)
        execution = Execution(
            self._profile, self._options, limits, position, grippers, now, self._notify
        )
        execution.update_controllers(self.watchdog.controller_states(now), now)
        if execution.link.problem:
            raise DreamZeroError(execution.link.problem)
        self.execution = execution
        self._last_tick = now
        self.armed = True
        self._faulted = False
        self._blocked = False

    def go_home(self, now: Now, release: bool = False) -> Homing:
        """Send the arm home, or raise DreamZeroError. The result tells later how that ended."""
        if not self.armed or self.execution is None:
            raise DreamZeroError("the robot is not armed; arm it first")
        if self._homing is None or self._homing.ended:
            speed_scale = self._options.speed_scale
            self._homing = Homing(self._profile, self.execution, speed_scale, release, now)
        elif release != self._homing.release:
            raise DreamZeroError("the arm is on its way home already; wait until it is there")
        return self._homing

    def stop(self, reason: str) -> None:
        """Brake, hold and disarm. An earlier fault keeps its reason."""
        if self._homing:
            self._homing.give_up(reason)
        if self.execution:
            self.execution.brake()
        if not self._faulted:
            self._reason = reason
        self.armed = False
        self._blocked = False

    def fault(self, reason: str) -> None:
        """Stop with a fault. This also ends an easing back, which needs healthy inputs."""
        if self.armed:
            self.stop(reason)
            self._faulted = True
        elif self.execution and (self._blocked or self.execution.retreating):
            self.stop(reason)

    def yield_to(self, reason: str) -> None:
        """Fault without braking, which would override someone else who commands a controller."""
        self.fault(reason)
        if self.execution:
            self.execution.link.fail(reason)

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
        interrupts = _ids(report) != _ids(self._policy) and not self._homeward
        if self.armed and self.execution and interrupts:
            self.execution.brake()
        self._policy = report

    def add_chunk(self, chunk: JointChunk, now: Now) -> Receipt | None:
        """Follow a chunk, or refuse it with None. While disarmed, chunks are only a preview."""
        if not self.armed or self.execution is None:
            return None
        # An outdated chunk comes from an ordinary race. Any other refusal is a fault.
        wanted_since = self.execution.pacing.wanted_since
        if outdated := why_outdated(chunk, self._policy, self._sequence, wanted_since):
            self.refused_chunks += 1
            self._notify(f"refused a chunk: {outdated}")
            return None
        try:
            return self._follow(self.execution, chunk, now)
        except InputError as error:
            self.refused_chunks += 1
            self.fault(f"refused a chunk: {error}")
            return None

    def tick(self, now: Now) -> Commands:
        """Check every input, and return what to send.

        Call it every 10 ms, and straight after a stop or a chunk.
        """
        interval = Interval.between(self._last_tick or now, now, self._options.use_sim_time)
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
        stalled = interval.elapsed > nanoseconds(self._profile.timeouts.joint_states)
        if stalled:
            self._stall_ended = now.steady
            self.fault(
                f"the motion node did not run for {interval.elapsed / SECOND:.2f} s; "
                "is the computer overloaded?"
            )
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
            self._check_motion(execution, now)
        elif self._blocked and execution.at_rest(now):
            self._blocked = False
            setpoint = execution.setpoint(now)
            execution.ease_back(self.watchdog.readings.measured_near(setpoint), now)
        if self._homing:
            self._homing.advance(self._policy.instruction, now)
        if self.armed and self._policy.instruction:
            execution.ask_if_due(now)
        commands = execution.commands(now)
        self._limit_notices.update()
        return commands

    def unsent(self) -> None:
        """Note that the last tick took so long that its trajectories were not sent."""
        if self.execution and self._last_tick:
            self.execution.unsent()
            self._late_ticks.add(self._last_tick)

    def left_late(self, now: Now) -> None:
        """Note that the last tick's trajectories were held up until `now` as they were sent."""
        if self.execution:
            self.execution.link.left_late(now.ros)

    def was_late_lately(self, now: Now) -> bool:
        return self._late_ticks.any_recent(now)

    def report(self, now: Now) -> MotionReport:
        execution = self.execution
        if self._homeward:
            state = MotionState.MOVING
            reason = GOING_HOME
        elif self.armed and execution is not None:
            state, reason = armed_state(execution, self._policy.instruction, now)
        elif self._faulted:
            state = MotionState.FAULT
            reason = self._fault_reason(now)
        else:
            state = MotionState.DISARMED
            reason = self._reason
        return MotionReport(
            stamp=now.ros,
            state=state,
            reason=reason,
            episode_id=self._policy.episode_id,
            instruction_id=self._policy.instruction_id,
            sequence=max(self._sequence, 0),
            row=execution.row(now) if execution else 0.0,
            progress=execution.progress(now) if execution else 0.0,
            wanted_since=execution.pacing.wanted_since if execution else 0,
            continuous=execution.pacing.continuous if execution else False,
            limited_chunks=self._limit_notices.limited_chunks,
            refused_chunks=self.refused_chunks,
        )

    @property
    def _homeward(self) -> bool:
        return self._homing is not None and self._homing.under_way

    def _grippers(self) -> Sequence[GripperLogic]:
        return self.execution.grippers if self.execution else ()

    def _fault_reason(self, now: Now) -> str:
        """The fault's reason, with the policy node's silence added if it has since fallen silent.

        A dying policy node can block us or a driver in DDS, which then trips another fault first.
        """
        silence = self.watchdog.policy_silence(now, self._stall_ended)
        return self._reason if silence in self._reason else f"{self._reason} (and {silence})"

    def _check_clocks(self, interval: Interval, now: Now) -> None:
        """Note a late tick, and a step of the ROS clock. A large step is a fault."""
        if self.armed and interval.elapsed > LATE_TICK:
            self._late_ticks.add(now)
        if interval.jumped:
            self.watchdog.forget_stamps()
            self.fault(f"the clock jumped by {interval.step / SECOND:+.2f} s")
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
        """Check a chunk and hand it to the execution. Raises InputError if it must not be run."""
        age = now.ros - chunk.stamp
        if not -_FUTURE_SLACK <= age <= nanoseconds(self._chunk_timeout):
            raise InputError(
                f"it is stale or early: its age is {age / SECOND:.1f} s; "
                "give both nodes the same clock, or raise timeouts.chunk"
            )
        if problem := self.watchdog.problem(now):
            raise InputError(problem)
        limits = execution.limits
        readings = self.watchdog.readings
        rows, grips = checked_rows(chunk, self._profile, limits, self._options.simulated)
        first = min(int(execution.first_row(chunk.stamp, now)), len(rows) - 1)
        # The policy node may have seen a continuous joint on another turn than the controller's.
        setpoint = execution.setpoint(now)
        anchor = chunk.anchor[[chunk.joint_names.index(name) for name in limits.names]]
        rows = rows + readings.turns_between(anchor, setpoint)
        check_plausible(rows, first, readings.measured_near(setpoint), limits)
        receipt = execution.follow(chunk, rows, grips, now)
        self._sequence = chunk.sequence
        self._limit_notices.watch(execution.plan)
        return receipt

    def _check_motion(self, execution: Execution, now: Now) -> None:
        """Fault if a gripper fails, the arm is blocked or stuck, or a chunk is overdue."""
        waited = now.steady - execution.wanted_steady
        timeout = self._chunk_timeout
        if problem := next(filter(None, (gripper.problem for gripper in execution.grippers)), ""):
            self.fault(problem)
        elif problem := self.watchdog.tracking_problem(
            execution.link.possible, execution.clock, now
        ):
            self.fault(problem)
            self._blocked = True
        elif execution.without_headway_for(now) > _STUCK_AFTER:
            # Otherwise a chunk from long ago could suddenly go on.
            self.fault(
                f"a chunk made no headway for {_STUCK_AFTER // SECOND} s; if ticks are late, "
                "keep a core free for the motion node"
            )
        elif execution.pacing.wanted_since and waited > nanoseconds(timeout):
            self.fault(
                f"no chunk came for {timeout:g} s; see the policy node, or raise timeouts.chunk"
            )


def _ids(report: PolicyReport) -> tuple[int, int]:
    return report.episode_id, report.instruction_id
