"""Reading what a robot's joints did and were told to do, from the messages of a bag."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from dreamzero_ros.data.playback import Playback
from dreamzero_ros.data.truth import sampled
from dreamzero_ros.robot.clocks import Clocks
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.time import SECOND, stamp_of
from dreamzero_ros.sensing.topics import JOINT_STATE, JOINT_TRAJECTORY, NUMBERS

DEFAULT_TOPIC = "joint_commands"

_KINDS = (JOINT_STATE, JOINT_TRAJECTORY, NUMBERS)
_FURTHEST_START = 60.0
"""A trajectory whose stamp is more seconds away than this was stamped on some other clock."""
_AS_GOOD = 1.5
"""The profile's order is taken for an array unless it fits this many times worse than the best."""

_Samples = defaultdict[str, list[tuple[float, float]]]


class JointHistory:
    """The measurements and the commands of a profile's joints in a bag.

    Each is a series of times and positions. Times are seconds since the start of the bag.
    """

    def __init__(
        self,
        playback: Playback,
        profile: Profile,
        measurements: Sequence[str],
        commands: Sequence[str],
        notify: Callable[[str], None],
    ) -> None:
        """Both are topics. One in `commands` must be usable; `DEFAULT_TOPIC` only may be."""
        self._bag = playback.bag
        self._profile = profile
        self._named = commands
        self._notify = notify
        self._origin = playback.span[0]
        self._ours = set(profile.joint_names)
        self._clocks = Clocks(profile.stamps == "arrival", lambda _: None)
        self._shift = 0
        """What brought the newest measurement's stamp onto the bag's clock."""
        topics = self._command_topics()
        measured = _Samples(list)
        told = {topic: _Samples(list) for topic in topics}
        arrays = defaultdict[str, list[tuple[float, np.ndarray]]](list)
        types = dict.fromkeys(measurements, JOINT_STATE) | topics
        for topic, message, now in playback.messages(types):
            if topic in measurements:
                self._add_state(measured, topic, message, now)
            if topics.get(topic) == JOINT_STATE:
                self._add_state(told[topic], topic, message, now)
            elif topics.get(topic) == JOINT_TRAJECTORY:
                self._add_trajectory(told[topic], message, now)
            elif topics.get(topic) == NUMBERS:
                arrays[topic].append((self._seconds(now), message.data))
        self.measured = series_of(measured)
        self.commanded: dict[str, np.ndarray] = {}
        for topic in topics:
            found = self._named_by_fit(topic, arrays[topic]) if arrays[topic] else told[topic]
            if not found:
                self._cannot_use(topic, "holds no positions of the profile's joints")
            self.commanded |= series_of(found)

    def _command_topics(self) -> dict[str, str]:
        topics = {}
        for topic in self._named or [DEFAULT_TOPIC]:
            kind = self._bag.kind(topic)
            if kind in _KINDS:
                topics[topic] = str(kind)
            elif kind:
                self._cannot_use(topic, f"is {kind}, and not one of {listing(_KINDS)}")
            elif self._named:
                raise InputError(f"{self._bag.path} has no topic {topic}; correct --commands")
        return topics

    def _cannot_use(self, topic: str, why: str) -> None:
        if self._named:
            raise InputError(f"{topic} in {self._bag.path} {why}; correct --commands")
        self._notify(f"{topic} {why}, so the measurements stand in for it")

    def _seconds(self, time: int) -> float:
        return (time - self._origin) / SECOND

    def _add_state(self, samples: _Samples, topic: str, message: Any, now: int) -> None:
        stamp = stamp_of(message.header.stamp)
        time = self._clocks.localize_across_jumps((topic, *message.name), topic, stamp, now)
        self._shift = time - stamp
        self._add(samples, self._seconds(time), message.name, message.position)

    def _add_trajectory(self, samples: _Samples, message: Any, now: int) -> None:
        """A lone point is a target from the moment that it is sent, as a policy's row is."""
        start = self._seconds(now)
        stamped = self._seconds(stamp_of(message.header.stamp) + self._shift)
        is_path = len(message.points) > 1
        if is_path and stamp_of(message.header.stamp) and abs(stamped - start) < _FURTHEST_START:
            start = stamped
        for name in self._ours.intersection(message.joint_names):
            # A controller gives up what is left of the trajectory before.
            while samples[name] and samples[name][-1][0] > start:
                samples[name].pop()
        for point in message.points:
            due = start + stamp_of(point.time_from_start) / SECOND if is_path else start
            self._add(samples, due, message.joint_names, point.positions)

    def _add(
        self, samples: _Samples, time: float, names: Iterable[str], positions: Iterable[float]
    ) -> None:
        for name, position in zip(names, positions, strict=False):
            if name in self._ours and np.isfinite(position):
                samples[name].append((time, float(position)))

    def _named_by_fit(self, topic: str, arrays: list[tuple[float, np.ndarray]]) -> _Samples:
        """An array has no names, so each of its values goes to the joint that followed it."""
        size = len(arrays[-1][1])
        arrays = [(time, values) for time, values in arrays if len(values) == size]
        names = self._followers(
            np.array([time for time, _ in arrays]), np.array([values for _, values in arrays])
        )
        samples = _Samples(list)
        if names:
            self._notify(f"{topic} is taken as the positions of {listing(names, 64)}")
            for time, values in arrays:
                self._add(samples, time, names, values)
        return samples

    def _followers(self, times: np.ndarray, commands: np.ndarray) -> list[str]:
        """For each column of `commands`, the joint that stayed near it. None may lack one."""
        profile = self._profile
        reach = {name: joint.max_jump for arm in profile.arms for name, joint in arm.joints.items()}
        reach |= {each.joint: abs(each.closed - each.open) / 2 for each in profile.grippers}
        names = [name for name in profile.joint_names if name in self.measured]
        size = commands.shape[1]
        if not 0 < size <= len(names):
            return []
        distances = np.empty((size, len(names)))
        for index, name in enumerate(names):
            positions = sampled(self.measured[name], times, profile.timeouts.sensing)
            gaps = np.ma.masked_invalid(abs(commands - positions[:, None]))
            distances[:, index] = np.ma.filled(gaps.mean(axis=0), 1e6) / reach[name]
        columns, best = linear_sum_assignment(distances)
        # Joints that happen to be near each other cannot be told apart by their positions.
        in_order = np.sort(best)
        if distances[columns, in_order].sum() <= _AS_GOOD * distances[columns, best].sum():
            best = in_order
        return [names[index] for index in best] if distances[columns, best].max() <= 1 else []


def series_of(samples: Mapping[str, list[tuple[float, float]]]) -> dict[str, np.ndarray]:
    """Sort each joint's samples by time. Of two at one time, the later counts."""
    return {name: np.transpose(sorted(dict(own).items())) for name, own in samples.items() if own}
