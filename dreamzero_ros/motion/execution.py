"""The arm's motion from one arming until the rest after its stop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from dreamzero_ros.motion.controller.forward import StreamGuard
from dreamzero_ros.motion.controller.link import TrajectoryLink
from dreamzero_ros.motion.controller.state import ControllerState, CurveClock
from dreamzero_ros.motion.gripper import GripperLogic
from dreamzero_ros.motion.grips import Grip
from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.motion.pacing import Pacing
from dreamzero_ros.motion.ticks import Interval, Now
from dreamzero_ros.motion.trajectory.path import JointPath
from dreamzero_ros.motion.trajectory.plan import Plan, plan_chunk
from dreamzero_ros.motion.trajectory.retreat import SetpointHistory
from dreamzero_ros.motion.trajectory.timeline import STEP_NS, Planner, Points, Step, Timeline
from dreamzero_ros.motion.watchdog import Watchdog
from dreamzero_ros.robot.profile import Gripper, Profile
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.reports import JointChunk, Receipt
from dreamzero_ros.schema.time import nanoseconds

_LAGS_TO_CATCH_UP = 4
"""After so many times its lag, a soft arm has come within 2 % of a setpoint at rest."""
_LONGEST_TICK = STEP_NS
"""After a longer tick, the curve of a forward controller waits for the time that was lost."""


@dataclass(frozen=True)
class Commands:
    """What to send to the controllers and the grippers in this tick."""

    trajectories: Mapping[str, Points] = field(default_factory=dict)
    """The points for each trajectory controller, by its name."""
    deadline: int | None = None
    """After this ROS time the trajectories would make a jump. Then drop them, and call `unsent`."""
    positions: np.ndarray | None = None
    """The setpoints for forward controllers, in the order of `Limits.names`."""
    grips: list[tuple[Gripper, float]] = field(default_factory=list)
    """Each gripper that gets a command, and the position for its joint."""
    fingers: Mapping[str, float] = field(default_factory=dict)
    """The position of each gripper that shares an arm's controller, for every message to that."""


class _Headway(NamedTuple):
    """How far a chunk had got when it last advanced, and the curve's time then."""

    time: int
    progress: float
    position: np.ndarray


class Execution:
    """Runs each accepted chunk's plan, keeps the grippers in step, and asks for the next chunk."""

    def __init__(
        self,
        profile: Profile,
        options: ExecutionOptions,
        limits: Limits,
        position: np.ndarray,
        grippers: list[GripperLogic],
        now: Now,
        notify: Callable[[str], None],
    ) -> None:
        self.limits = limits
        self.grippers = grippers
        self.fingers: dict[str, float] = {}
        """What each gripper in an arm's controller was last told."""
        self._is_gripping = False
        """Whether one of those may not have got its command, so that even a still arm gets one."""
        self.speed_scale = options.speed_scale
        self._profile = profile
        self._settling = 0 if profile.controller == "stiff" else nanoseconds(profile.lag)
        """Nanoseconds that a soft arm needs to come to rest after its setpoint has."""
        streamed = profile.driven_arms[0].output == "positions"
        self._stream_guard = StreamGuard(profile, position) if streamed else None
        """It exists where positions are streamed to forward controllers."""
        self._streamed_until = now.ros
        """The curve's time of the last position that was streamed."""
        self.clock = CurveClock(now.ros, now.ros)
        resting = Timeline.resting(limits, position, now.ros)
        self.link = TrajectoryLink(profile, resting, self.clock, notify)
        self.pacing = Pacing(options.mode == "continuous", notify)
        self._setpoints = SetpointHistory(limits, np.array(profile.tracking_limits))
        self.plan: Plan | None = None
        """The plan of the chunk that is being run, or of the way home."""
        self._retreat: Plan | None = None
        """The plan that eases a blocked arm back."""
        self.steering: Planner | None = None
        """An operator's plan. It has no end, so the link stays proven while the arm rests."""
        self._steered = False
        """Whether that has changed since the last trajectory."""
        self.waiting_for: list[str] = []
        """The joint names of the grippers that hold the plan up."""
        self._ask_at: float | None = None
        """The row at which to ask for the next chunk. With None, it is asked for at rest."""
        self._replan = False
        """Whether the next trajectory must drop the steps that were planned and are not frozen."""
        self._renewed_at = 0
        self._resume_at = 0
        """The steady time before which no plan is taken up."""
        self.wanted_steady = 0
        """The steady time at which the last chunk was asked for."""
        self._task: tuple[int, int] | None = None
        """The ids of the last chunk's episode and instruction."""
        self._origin = 0.0
        """The progress at row 0 of the last chunk."""
        self._progress = 0.0
        self._headway = _Headway(now.ros, 0.0, position)

    @property
    def timeline(self) -> Timeline:
        return self.link.timeline

    @property
    def retreating(self) -> bool:
        return self._retreat is not None

    def setpoint(self, now: Now) -> np.ndarray:
        """Where the newest timeline has the driven joints now."""
        return self.timeline.position(self.clock.at(now.ros))

    def splice(self, now: Now) -> Step:
        """The step at which a new plan would begin."""
        return self.timeline.last_frozen(self.link.curve_time(now.ros))

    def progress(self, now: Now) -> float:
        """The rows that the arm has certainly moved through since arming."""
        if not self._retreat:
            time = self.clock.at(now.ros)
            reached = min(timeline.reached(time).progress for timeline in self.link.possible)
            self._progress = max(self._progress, reached)
        return self._progress

    def row(self, now: Now) -> float:
        """The fractional row of the last chunk that the arm has certainly reached."""
        return max(0.0, self.progress(now) - self._origin)

    def at_rest(self, now: Now) -> bool:
        return not (self.plan or self._retreat) and self.link.at_rest(now.ros)

    def has_stopped(self, now: Now) -> bool:
        """Whether it is at rest, and no message that is late or paused can move it any more."""
        if not self.at_rest(now):
            return False
        return (
            self._stream_guard.has_drained(now)
            if self._stream_guard
            else self.link.has_stopped(now.ros)
        )

    def has_settled(self, now: Now) -> bool:
        """Whether the setpoint rests, and a soft arm has had the time to reach it."""
        return self.at_rest(now) and self.link.at_rest(now.ros - self._settling)

    def without_headway_for(self, now: Now) -> int:
        """Nanoseconds for which a chunk has moved neither row nor arm. Call it on every tick."""
        time = self.clock.at(now.ros)
        last = self._headway
        progress = self.progress(now)
        if self.plan is None or self.waiting_for or progress > last.progress:
            self._headway = _Headway(time, progress, last.position)
            return 0
        position = self.timeline.position(time)
        if (abs(position - last.position) > self.limits.tolerance).any():
            self._headway = _Headway(time, progress, position)
        return time - self._headway.time

    def first_row(self, stamp: int, now: Now) -> float:
        """The row at which a chunk that was observed at `stamp` is taken up.

        The arm moves through the rows before it between the observation and the splice.
        """
        return max(0.0, self.splice(now).progress - self.pacing.progress_at(stamp))

    def follow(self, chunk: JointChunk, rows: np.ndarray, targets: np.ndarray, now: Now) -> Receipt:
        """Splice in a chunk, in place of the one that is running.

        `rows` is rows × driven joints, and `targets` is rows × driven grippers.
        """
        first = self.first_row(chunk.stamp, now)
        start = self.splice(now)
        task = (chunk.episode_id, chunk.instruction_id)
        latency = self.pacing.note_answer(now.ros, self.clock.rate, opens_task=task != self._task)
        self._task = task
        self.brake()
        self.plan = plan_chunk(
            self._profile,
            self.limits,
            self.grippers,
            rows,
            targets,
            start,
            first,
            self.speed_scale,
            now.steady,
        )
        self._origin = self.plan.origin
        path = self.plan.path
        self._ask_at = self.pacing.row_to_ask_at(path, self.timeline.delay)
        next_request = self._origin + (path.last_row if self._ask_at is None else self._ask_at)
        return Receipt(now.ros, chunk.episode_id, chunk.sequence, latency, next_request)

    def go_along(self, path: JointPath, grips: Sequence[Grip], now: Now) -> Plan:
        """Follow a path that is no chunk's. Call it only when the setpoint is at rest."""
        self.brake()
        self._origin = self.splice(now).progress
        self.plan = Plan(self.limits, path, grips, self._origin)
        return self.plan

    def steer(self, planner: Planner) -> None:
        """Follow an operator's plan, which is new or has changed."""
        self.steering = planner
        self._steered = True

    def brake(self) -> None:
        """Drop the plan with the grips that are still to come, so that a stop moves no gripper."""
        self.plan = None
        self._retreat = None
        self.steering = None
        self._steered = False
        self._ask_at = None
        self._replan = True
        self._is_gripping = False
        self.pacing.withdraw()
        for gripper in self.grippers:
            gripper.forget_deferred()

    def ease_back(self, measured: np.ndarray, now: Now) -> None:
        """Lead the setpoint back to an arm that is blocked at `measured`, if that is safe.

        Call it only when the setpoint is at rest. Without a safe way, the setpoint holds.
        """
        if path := self._setpoints.way_back(measured, now.steady):
            origin = self.timeline.reached(self.clock.at(now.ros)).progress
            self._retreat = Plan(self.limits, path, [], origin)
            self._replan = True

    def keep_time(self, interval: Interval, now: Now, stalled: bool) -> None:
        """Keep the curve from leaping when the ROS clock does, or when this node was held up."""
        self.clock.skip(interval.step)
        if not self._stream_guard:
            # Whether the controller's clock stepped too is unknown. What it has ends at rest.
            if interval.step:
                self.link.lose_sync()
        elif interval.elapsed > _LONGEST_TICK:
            # A forward controller stands still while we do, so its curve must wait for it.
            counted = 0 if stalled else _LONGEST_TICK // 2
            self.clock.skip(max(interval.passed - counted, 0))
            if stalled:
                self.link.stand_still(self.clock.at(now.ros))

    def update_controllers(self, states: Mapping[str, ControllerState], now: Now) -> None:
        """Take the controllers' states. Brake for a pause, and plan anew after lost messages."""
        self.link.update(states, now.ros)
        if self.link.paused:
            self.brake()
        if self.link.recover(now.ros):
            self._restart(now)

    def watch_stream(self, watchdog: Watchdog, now: Now) -> None:
        """Stop streaming where an arm is not seen to follow, so that no command makes it leap."""
        guard = self._stream_guard
        if guard is None:
            return
        guard.listen(watchdog)
        if self.link.at_rest(now.ros) and not guard.holding:
            return
        was_held = guard.holding
        self.link.fail(guard.check(self.setpoint(now), watchdog, now))
        if guard.holding:
            watchdog.suspend_tracking_check(now.steady)
        if guard.holding and not was_held:
            self.link.stand_still(self._streamed_until)
            self._restart(now)

    def ask_if_due(self, now: Now) -> None:
        """Ask for the next chunk once the arm has settled, or has reached the row to ask at."""
        early = self._ask_at is not None and self.row(now) >= self._ask_at
        ready = not (self.waiting_for or self.link.paused)
        if not self.pacing.wanted_since and ready and (early or self.has_settled(now)):
            self.pacing.want(now.ros)
            self.wanted_steady = now.steady
        self.pacing.note_progress(now.ros, self.progress(now))

    def commands(self, now: Now) -> Commands:
        """Advance the plan and the grippers, and return what to send in this tick."""
        return replace(self._commands(now), fingers=dict(self.fingers))

    def unsent(self) -> None:
        """Note that the last trajectories were not sent, so the controllers follow those before."""
        self.link.unsent()
        self._replan = True

    def _commands(self, now: Now) -> Commands:
        link = self.link
        if link.paused:
            return Commands(link.holds())
        # A controller that may just have slowed has not come as far as our clock says.
        grips = [] if link.in_doubt else self._grips(now)
        is_resuming = now.steady < self._resume_at
        waiting = bool(self.plan and (self.waiting_for or is_resuming))
        plan = self._retreat or (None if waiting else self.plan)
        planner = plan or (None if is_resuming else self.steering)
        may_send = link.may_send(now.ros) and not link.in_doubt
        if link.at_rest(now.ros):
            if self._stream_guard and self._stream_guard.holding:
                return Commands(grips=grips)
            if planner is None:
                return self._holding_still(grips, may_send, now)
            if may_send and not link.is_proven(now.ros):
                self._replan = True
                return Commands(link.probe(now.ros), grips=grips)
        trajectories = {}
        deadline = link.deadline(now.ros)
        time = link.curve_time(now.ros)
        is_early = self._steered and link.may_renew_early(now.ros)
        if may_send and (self._replan or is_early or time - self._renewed_at >= link.renewal):
            renewed = self.timeline.renewed(time, planner, self._replan or self._steered)
            trajectories = self.link.send(renewed, now.ros)
        if trajectories:
            self._replan = False
            self._steered = False
            self._renewed_at = time
            if not waiting and self.link.at_rest(now.ros):
                self.plan = None
                self._retreat = None
        if plan and not self._replan and (last := self.timeline.last_planned(time)):
            plan.prepare(last)
        position = self.setpoint(now)
        self._setpoints.add(position, now.steady)
        if self._stream_guard:
            self._stream_guard.add(position, now)
            self._streamed_until = self.clock.at(now.ros)
            return Commands(positions=position, grips=grips)
        return Commands(trajectories, deadline if trajectories else None, grips=grips)

    def _holding_still(
        self, grips: list[tuple[Gripper, float]], may_send: bool, now: Now
    ) -> Commands:
        """An arm at rest is sent nothing, unless a gripper's command must go with it."""
        if not self._is_gripping:
            return Commands(grips=grips)
        if self._stream_guard:
            self._stream_guard.add(position := self.setpoint(now), now)
            return Commands(positions=position, grips=grips)
        return Commands(self.link.repeat(now.ros) if may_send else {}, grips=grips)

    def _restart(self, now: Now) -> None:
        """Take the plan up again from where the controllers have come to rest."""
        self._replan = True
        self._retreat = None
        self.steering = None
        self._setpoints.clear()
        if soft_arm := self.limits.soft_arm:  # The new timeline does not know how far it trails.
            self._resume_at = now.steady + nanoseconds(_LAGS_TO_CATCH_UP * soft_arm.lag)

    def _grips(self, now: Now) -> list[tuple[Gripper, float]]:
        """Carry out the grips that the arm has reached."""
        logic = {gripper.gripper.joint: gripper for gripper in self.grippers}
        due = self.plan.take_grips(self.row(now)) if self.plan else []
        for grip in due:
            self._replan |= grip.halts
            for gripper, closure, _ in grip.commands:
                logic[gripper.joint].request(closure, grip.halts)
        commands = [(gripper.gripper, gripper.command(now.steady)) for gripper in self.grippers]
        waiting_for = [name for name, gripper in logic.items() if gripper.holds_arm(now.steady)]
        self._replan |= waiting_for != self.waiting_for
        self.waiting_for = waiting_for
        grips = [(gripper, position) for gripper, position in commands if position is not None]
        shared = {each.joint: position for each, position in grips if each.joint in self.fingers}
        self.fingers |= shared
        is_unheard = any(logic[joint].has_yet_to_move for joint in self.fingers)
        self._is_gripping = bool(shared) or (self._is_gripping and is_unheard)
        return grips
