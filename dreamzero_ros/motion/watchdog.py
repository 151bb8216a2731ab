"""Everything that must be true for the arm to move. Silence is measured in steady time."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dreamzero_ros.motion.controller.scaling import ScalingEstimator
from dreamzero_ros.motion.controller.state import ControllerState, CurveClock
from dreamzero_ros.motion.readings import Readings
from dreamzero_ros.motion.ticks import Now
from dreamzero_ros.motion.trajectory.timeline import Timeline
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema.events import Reason
from dreamzero_ros.schema.reports import PolicyReport
from dreamzero_ros.schema.time import PAUSED_SIMULATOR, SECOND, nanoseconds

_TRACKING_GRACE = {"soft": nanoseconds(0.3), "stiff": nanoseconds(0.05)}
"""For how long the tracking error may exceed its limit, for each kind of controller."""
_FIRST_CYCLE = SECOND // 10


class Watchdog:
    """Watches the joint states, the controllers, the policy node and the tracking error."""

    def __init__(self, profile: Profile, notify: Callable[[str], None]) -> None:
        self._profile = profile
        self.readings = Readings(profile, notify)
        self.tracking_limits = np.array(profile.tracking_limits)
        self._off_track_since: int | None = None
        self.policy: PolicyReport | None = None
        self._policy_heard = 0
        self._episodes: deque[int] = deque(maxlen=8)
        self._returns: deque[int] = deque(maxlen=2)
        """When the heartbeat last went back to an earlier episode."""
        self._joints_of = {str(arm.controller_name): arm.joints for arm in profile.driven_arms}
        self._controllers: dict[str, tuple[ControllerState, int]] = {}
        """Each controller's newest state, and the steady time at which it came."""
        self._anonymous_since: dict[str, int] = {}
        """The stamp from which a controller's states have not named their trajectory."""
        self._scalings = {name: ScalingEstimator() for name in self._joints_of}
        self.arms_heard = dict.fromkeys(self._joints_of, 0)
        """The steady time of each arm's newest joint state, by its controller's name."""
        self._controller_timeout = max(nanoseconds(profile.timeouts.joint_states), SECOND // 2)
        self._pause_shows_after = nanoseconds(profile.timeouts.joint_states / 2)
        self._clock_moved = Now(0, 0)
        """When ROS time was last seen to change."""
        self._kept_alive_at: int | None = None

    def note_time(self, now: Now) -> None:
        """Note whether the ROS clock runs. Call it on every tick."""
        if now.ros != self._clock_moved.ros:
            self._clock_moved = now

    def add_joints(self, topic: str, message: Any, now: Now) -> None:
        self.readings.add(topic, message, now)
        for name, joints in self._joints_of.items():
            if next(iter(joints)) in message.name:
                self.arms_heard[name] = now.steady

    def add_policy(self, report: PolicyReport, now: Now) -> None:
        """Take a heartbeat. Episodes that alternate show that there are two policy nodes."""
        self.policy = report
        self._policy_heard = now.steady
        episode = report.episode_id
        if self._episodes and episode == self._episodes[-1]:
            return
        # One node never returns to an episode, except to 0, which it reports while inactive.
        if episode and episode in self._episodes:
            self._returns.append(now.steady)
        self._episodes.append(episode)

    def keep_alive(self, now: Now) -> None:
        """Take the heartbeat of a program that wants the arm stopped if it dies."""
        self._kept_alive_at = now.steady

    def take_lapse(self, now: Now) -> Reason | None:
        """Say, once, that such a program has fallen silent. After that none is expected."""
        timeout = nanoseconds(self._profile.timeouts.policy)
        if self._kept_alive_at is None or now.steady - self._kept_alive_at <= timeout:
            return None
        self._kept_alive_at = None
        text = "the program that called keep_alive, such as `dreamzero trials`, is dead or silent"
        return Reason("keep_alive", text)

    def add_controller(self, name: str, state: ControllerState, now: Now) -> None:
        """Take a controller's state. Without a finite setpoint for each joint it is ignored."""
        setpoints = (state.reference.get(joint, math.nan) for joint in self._joints_of[name])
        if not (all(map(math.isfinite, setpoints)) and math.isfinite(state.factor)):
            return
        if not self._may_be_first_cycle(name, state):
            self._controllers[name] = self._scalings[name].read(state), now.steady

    def _may_be_first_cycle(self, name: str, state: ControllerState) -> bool:
        """In the first cycle of a trajectory that starts now, a state looks like an old release's.

        A controller begins one whenever it is activated, however long it was silent before.
        """
        last, _ = self._controllers.get(name, (state, 0))
        if state.trajectory_stamp is not None or last.trajectory_stamp is None:
            self._anonymous_since.pop(name, None)
            return False
        since = self._anonymous_since.setdefault(name, state.stamp)
        return abs(state.stamp - since) < _FIRST_CYCLE

    def controller_states(self, now: Now) -> dict[str, ControllerState]:
        """The newest state of each controller that has reported recently, by name."""
        return {
            name: state
            for name, (state, heard) in self._controllers.items()
            if now.steady - heard <= self._controller_timeout
        }

    def forget_stamps(self) -> None:
        """Drop everything that has a stamp, after the ROS clock has jumped."""
        self._controllers.clear()
        self.readings.forget_stamps()

    def problem(self, now: Now) -> Reason | None:
        """The first reason why the arm must not move."""
        problem = self._first_problem(now)
        if problem and self.clock_stands_still(now):  # Then every driver seems to have failed.
            return Reason("clock", PAUSED_SIMULATOR)
        return problem

    def clock_stands_still(self, now: Now) -> bool:
        """Whether ROS time has stopped, which only simulated time can do."""
        still_for = now.steady - self._clock_moved.steady
        return now.ros == self._clock_moved.ros and still_for > self._pause_shows_after

    def _first_problem(self, now: Now) -> Reason | None:
        if problem := self.readings.problem(now):
            return problem
        if silent := self._controllers.keys() - self.controller_states(now).keys():
            text = f"{min(silent)} has stopped reporting its state; is it still active?"
            return Reason("controller_unavailable", text, min(silent))
        if self.policy is None:
            text = "the policy node has not been heard; start it, and wait until it is active"
            return Reason("policy_silent", text)
        if silence := self.policy_silence(now):
            return silence
        if len(self._returns) == 2 and now.steady - self._returns[0] < SECOND:
            text = "two policy nodes are speaking; stop one, or give each robot a namespace"
            return Reason("second_policy_node", text)
        if self.policy.problem:
            return Reason("policy_problem", f"the policy node reports: {self.policy.problem}")
        return None

    def policy_silence(self, now: Now, listening_since: int = 0) -> Reason | None:
        """Say so if the heartbeat is overdue. Time before `listening_since` does not count."""
        silent_for = now.steady - max(self._policy_heard, listening_since)
        if silent_for > nanoseconds(self._profile.timeouts.policy):
            return Reason("policy_silent", "the policy node is dead or silent; restart it")
        return None

    def suspend_tracking_check(self, until: int) -> None:
        """Ignore tracking errors up to a steady time, while stamps do not match the curve."""
        self._off_track_since = max(self._off_track_since or 0, until)

    def tracking_problem(
        self, possible: Sequence[Timeline], clock: CurveClock, now: Now
    ) -> Reason | None:
        """A lasting distance of the arm from every `possible` timeline."""
        times = [clock.at(stamp) for stamp in self.readings.stamps()]
        limits = self.tracking_limits
        errors = np.full(len(limits), np.inf)
        for timeline in possible:
            setpoint = _positions_at(timeline, times)
            errors = np.minimum(errors, abs(self.readings.measured_near(setpoint) - setpoint))
            if (errors <= limits).all():
                self._off_track_since = None
                return None
        self._off_track_since = self._off_track_since or now.steady
        grace = _TRACKING_GRACE[self._profile.controller or "stiff"]
        if now.steady - self._off_track_since < grace:
            return None
        self._off_track_since = None
        worst = (errors / limits).argmax()
        name = possible[0].limits.names[worst]
        text = (
            f"tracking error: {name} is {errors[worst]:.3f} from its command, beyond "
            f"{limits[worst]:g}; is the arm blocked, or its controller soft?"
        )
        return Reason("tracking_error", text, name)


def _positions_at(timeline: Timeline, times: list[int]) -> np.ndarray:
    """Where the timeline has each joint at that joint's own time."""
    positions = {time: timeline.position(time) for time in set(times)}
    return np.array([positions[time][index] for index, time in enumerate(times)])
