"""The arm's motion from one arming until the rest after its stop."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dreamzero_ros.motion.controller import ControllerState, CurveClock
from dreamzero_ros.motion.gripper import GripperLogic
from dreamzero_ros.motion.grips import find_grips
from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.motion.link import TrajectoryLink
from dreamzero_ros.motion.pacing import Pacing
from dreamzero_ros.motion.path import JointPath
from dreamzero_ros.motion.plan import Plan
from dreamzero_ros.motion.retreat import Trail
from dreamzero_ros.motion.ticks import Interval, Now
from dreamzero_ros.motion.timeline import STEP_NS, Points, Timeline
from dreamzero_ros.robot.profile import Gripper, Profile
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.time import SECOND, nanoseconds

_RENEWAL = 2 * STEP_NS
_LONGEST_TICK = STEP_NS


@dataclass(frozen=True)
class Commands:
    """What to send now."""

    trajectories: Mapping[str, Points] = field(default_factory=dict)
    """For trajectory controllers, by name."""
    deadline: int | None = None
    """After this the trajectories would make a jump. Do not send them, and call `unsent`."""
    positions: np.ndarray | None = None
    """For forward controllers, in the order of `Limits.names`."""
    grips: list[tuple[Gripper, float]] = field(default_factory=list)


class _Headway(NamedTuple):
    """Where a chunk had got to, at a time on the curve."""

    time: int
    progress: float
    position: np.ndarray


class Execution:
    def __init__(
        self,
        profile: Profile,
        settings: ExecutionOptions,
        limits: Limits,
        position: np.ndarray,
        grippers: list[GripperLogic],
        now: Now,
        notify: Callable[[str], None],
    ) -> None:
        self.limits = limits
        self.grippers = grippers
        self._settings = settings
        self._period = 1 / profile.control_rate
        stiff = profile.controller == "stiff"
        self._filter_lag = profile.lag if stiff else 0.0
        self._settling = 0 if stiff else nanoseconds(profile.lag)
        self._streamed = profile.driven_arms[0].output == "positions"
        self.clock = CurveClock(now.ros, now.ros)
        resting = Timeline.resting(limits, position, now.ros)
        self.link = TrajectoryLink(profile, resting, self.clock, notify)
        self.pacing = Pacing(settings.mode == "continuous", notify)
        self._trail = Trail(limits, np.array(profile.tracking_limits))
        self.plan: Plan | None = None
        """Of the chunk that is being run."""
        self._retreat: Plan | None = None
        self.waiting_for: list[str] = []
        """The grippers that hold the plan up."""
        self._ask_at: float | None = None
        self._replan = False
        self._renewed_at = self.wanted_steady = 0
        self._origin = self._progress = 0.0
        self._headway = _Headway(now.ros, 0.0, position)

    @property
    def timeline(self) -> Timeline:
        return self.link.timeline

    @property
    def retreating(self) -> bool:
        return self._retreat is not None

    def progress(self, now: Now) -> float:
        """Rows that the arm has surely moved through since arming."""
        if not self._retreat:
            time = self.clock.at(now.ros)
            reached = min(timeline.reached(time).progress for timeline in self.link.possible)
            self._progress = max(self._progress, reached)
        return self._progress

    def row(self, now: Now) -> float:
        return max(0.0, self.progress(now) - self._origin)

    def at_rest(self, now: Now) -> bool:
        return not (self.plan or self._retreat) and self._stands_still(now.ros)

    def without_headway_for(self, now: Now) -> int:
        """For how long a chunk has moved neither the row nor the arm. Call it on every tick."""
        time, last = self.clock.at(now.ros), self._headway
        progress = self.progress(now)
        if self.plan is None or self.waiting_for or progress > last.progress:
            self._headway = _Headway(time, progress, last.position)
            return 0
        position = self.timeline.position(time)
        if (abs(position - last.position) > self.limits.tolerance).any():
            self._headway = _Headway(time, progress, position)
        return time - self._headway.time

    def first_row(self, stamp: int, now: Now) -> float:
        """The rows that the arm moves through between an observation and the splice."""
        splice = self.timeline.last_frozen(self.link.curve_time(now.ros))
        return max(0.0, splice.progress - self.pacing.progress_at(stamp))

    def follow(self, rows: np.ndarray, targets: np.ndarray, stamp: int, now: Now) -> None:
        """`rows` are for the arms and `targets` for the grippers, observed at `stamp`."""
        first = self.first_row(stamp, now)
        start = self.timeline.last_frozen(self.link.curve_time(now.ros))
        self._origin = start.progress - first
        self.pacing.latencies.append(
            self.clock.rate * (now.ros - self.pacing.wanted_since) / SECOND
        )
        self.brake()
        speed_scale = self._settings.speed_scale
        grips = find_grips(self.grippers, targets, first, speed_scale / self._period, now.steady)
        path = JointPath(
            self.limits,
            rows,
            first=first,
            start=start.position,
            period=self._period,
            lag=self._filter_lag,
            speed_scale=speed_scale,
            halts=[grip.row for grip in grips if grip.halts],
        )
        self.plan = Plan(self.limits, path, grips, self._origin)
        self._ask_at = self.pacing.row_to_ask_at(path, self.timeline.delay)

    def brake(self) -> None:
        """It also drops the grips that are still to come, so that a stop never moves a gripper."""
        self.plan = self._retreat = self._ask_at = None
        self._replan = True
        self.pacing.wanted_since = 0
        for gripper in self.grippers:
            gripper.forget_deferred()

    def ease_back(self, measured: np.ndarray, now: Now) -> None:
        """For an arm at rest that is blocked at `measured`. It holds if there is no safe way."""
        if path := self._trail.way_back(measured, now.steady):
            origin = self.timeline.reached(self.clock.at(now.ros)).progress
            self._retreat = Plan(self.limits, path, [], origin)
            self._replan = True

    def keep_time(self, interval: Interval, now: Now, stalled: bool) -> None:
        """Keep the curve from leaping when the ROS clock does, or when this node was held up."""
        self.clock.skip(interval.step)
        if not self._streamed:
            # Whether the controller's clock stepped too is unknown. What it has ends at rest.
            self.link.adrift |= bool(interval.step)
        elif interval.elapsed > _LONGEST_TICK:
            # A forward controller stands still while we do, so its curve must wait for it.
            self.clock.skip(max(interval.passed - (0 if stalled else _LONGEST_TICK // 2), 0))
            if stalled:
                self.link.stand_still(now.ros)

    def hear(self, states: Mapping[str, ControllerState], now: Now) -> None:
        self.link.hear(states, now.ros)
        if self.link.paused:
            self.brake()
        if self.link.recover(now.ros):
            self._replan = True
            self._retreat = None
            self._trail.clear()

    def ask_if_due(self, now: Now) -> None:
        early = self._ask_at is not None and self.row(now) >= self._ask_at
        settled = self.at_rest(now) and self._stands_still(now.ros - self._settling)
        ready = not (self.waiting_for or self.link.paused)
        if not self.pacing.wanted_since and ready and (early or settled):
            self.pacing.want(now.ros)
            self.wanted_steady = now.steady
        self.pacing.note(now.ros, self.progress(now))

    def commands(self, now: Now) -> Commands:
        grips = self._grips(now)
        if self.link.paused:
            return Commands(self.link.holds())
        waiting = bool(self.plan and self.waiting_for)
        planner = self._retreat or (None if waiting else self.plan)
        if planner is None and self._stands_still(now.ros):
            return Commands(grips=grips)
        trajectories, deadline = {}, self.link.deadline(now.ros)
        time = self.link.curve_time(now.ros)
        if self.link.may_send(now.ros) and (self._replan or time - self._renewed_at >= _RENEWAL):
            trajectories = self.link.send(
                self.timeline.renewed(time, planner, self._replan), now.ros
            )
        if trajectories:
            self._replan = False
            self._renewed_at = time
            if not waiting and self._stands_still(now.ros):
                self.plan = self._retreat = None
        elif planner and not self._replan and (last := self.timeline.last_planned(time)):
            planner.prepare(last)
        position = self.timeline.position(self.clock.at(now.ros))
        self._trail.add(position, now.steady)
        if self._streamed:
            return Commands(positions=position, grips=grips)
        return Commands(trajectories, deadline if trajectories else None, grips=grips)

    def unsent(self) -> None:
        """The last trajectories were not sent, so the controllers still follow those before."""
        self.link.unsent()
        self._replan = True

    def _stands_still(self, ros: int) -> bool:
        time = self.clock.at(ros)
        return all(timeline.at_rest(time) for timeline in self.link.possible)

    def _grips(self, now: Now) -> list[tuple[Gripper, float]]:
        """Carry out the grips that the arm has reached."""
        logic = {gripper.gripper.joint: gripper for gripper in self.grippers}
        for grip in self.plan.take_grips(self.row(now)) if self.plan else ():
            self._replan |= grip.halts
            for gripper, closure, _ in grip.commands:
                logic[gripper.joint].tell(closure, grip.halts)
        commands = [(gripper.gripper, gripper.command(now.steady)) for gripper in self.grippers]
        waiting_for = [name for name, gripper in logic.items() if gripper.holds_arm(now.steady)]
        self._replan |= waiting_for != self.waiting_for
        self.waiting_for = waiting_for
        return [(gripper, position) for gripper, position in commands if position is not None]
