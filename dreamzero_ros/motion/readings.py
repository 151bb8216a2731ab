"""The joint states as the motion node sees them: fresh, and such as an arm could have made."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dreamzero_ros.motion.ticks import Now
from dreamzero_ros.motion.undriven import UndrivenJoints
from dreamzero_ros.robot.clocks import Clocks, TimeJump
from dreamzero_ros.robot.joints import Joints
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.schema.events import Reason
from dreamzero_ros.schema.time import SECOND, nanoseconds

_STILL_FOR = nanoseconds(0.3)
"""An arm counts as still if no joint has left its tolerance for this long."""
_DISTRUSTED_FOR = SECOND
"""For how long one bad reading stays a problem."""
_SHORTEST_INTERVAL = 0.05
"""The fewest seconds assumed between two readings.

Stamps that are closer may be those of arrival, of readings that came in a burst.
"""
_OVERSPEED = 2
"""A joint that seems to move at more than this multiple of its velocity limit has leapt."""


class Readings:
    """Keeps each joint's recent positions, and notices silence, leaps and disagreeing sources.

    Arrays are of the driven joints. Silence is measured in steady time.
    """

    def __init__(self, profile: Profile, notify: Callable[[str], None]) -> None:
        self._clocks = Clocks(profile.stamps == "arrival", notify)
        self._joints = Joints(profile, self._clocks, profile.timeouts.joint_states)
        self._timeout = nanoseconds(profile.timeouts.joint_states)
        self._driven = profile.driven_joints
        self._heard: dict[str, int] = {}
        self._recent = {name: deque[tuple[int, float]](maxlen=3) for name in self._driven}
        self._bad_reading: Reason | None = None
        self._bad_until = 0
        self.undriven = UndrivenJoints(self._driven.keys(), self._timeout)
        self.describe(None, {})

    def describe(self, description: Description | None, held: Mapping[str, float]) -> None:
        """Work out which joints are continuous, because a driver may report those on any turn.

        Without a URDF, the range tells. `held` has the undriven joints that must stay in place.
        """
        self._held = held
        self._wrapping = set()
        for name, joint in self._driven.items():
            lower, upper = joint.range or (0, 0)
            if description and name in description.joints:
                wraps = description.joints[name].kind == "continuous"
            else:
                wraps = upper - lower > math.tau - 0.01 and joint.max_jump < 1
            if wraps:
                self._wrapping.add(name)
        self._wraps = np.array([name in self._wrapping for name in self._driven])

    def add(self, topic: str, message: Any, now: Now) -> None:
        """Take a JointState message, and check that it is plausible."""
        self.undriven.add(message, now.steady)
        try:
            readings = self._joints.add(topic, message, now.ros)
        except TimeJump as jump:
            self.forget_stamps()
            self._distrust(Reason("clock", f"a clock jumped: {jump}", topic), now)
            return
        for name, stamp, position in readings:
            stream = self._joints.streams[name]
            if not stream.refusal:
                self._heard[name] = now.steady
            if not math.isfinite(position):
                why = f"{stream.name}: {stream.refusal}"
                self._distrust(Reason("implausible_reading", why, name), now)
            elif name in self._driven:
                self._check_plausible(name, stamp, position, now)

    def forget_stamps(self) -> None:
        """Drop the history, whose stamps mean nothing after a clock has jumped."""
        self._clocks.reset()
        self._heard.clear()
        for stream in self._joints.streams.values():
            stream.clear()

    def problem(self, now: Now) -> Reason | None:
        """Why the joint states cannot be trusted now."""
        if now.steady < self._bad_until:
            return self._bad_reading
        for name, stream in self._joints.streams.items():
            if name not in self._heard or now.steady - self._heard[name] > self._timeout:
                return Reason("joint_states", f"{stream.name}: {stream.cause()}", name)
        return self.undriven.problem(self._held, now.steady)

    def position(self, name: str) -> float:
        return self._joints.streams[name].values[-1]

    def measured(self) -> np.ndarray:
        return np.array([self.position(name) for name in self._driven])

    def stamps(self) -> list[int]:
        return [self._joints.streams[name].stamps[-1] for name in self._driven]

    def turns_between(self, position: np.ndarray, near: np.ndarray) -> np.ndarray:
        """The full turns to add to `position` that bring its continuous joints nearest `near`."""
        return math.tau * np.round((near - position) / math.tau) * self._wraps

    def measured_near(self, near: np.ndarray) -> np.ndarray:
        """The newest positions, with each continuous joint on the turn that is nearest `near`."""
        measured = self.measured()
        return measured + self.turns_between(measured, near)

    def moving_joint(self) -> str:
        """The name of a joint that has moved lately, or "" if the arm is still."""
        for name, joint in self._driven.items():
            stream = self._joints.streams[name]
            lately = stream.values[stream.nearest(stream.stamps[-1] - _STILL_FOR) :]
            unwrapped = np.unwrap(lately) if name in self._wrapping else lately
            if np.ptp(unwrapped) > joint.tolerance:
                return name
        return ""

    def _check_plausible(self, name: str, stamp: int, position: float, now: Now) -> None:
        recent = self._recent[name]
        joint = self._driven[name]
        if recent and name in self._wrapping:
            position = recent[-1][1] + math.remainder(position - recent[-1][1], math.tau)
        recent.append((stamp, position))
        if len(recent) < 2:
            return
        before, previous = recent[-2]
        change = position - previous
        if abs(change) <= joint.tolerance:
            return
        subject = self._joints.streams[name].name
        seconds = max((stamp - before) / SECOND, _SHORTEST_INTERVAL)
        start, first = recent[0]
        # A there-and-back within three readings, which no arm could have made.
        earlier_change = previous - first
        zigzag = min(abs(change), abs(earlier_change)) if change * earlier_change < 0 else 0
        possible_zigzag = (joint.acceleration or 0) * ((stamp - start) / SECOND) ** 2 / 4
        if zigzag > joint.tolerance + possible_zigzag:
            why = f"two sources disagree on {subject} by {zigzag:.3f}; stop one of them"
            self._distrust(Reason("implausible_reading", why, name), now)
        elif abs(change) > joint.tolerance + _OVERSPEED * (joint.velocity or 0) * seconds:
            why = f"{subject} leapt by {change:+.3f}, faster than it can move; check its driver"
            self._distrust(Reason("implausible_reading", why, name), now)

    def _distrust(self, why: Reason, now: Now) -> None:
        self._bad_reading = why
        self._bad_until = now.steady + _DISTRUSTED_FOR
