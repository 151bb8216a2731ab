"""Everything that must be true for the arm to move. Silence is measured in steady time."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dreamzero_ros.motion.controller import ControllerState, CurveClock
from dreamzero_ros.motion.readings import Readings
from dreamzero_ros.motion.ticks import Now
from dreamzero_ros.motion.timeline import Timeline
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema.reports import PolicyReport
from dreamzero_ros.schema.time import PAUSED_SIMULATOR, SECOND, nanoseconds

_STRAYING_FOR = {"soft": nanoseconds(0.3), "stiff": nanoseconds(0.05)}
"""For how long the tracking error may exceed its limit."""

SECOND_POLICY_NODE = "two policy nodes are speaking; stop one, or give each robot a namespace"


class Watchdog:
    def __init__(self, profile: Profile, notify: Callable[[str], None]) -> None:
        self._profile = profile
        self.readings = Readings(profile, notify)
        self.tracking_limits = np.array(profile.tracking_limits)
        self._straying_since: int | None = None
        self.policy: PolicyReport | None = None
        self._policy_heard = 0
        self._episodes: deque[int] = deque(maxlen=8)
        self._returns: deque[int] = deque(maxlen=2)
        """When the heartbeat last went back to an earlier episode."""
        self._joints_of = {str(arm.controller_name): arm.joints for arm in profile.driven_arms}
        self._controllers: dict[str, tuple[ControllerState, int]] = {}
        """Each one's newest state, and when it came."""
        self._controller_timeout = max(nanoseconds(profile.timeouts.joint_states), SECOND // 2)
        self._pause_shows_after = nanoseconds(profile.timeouts.joint_states / 2)
        self._clock_moved = Now(0, 0)
        """When ROS time was last seen to change."""

    def note_time(self, now: Now) -> None:
        """Call it on every tick."""
        if now.ros != self._clock_moved.ros:
            self._clock_moved = now

    def add_joints(self, topic: str, message: Any, now: Now) -> None:
        self.readings.add(topic, message, now)

    def add_policy(self, report: PolicyReport, now: Now) -> None:
        self.policy = report
        self._policy_heard = now.steady
        episode = report.episode_id
        if self._episodes and episode == self._episodes[-1]:
            return
        # One node never returns to an episode, but for 0 whenever it is inactive.
        if episode and episode in self._episodes:
            self._returns.append(now.steady)
        self._episodes.append(episode)

    def add_controller(self, name: str, state: ControllerState, now: Now) -> None:
        """A state without a usable reference for each joint counts as silence."""
        references = (state.reference.get(joint, math.nan) for joint in self._joints_of[name])
        if all(map(math.isfinite, references)) and math.isfinite(state.factor):
            self._controllers[name] = state, now.steady

    def controller_states(self, now: Now) -> dict[str, ControllerState]:
        """Of those that are alive."""
        return {
            name: state
            for name, (state, heard) in self._controllers.items()
            if now.steady - heard <= self._controller_timeout
        }

    def forget_stamps(self) -> None:
        self._controllers.clear()
        self.readings.forget_stamps()

    def problem(self, now: Now) -> str:
        """The first reason why the arm must not move."""
        problem = self._first_problem(now)
        # In a paused simulator every driver seems to have failed.
        return PAUSED_SIMULATOR if problem and self.clock_stands_still(now) else problem

    def clock_stands_still(self, now: Now) -> bool:
        """Only simulated time can."""
        still_for = now.steady - self._clock_moved.steady
        return now.ros == self._clock_moved.ros and still_for > self._pause_shows_after

    def _first_problem(self, now: Now) -> str:
        if problem := self.readings.problem(now):
            return problem
        if silent := self._controllers.keys() - self.controller_states(now).keys():
            return f"{min(silent)} has stopped reporting its state; is it still active?"
        if self.policy is None:
            return "the policy node has not been heard; start it, and wait until it is active"
        if silence := self.policy_silence(now):
            return silence
        if len(self._returns) == 2 and now.steady - self._returns[0] < SECOND:
            return SECOND_POLICY_NODE
        return self.policy.problem and f"the policy node reports: {self.policy.problem}"

    def policy_silence(self, now: Now, listening_since: int = 0) -> str:
        silent_for = now.steady - max(self._policy_heard, listening_since)
        if silent_for > nanoseconds(self._profile.timeouts.policy):
            return "the policy node is dead or silent; restart it"
        return ""

    def excuse_straying(self, until: int) -> None:
        """Up to that steady time, stamps do not say where on the curve the arm should be."""
        self._straying_since = max(self._straying_since or 0, until)

    def tracking_problem(self, possible: Sequence[Timeline], clock: CurveClock, now: Now) -> str:
        """A lasting distance between the arm and all that it may be following, as when blocked."""
        times = [clock.at(stamp) for stamp in self.readings.stamps()]
        limits = self.tracking_limits
        errors = np.full(len(limits), np.inf)
        for timeline in possible:
            told = _positions_at(timeline, times)
            errors = np.minimum(errors, abs(self.readings.measured_near(told) - told))
            if (errors <= limits).all():
                self._straying_since = None
                return ""
        self._straying_since = self._straying_since or now.steady
        if now.steady - self._straying_since < _STRAYING_FOR[self._profile.controller or "stiff"]:
            return ""
        self._straying_since = None
        worst = (errors / limits).argmax()
        return (
            f"tracking error: {possible[0].limits.names[worst]} is {errors[worst]:.3f} from its "
            f"command, beyond {limits[worst]:g}; is the arm blocked, or its controller soft?"
        )


def _positions_at(timeline: Timeline, times: list[int]) -> np.ndarray:
    """Of each joint at its own time."""
    positions = {time: timeline.position(time) for time in set(times)}
    return np.array([positions[time][index] for index, time in enumerate(times)])
