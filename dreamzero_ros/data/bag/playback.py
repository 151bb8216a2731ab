"""A bag's times at the pace of the robot's own time, which in a simulator is not ours."""

from collections.abc import Iterable, Mapping

import numpy as np

from dreamzero_ros.data.bag import Bag
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema.time import SECOND, stamp_of
from dreamzero_ros.sensing.topics import IMAGES, JOINT_STATE, input_topics

_SPACING = SECOND // 20
"""How often the two clocks are compared."""
_LEAST_DRIFT = SECOND // 4
_LEAST_SHARE = 0.02
"""Two clocks run alike unless they drift apart by `_LEAST_DRIFT`, and by this share of the bag."""
_LEAP = 60 * SECOND
"""Stamps that advance so much more than the time of recording have been set anew."""
_AGREEMENT = 0.25
"""By this share, a camera's speed may differ from that of the joints, since its stamps are few."""


class Playback:
    """Times a bag as if it had been recorded in real time.

    A simulator that is recorded without `--use-sim-time` stamps its messages with its own clock,
    which may be slow, fast or paused. The times of recording are then put on that clock.
    """

    def __init__(self, bag: Bag, profile: Profile) -> None:
        self._bag = bag
        self.speed = 1.0
        """How many of the robot's seconds passed in one second of recording."""
        self._pace: np.ndarray | None = None
        """Times of recording and the robot's times, both since the start of the bag."""
        if profile.stamps == "header":
            self._find_pace(profile)
        self.span = self.retimed(bag.span[0]), self.retimed(bag.span[1])

    def retimed(self, time: int) -> int:
        """Put a time of recording on the robot's clock."""
        if self._pace is None:
            return time
        start = self._bag.span[0]
        return start + round(float(np.interp(time - start, *self._pace)))

    def _find_pace(self, profile: Profile) -> None:
        bag = self._bag
        start, end = bag.span
        topics = {t: k for t, k in input_topics(profile, bag.kind).items() if bag.kind(t) == k}
        joints = [topic for topic, kind in topics.items() if kind == JOINT_STATE]
        pace = self._pace_of(dict.fromkeys(joints[:1], JOINT_STATE), profile.joint_names)
        if pace is None:
            return
        recorded, passed = pace[:, -1] - pace[:, 0]
        if abs(passed - recorded) < max(_LEAST_DRIFT, _LEAST_SHARE * recorded) or not passed:
            return
        # If only the joints' stamps are slow, their driver is at fault, and replay shall show it.
        speed = passed / recorded
        cameras = [(topic, kind) for topic, kind in topics.items() if kind in IMAGES]
        camera_pace = self._pace_of(dict(cameras[:1]))
        if camera_pace is None:
            return
        seen = camera_pace[:, -1] - camera_pace[:, 0]
        if abs(seen[1] / seen[0] / speed - 1) > _AGREEMENT:
            return
        self.speed = speed
        pace[1] += speed * pace[0, 0]
        last = [end - start, pace[1, -1] + speed * (end - start - pace[0, -1])]
        self._pace = np.column_stack([[0, 0], pace, last])

    def _pace_of(self, types: Mapping[str, str], joints: Iterable[str] = ()) -> np.ndarray | None:
        """Return a topic's times of recording, and how far its stamps had advanced at each."""
        ours = set(joints)
        pairs = [
            (time - self._bag.span[0], stamp_of(message.header.stamp))
            for _, message, time in self._bag.messages(types, _SPACING)
            if not ours or not ours.isdisjoint(message.name)
        ]
        pairs = [pair for pair in pairs if pair[1]]
        if len(pairs) < 2:
            return None
        waits, steps = np.diff(pairs, axis=0).T
        if waits.min() <= 0:  # The recorder's own clock was set back.
            return None
        steps = np.where((steps < 0) | (steps > waits + _LEAP), 0, steps)
        return np.array([[time for time, _ in pairs], [0, *np.cumsum(steps)]], float)
