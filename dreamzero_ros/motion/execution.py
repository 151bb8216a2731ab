"""The arm's motion from one arming until the rest after its stop."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from dreamzero_ros.motion.gripper import GripperLogic
from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.motion.pacing import Pacing
from dreamzero_ros.motion.plan import Plan, ease_to
from dreamzero_ros.motion.timeline import STEP_NS, Planner, Points, Timeline
from dreamzero_ros.motion.watchdog import Now
from dreamzero_ros.robot.profile import Gripper, Profile
from dreamzero_ros.schema.errors import DreamZeroError, listing
from dreamzero_ros.schema.time import SECOND, nanoseconds

MODES = ("stop_and_go", "continuous")
MIN_SPEED_SCALE = 0.05

_RENEWAL = 2 * STEP_NS
_LONGEST_TICK = STEP_NS


@dataclass(frozen=True)
class Settings:
    mode: str = "stop_and_go"
    speed_scale: float = 1.0
    simulated: bool = False
    use_sim_time: bool = False

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise DreamZeroError(f"mode is {self.mode!r}; choose one of {listing(MODES)}")
        if not MIN_SPEED_SCALE <= self.speed_scale <= 1:
            raise DreamZeroError(f"speed_scale is {self.speed_scale}; give {MIN_SPEED_SCALE} to 1")


@dataclass(frozen=True)
class Commands:
    """What to send now. Joints are in the order of `Limits.names`."""

    points: Points | None = None
    """For trajectory controllers."""
    deadline: int = 0
    """After this the points would make a jump. Do not send them, and call `unsent`."""
    positions: np.ndarray | None = None
    """For forward controllers."""
    grips: list[tuple[Gripper, float]] = field(default_factory=list)


class Execution:
    def __init__(
        self,
        profile: Profile,
        settings: Settings,
        limits: Limits,
        position: np.ndarray,
        now: Now,
        notify: Callable[[str], None],
    ) -> None:
        # An arm that rests against a limit may stay there.
        lower, upper = np.minimum(limits.lower, position), np.maximum(limits.upper, position)
        self.limits, self._settings = replace(limits, lower=lower, upper=upper), settings
        self._period, stiff = 1 / profile.control_rate, profile.controller == "stiff"
        self._filter_lag = profile.lag if stiff else 0.0
        self._settling = 0 if stiff else nanoseconds(profile.lag)
        self.timeline = self._before = Timeline.resting(self.limits, position, now.ros)
        self.pacing = Pacing(settings.mode == "continuous", notify)
        self.plan: Plan | None = None
        self._streamed = profile.driven_arms[0].output == "positions"
        self.trajectories_muted = False
        self._grippers = [GripperLogic(gripper) for gripper in profile.driven_grippers]
        self._planner: Planner | None = None
        self._ask_at: float | None = None
        self._replan, self._renewed_at, self._origin = False, 0, 0.0
        self.wanted_steady = 0

    def progress(self, now: Now) -> float:
        return self.timeline.reached(now.ros).progress

    def row(self, now: Now) -> float:
        return max(0.0, self.progress(now) - self._origin)

    def at_rest(self, now: Now) -> bool:
        return self._planner is None and self.timeline.at_rest(now.ros)

    def first_row(self, stamp: int, now: Now) -> float:
        """The rows that the arm moves through between an observation and the splice."""
        return self.timeline.last_frozen(now.ros).progress - self.pacing.progress_at(stamp)

    def follow(self, rows: np.ndarray, grips: np.ndarray, stamp: int, now: Now) -> None:
        self._origin = self.pacing.progress_at(stamp)
        self.pacing.latencies.append((now.ros - self.pacing.wanted_since) / SECOND)
        plan = Plan(
            self.limits,
            rows,
            grips,
            origin=self._origin,
            start=self.timeline.last_frozen(now.ros),
            period=self._period,
            lag=self._filter_lag,
            speed_scale=self._settings.speed_scale,
        )
        self._switch(plan)
        self.plan, self._ask_at = plan, self.pacing.row_to_ask_at(plan, self.timeline.delay)

    def brake(self) -> None:
        self._switch(None)

    def ease_back(self, measured: np.ndarray) -> None:
        self._switch(partial(ease_to, self.limits, measured))

    def ask_if_due(self, now: Now) -> None:
        early = self._ask_at is not None and self.row(now) >= self._ask_at
        settled = self._planner is None and self.timeline.at_rest(now.ros - self._settling)
        if not self.pacing.wanted_since and (early or settled):
            self.pacing.want(now.ros)
            self.wanted_steady = now.steady
        self.pacing.note(now.ros, self.progress(now))

    def commands(self, now: Now) -> Commands:
        if self.at_rest(now):
            return Commands()
        points, deadline = None, self.timeline.frozen_until(now.ros)
        if self._replan or now.ros - self._renewed_at >= _RENEWAL:
            self._before = self.timeline
            self.timeline = self.timeline.renewed(now.ros, self._planner, self._replan)
            self._replan, self._renewed_at = False, now.ros
            points = (
                None if self.trajectories_muted or self._streamed else self.timeline.points(now.ros)
            )
        commands = Commands(points, deadline, self.timeline.position(now.ros), self._grips(now))
        if self.timeline.at_rest(now.ros):
            self.plan = self._planner = None
        return commands

    def bridge_stall(self, now: Now, stall: int, for_good: bool) -> None:
        """A forward controller stands still while we do, so its curve must wait for it."""
        if not self._streamed or stall <= _LONGEST_TICK or self.timeline.at_rest(now.ros - stall):
            return
        if for_good:
            self.timeline = Timeline.resting(
                self.limits, self.timeline.position(now.ros - stall), now.ros
            )
        else:
            self.timeline = self.timeline.shifted(stall - _LONGEST_TICK // 2)

    def unsent(self) -> None:
        """The last points were not sent, so the controller still follows those before."""
        self.timeline, self._replan = self._before, True

    def _switch(self, planner: Planner | None) -> None:
        self._planner, self._replan = planner, True
        self.plan = self._ask_at = None
        self.pacing.wanted_since = 0

    def _grips(self, now: Now) -> list[tuple[Gripper, float]]:
        """None without a plan, so that a stop never moves a gripper."""
        targets = self.timeline.reached(now.ros).grip
        if self.plan is None or targets is None:
            return []
        pairs = zip(self._grippers, targets.tolist(), strict=True)
        commands = [(logic.gripper, logic.command(target, now.steady)) for logic, target in pairs]
        return [(gripper, position) for gripper, position in commands if position is not None]
