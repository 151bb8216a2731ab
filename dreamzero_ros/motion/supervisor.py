"""Arming, accepting chunks, and stopping: the motion node without ROS."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor

from dreamzero_ros.motion.arming import Described, LimitsLoader, starting_position
from dreamzero_ros.motion.chunks import check_plausible, checked_rows
from dreamzero_ros.motion.execution import Commands, Execution
from dreamzero_ros.motion.gripper import GoalResult, GripperLogic
from dreamzero_ros.motion.limits import Wall
from dreamzero_ros.motion.plan import Plan
from dreamzero_ros.motion.ticks import LATE_TICK, Interval, Now
from dreamzero_ros.motion.watchdog import Watchdog
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import DreamZeroError, InputError, ProfileError
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.reports import JointChunk, MotionReport, MotionState, PolicyReport
from dreamzero_ros.schema.time import SECOND, nanoseconds

_FUTURE_SLACK = SECOND // 2
_LATENESS_SHOWN = 2 * SECOND
_STUCK_AFTER = 10 * SECOND


class Supervisor:
    def __init__(
        self,
        profile: Profile,
        settings: ExecutionOptions,
        notify: Callable[[str], None],
        background: Executor | None = None,
    ) -> None:
        """Slow work goes to `background`. Without one it is done on the spot."""
        if not profile.driven_arms:
            raise ProfileError("no arm of the profile has an output, so there is nothing to drive")
        self._profile = profile
        self._settings = settings
        self._notify = notify
        self.watchdog = Watchdog(profile, notify)
        self.loader = LimitsLoader(profile, background)
        self._described: Described | None = None
        self.execution: Execution | None = None
        self.armed = False
        self._faulted = False
        self._reason = "not armed yet"
        self._blocked = False
        """Whether the arm is to be eased back once it has braked."""
        self._chunk_timeout = profile.timeouts.chunk
        self._task = PolicyReport(0, 0, "")
        self._sequence = -1
        self._last_tick: Now | None = None
        self._late_at: int | None = None
        self._stall_ended = 0
        self._plan: Plan | None = None
        """Of the last chunk that was accepted, also after its end."""
        self._told: set[str] = set()
        self.limited_chunks = self.refused_chunks = 0
        self.late_ticks = self.withheld_grips = 0

    @property
    def avoided(self) -> dict[str, Wall]:
        """What the last chunk would have met."""
        return self._plan.avoided if self._plan else {}

    @property
    def collision_checking(self) -> str:
        """Whether it is on, or why not."""
        try:
            limits = self.execution.limits if self.armed and self.execution else None
            return (limits or self.loader.result().limits).collision_checking.summary
        except DreamZeroError as error:
            return f"not ready: {error}"

    def describe(self, urdf: str) -> None:
        if self.loader.update(urdf=urdf):
            self.fault("robot_description changed; arm again to use its limits")

    def describe_semantics(self, srdf: str) -> None:
        """An SRDF only exempts pairs of links, so one that comes late waits for the next arming."""
        self.loader.update(srdf=srdf)

    def expect_chunks_within(self, seconds: float) -> None:
        """What the policy node measured. A time-out that the profile leaves open follows it."""
        timeout = self._profile.timeouts.chunk_after(seconds if math.isfinite(seconds) else 0)
        if timeout != self._chunk_timeout:
            self._chunk_timeout = timeout
            self._notify(f"timeouts.chunk is now {timeout:g} s, to suit the model's warm-up")

    def arm(self, now: Now) -> None:
        """Raises DreamZeroError with the reason if it cannot."""
        if self.armed:
            return
        if not self.at_rest(now):
            raise DreamZeroError("the arm is still braking; try again in a moment")
        self._load_description()
        if problem := self.watchdog.problem(now):
            raise DreamZeroError(problem)
        limits = self.loader.result().limits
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
            self._profile, self._settings, limits, position, grippers, now, self._notify
        )
        execution.hear(self.watchdog.controller_states(now), now)
        if execution.link.problem:
            raise DreamZeroError(execution.link.problem)
        self.execution = execution
        self._last_tick = now
        self.armed = True
        self._faulted = False
        self._blocked = False

    def stop(self, reason: str) -> None:
        """Brake, hold and disarm. An earlier fault keeps its reason."""
        if self.execution:
            self.execution.brake()
        if not self._faulted:
            self._reason = reason
        self.armed = self._blocked = False

    def fault(self, reason: str) -> None:
        """It also ends an easing back, which needs everything else to be sound."""
        if self.armed:
            self.stop(reason)
            self._faulted = True
        elif self.execution and (self._blocked or self.execution.retreating):
            self.stop(reason)

    def yield_to(self, reason: str) -> None:
        """A fault because someone else commands a controller. Braking would override them."""
        self.fault(reason)
        if self.execution:
            self.execution.link.problem = self.execution.link.problem or reason

    def add_goal_result(self, joint: str, result: GoalResult) -> None:
        for gripper in self._grippers():
            if gripper.gripper.joint == joint:
                gripper.goal_ended(result)

    def at_rest(self, now: Now) -> bool:
        return self.execution is None or (self.execution.at_rest(now) and not self._blocked)

    def add_policy(self, report: PolicyReport, now: Now) -> None:
        self.watchdog.add_policy(report, now)
        if report.episode_id != self._task.episode_id:
            self._sequence = -1
        if self.armed and self.execution and _task(report) != _task(self._task):
            self.execution.brake()
        self._task = report

    def add_chunk(self, chunk: JointChunk, now: Now) -> None:
        """While disarmed, chunks are only a preview."""
        if not self.armed or self.execution is None:
            return
        # These come from ordinary races, such as a new instruction. The others are faults.
        if untimely := self._untimely(chunk, self.execution.pacing.wanted_since):
            self.refused_chunks += 1
            self._notify(f"refused a chunk: {untimely}")
            return
        try:
            self._follow(self.execution, chunk, now)
        except InputError as error:
            self.refused_chunks += 1
            self.fault(f"refused a chunk: {error}")

    def tick(self, now: Now) -> Commands:
        """Call it every 10 ms, and straight after a stop or a chunk."""
        interval = Interval.between(self._last_tick or now, now, self._settings.use_sim_time)
        self._last_tick = now
        self.watchdog.note_time(now)
        if self.armed and interval.elapsed > LATE_TICK:
            self._note_late(now)
        if interval.jumped:
            self.watchdog.forget_stamps()
            self.fault(f"the clock jumped by {interval.step / SECOND:+.2f} s")
        elif interval.step and self.armed:
            self.watchdog.excuse_straying(now.steady + abs(interval.step))
            self._notify(f"the clock was set by {interval.step / SECOND:+.3f} s; have it slewed")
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
        execution.hear(self.watchdog.controller_states(now), now)
        if execution.link.adrift:  # Where on its curve each controller is, only it knows.
            self.watchdog.excuse_straying(now.steady)
        if not self.watchdog.readings.problem(now):  # A stroke goes on after a stop.
            for gripper in execution.grippers:
                gripper.observe(self.watchdog.readings.position(gripper.gripper.joint), now.steady)
        if problem := self.watchdog.problem(now) or execution.link.problem:
            self.fault(problem)
        elif self.armed:
            self._watch(execution, now)
        elif self._blocked and execution.at_rest(now):
            self._blocked = False
            told = execution.timeline.position(execution.clock.at(now.ros))
            execution.ease_back(self.watchdog.readings.measured_near(told), now)
        if self.armed and self._task.instruction:
            execution.ask_if_due(now)
        commands = execution.commands(now)
        if self._plan:
            self._tell_limits(self._plan)
        return commands

    def unsent(self) -> None:
        """The last tick took so long that its trajectories were not sent."""
        if self.execution and self._last_tick:
            self.execution.unsent()
            self._note_late(self._last_tick)

    def was_late_lately(self, now: Now) -> bool:
        return self._late_at is not None and now.steady - self._late_at < _LATENESS_SHOWN

    def report(self, now: Now) -> MotionReport:
        execution = self.execution
        if not self.armed or execution is None:
            state, reason = (
                (MotionState.FAULT, self._fault_reason(now))
                if self._faulted
                else (MotionState.DISARMED, self._reason)
            )
        elif execution.link.paused:
            state, reason = MotionState.HOLDING, "the controller is paused: its speed scaling is 0"
        elif execution.plan and execution.waiting_for:
            state, reason = MotionState.MOVING, f"waiting for {listing(execution.waiting_for)}"
        elif not execution.at_rest(now):
            state, reason = MotionState.MOVING, "moving" if execution.plan else "braking"
        else:
            awaited = "a chunk" if self._task.instruction else "an instruction"
            state, reason = MotionState.HOLDING, f"waiting for {awaited}"
        return MotionReport(
            stamp=now.ros,
            state=state,
            reason=reason,
            episode_id=self._task.episode_id,
            instruction_id=self._task.instruction_id,
            sequence=max(self._sequence, 0),
            row=execution.row(now) if execution else 0.0,
            progress=execution.progress(now) if execution else 0.0,
            wanted_since=execution.pacing.wanted_since if execution else 0,
            continuous=execution.pacing.continuous if execution else False,
            limited_chunks=self.limited_chunks,
            refused_chunks=self.refused_chunks,
        )

    def _grippers(self) -> Sequence[GripperLogic]:
        return self.execution.grippers if self.execution else ()

    def _fault_reason(self, now: Now) -> str:
        """A dying policy node can block us or a driver in DDS, which then trips a fault first."""
        silence = self.watchdog.policy_silence(now, self._stall_ended)
        return self._reason if silence in self._reason else f"{self._reason} (and {silence})"

    def _note_late(self, now: Now) -> None:
        if self.was_late_lately(now):
            self._notify("the motion node's ticks are late; keep a core free for it")
        self.late_ticks += 1
        self._late_at = now.steady

    def _load_description(self) -> None:
        self.loader.begin()
        if (described := self.loader.usable()) is not self._described:
            self._described = described
            self.watchdog.readings.describe(described.description if described else None)

    def _tell_limits(self, plan: Plan) -> None:
        if news := plan.limited - self._told:
            self.limited_chunks += not self._told
            self.withheld_grips += "grip" in news
            self._told |= news
            self._notify(f"a chunk was limited in {listing(sorted(news))}")
        for name in plan.avoided.keys() - self._told:
            self._told.add(name)
            self._notify(f"kept apart: {name}")
        if plan.given_up and plan.given_up not in self._told:
            self._told.add(plan.given_up)
            self._notify(plan.given_up)

    def _untimely(self, chunk: JointChunk, wanted_since: int) -> str:
        if chunk.episode_id != self._task.episode_id:
            return "it is from another episode"
        if chunk.instruction_id != self._task.instruction_id:
            return "it is for another instruction"
        if chunk.sequence <= self._sequence:
            return "it is out of order"
        if not wanted_since:
            return "none was asked for"
        return "it is stale: observed before it was asked for" if chunk.stamp < wanted_since else ""

    def _follow(self, execution: Execution, chunk: JointChunk, now: Now) -> None:
        if not -_FUTURE_SLACK <= now.ros - chunk.stamp <= nanoseconds(self._chunk_timeout):
            raise InputError(
                f"it is stale or early: its age is {(now.ros - chunk.stamp) / SECOND:.1f} s; "
                "give both nodes the same clock, or raise timeouts.chunk"
            )
        if problem := self.watchdog.problem(now):
            raise InputError(problem)
        limits, readings = execution.limits, self.watchdog.readings
        rows, grips = checked_rows(chunk, self._profile, limits, self._settings.simulated)
        first = min(int(execution.first_row(chunk.stamp, now)), len(rows) - 1)
        # The policy node may have seen a continuous joint on another turn than the controller's.
        told = execution.timeline.position(execution.clock.at(now.ros))
        anchor = chunk.anchor[[chunk.joint_names.index(name) for name in limits.names]]
        rows = rows + readings.turns_between(anchor, told)
        check_plausible(rows, first, readings.measured_near(told), limits)
        execution.follow(rows, grips, chunk.stamp, now)
        self._sequence = chunk.sequence
        self._plan = execution.plan
        self._told = set()

    def _watch(self, execution: Execution, now: Now) -> None:
        waited, patience = now.steady - execution.wanted_steady, self._chunk_timeout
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
        elif execution.pacing.wanted_since and waited > nanoseconds(patience):
            self.fault(
                f"no chunk came for {patience:g} s; see the policy node, or raise timeouts.chunk"
            )


def _task(report: PolicyReport) -> tuple[int, int]:
    return report.episode_id, report.instruction_id
