"""Everything that must be true for the arm to move. Silence is measured in steady time."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.motion.timeline import Timeline
from dreamzero_ros.robot.clocks import Clocks, TimeJump
from dreamzero_ros.robot.joints import Joints
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema.reports import PolicyReport
from dreamzero_ros.schema.time import SECOND, nanoseconds

# The default limit, and for how long it may be exceeded. DROID's soft arm trails by up to 0.28 rad.
_TRACKING = {"soft": (0.35, nanoseconds(0.3)), "stiff": (0.05, nanoseconds(0.05))}
_STILL_FOR = nanoseconds(0.3)
_CLOCK_JUMP = nanoseconds(0.1)
_SIMULATED_CLOCK_JUMP = SECOND
_CONTROLLER_SLACK = nanoseconds(0.02)


class Now(NamedTuple):
    ros: int
    """Stamps are on this clock, which may be simulated, and may jump."""
    steady: int


class Watchdog:
    def __init__(self, profile: Profile, use_sim_time: bool, notify: Callable[[str], None]) -> None:
        self._profile, self._use_sim_time = profile, use_sim_time
        self._clocks = Clocks(profile.stamps == "arrival", notify)
        self._joints = Joints(profile, self._clocks, profile.timeouts.joint_states)
        self._timeout = nanoseconds(profile.timeouts.joint_states)
        self._driven = {name: j for arm in profile.driven_arms for name, j in arm.joints.items()}
        self._heard: dict[str, int] = {}
        self._recent = {name: deque[tuple[int, float]](maxlen=3) for name in self._driven}
        self._bad_reading, self._bad_until = "", 0
        self._straying_since: int | None = None
        self._last_tick: Now | None = None
        self.policy: PolicyReport | None = None
        self._policy_heard = 0
        self.references: dict[str, tuple[int, float]] = {}
        """What each joint's controller last said it follows, with the stamp."""
        self._controllers_heard: dict[str, int] = {}

    def add_joints(self, topic: str, message: Any, now: Now) -> None:
        try:
            readings = self._joints.add(topic, message, now.ros)
        except TimeJump as jump:
            self.forget_stamps()
            self._distrust(f"a clock jumped: {jump}", now)
            return
        for name, stamp, position in readings:
            stream = self._joints.streams[name]
            if not stream.refusal:
                self._heard[name] = now.steady
            if not math.isfinite(position):
                self._distrust(f"{stream.name}: {stream.refusal}", now)
            elif name in self._driven and (gap := self._zigzag(name, stamp, position)):
                self._distrust(
                    f"two sources disagree on {stream.name} by {gap:.3f}; stop one of them", now
                )

    def add_policy(self, report: PolicyReport, now: Now) -> None:
        self.policy, self._policy_heard = report, now.steady

    def add_reference(
        self, name: str, stamp: int, positions: Mapping[str, float], now: Now
    ) -> None:
        """What the controller called `name` reports."""
        self._controllers_heard[name] = now.steady
        self.references |= {
            joint: (stamp, x) for joint, x in positions.items() if joint in self._driven
        }

    def has_heard(self, controller: str) -> bool:
        return controller in self._controllers_heard

    def forget_stamps(self) -> None:
        self._controllers_heard.clear()
        self._clocks.reset()
        self._heard.clear()
        self.references.clear()
        for stream in self._joints.streams.values():
            stream.clear()

    def measured(self) -> np.ndarray:
        return np.array([self._joints.streams[name].values[-1] for name in self._driven])

    def time_since_last(self, now: Now) -> tuple[int, int]:
        """How far the ROS clock jumped since the last call, and the steady time that has passed."""
        last, self._last_tick = self._last_tick or now, now
        passed, elapsed = now.ros - last.ros, now.steady - last.steady
        if self._use_sim_time:  # It may pause, or run at any speed.
            jumped = not 0 <= passed <= elapsed + _SIMULATED_CLOCK_JUMP
        else:
            jumped = abs(passed - elapsed) > _CLOCK_JUMP
        return passed - elapsed if jumped else 0, elapsed

    def problem(self, now: Now) -> str:
        """The first reason why the arm must not move."""
        if now.steady < self._bad_until:
            return self._bad_reading
        for name, stream in self._joints.streams.items():
            if name not in self._heard or now.steady - self._heard[name] > self._timeout:
                return f"{stream.name}: {stream.cause()}"
        for name, heard in self._controllers_heard.items():
            if now.steady - heard > max(self._timeout, SECOND // 2):
                return f"{name} has stopped reporting its state; is it still active?"
        if self.policy is None:
            return "the policy node has not been heard; start it, and wait until it is active"
        if silence := self.policy_silence(now):
            return silence
        return self.policy.problem and f"the policy node reports: {self.policy.problem}"

    def policy_silence(self, now: Now, listening_since: int = 0) -> str:
        silent_for = now.steady - max(self._policy_heard, listening_since)
        if silent_for > nanoseconds(self._profile.timeouts.policy):
            return "the policy node is dead or silent; restart it"
        return ""

    def moving_joint(self, limits: Limits) -> str:
        for name, tolerance in zip(limits.names, limits.tolerance, strict=True):
            stream = self._joints.streams[name]
            if np.ptp(stream.values[stream.nearest(stream.stamps[-1] - _STILL_FOR) :]) > tolerance:
                return name
        return ""

    def tracking_limits(self) -> np.ndarray:
        default = _TRACKING[self._profile.controller or "stiff"][0]
        return np.array([joint.tracking_error or default for joint in self._driven.values()])

    def tracking_problem(self, timeline: Timeline, now: Now) -> str:
        """A lasting distance between the arm and what it was told, as when it is blocked."""
        stamps = [self._joints.streams[name].stamps[-1] for name in self._driven]
        errors, limits = (
            abs(self.measured() - _positions_at(timeline, stamps)),
            self.tracking_limits(),
        )
        worst = (errors / limits).argmax()
        if errors[worst] <= limits[worst]:
            self._straying_since = None
            return ""
        self._straying_since = self._straying_since or now.steady
        if now.steady - self._straying_since < _TRACKING[self._profile.controller or "stiff"][1]:
            return ""
        self._straying_since = None
        return (
            f"tracking error: {timeline.limits.names[worst]} is {errors[worst]:.3f} from its "
            "command, "
            f"beyond {limits[worst]:g}; is the arm blocked, or its controller soft?"
        )

    def reference_problem(self, timeline: Timeline) -> str:
        """A controller that does not follow the curve that it was sent."""
        if not self.references:
            return ""
        limits = timeline.limits
        stamps, theirs = zip(
            *(self.references.get(n, (0, None)) for n in limits.names), strict=True
        )
        # A controller's trajectory time may be a cycle or two off its stamps.
        early, late = (
            _positions_at(timeline, [s + d * _CONTROLLER_SLACK for s in stamps]) for d in (-1, 1)
        )
        for name, x, a, b, tolerance in zip(
            limits.names, theirs, early, late, limits.tolerance, strict=True
        ):
            if x is not None and not min(a, b) - tolerance <= x <= max(a, b) + tolerance:
                return (
                    f"the controller's reference for {name} is {x:.3f} and ours {(a + b) / 2:.3f}; "
                    "is something else commanding it, or is it rejecting our trajectories?"
                )
        return ""

    def _distrust(self, why: str, now: Now) -> None:
        self._bad_reading, self._bad_until = why, now.steady + SECOND

    def _zigzag(self, name: str, stamp: int, position: float) -> float:
        """The size of a there-and-back in three readings, if no arm could have made it."""
        recent, joint = self._recent[name], self._driven[name]
        recent.append((stamp, position))
        if len(recent) < 3:
            return 0
        (start, first), (_, second), (end, third) = recent
        if (second - first) * (third - second) >= 0:
            return 0
        size = min(abs(second - first), abs(third - second))
        possible = joint.tolerance + (joint.acceleration or 0) * ((end - start) / SECOND) ** 2 / 4
        return size if size > possible else 0


def _positions_at(timeline: Timeline, stamps: list[int]) -> np.ndarray:
    """Of each joint at its own time."""
    positions = {stamp: timeline.position(stamp) for stamp in set(stamps)}
    return np.array([positions[stamp][index] for index, stamp in enumerate(stamps)])
