"""Reading what a robot's joints were told to do, from the messages of a bag."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from dreamzero_ros.data.bag import Bag
from dreamzero_ros.data.checks import Checks
from dreamzero_ros.data.episode import ReadOptions
from dreamzero_ros.data.series import Samples, interpolate
from dreamzero_ros.schema.errors import InputError, listing
from dreamzero_ros.schema.time import SECOND, stamp_of
from dreamzero_ros.sensing.topics import JOINT_STATE, JOINT_TRAJECTORY, NUMBERS

DEFAULT_TOPIC = "joint_commands"

_KINDS = (JOINT_STATE, JOINT_TRAJECTORY, NUMBERS)
_FURTHEST_START = 60.0
"""A trajectory whose stamp is more seconds away than this was stamped on some other clock."""
_AS_GOOD = 1.5
"""The profile's order is taken for an array unless it fits this many times worse than the best."""


class CommandReader:
    """Collects the commands for a profile's joints.

    A topic that the user has named must be usable, and `DEFAULT_TOPIC` only may be.
    """

    def __init__(self, bag: Bag, options: ReadOptions, checks: Checks) -> None:
        """`checks` has the measurements, and the clocks that the commands share with them."""
        self.remarks: list[str] = []
        self._bag = bag
        self._profile = options.profile
        self._named = options.commands
        self._checks = checks
        self._ours = set(options.profile.joint_names)
        self.topics = {} if options.commands is None else self._usable_topics()
        """The message type of each topic whose messages `add` wants."""
        self._samples = {topic: defaultdict[str, Samples](Samples) for topic in self.topics}
        self._arrays = defaultdict[str, list[tuple[float, np.ndarray]]](list)

    def add(self, topic: str, message: Any, now: int) -> None:
        if self.topics[topic] == JOINT_STATE:
            time = self._checks.seconds(self._checks.localize(topic, message, now))
            self._add(topic, time, message.name, message.position)
        elif self.topics[topic] == JOINT_TRAJECTORY:
            self._add_trajectory(topic, message, now)
        else:
            self._arrays[topic].append((self._checks.seconds(now), message.data))

    def series(self) -> dict[str, np.ndarray]:
        """Each commanded joint's series, once all messages have been added."""
        commanded: dict[str, np.ndarray] = {}
        for topic, samples in self._samples.items():
            if self._arrays[topic]:
                self._name_by_fit(topic)
            found = {name: own.series() for name, own in samples.items() if own.times}
            if not found:
                self._cannot_use(topic, "holds no positions of the profile's joints")
            commanded |= found
        return commanded

    def _usable_topics(self) -> dict[str, str]:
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
        self.remarks.append(f"{topic} {why}, so the measurements stand in for it")

    def _add_trajectory(self, topic: str, message: Any, now: int) -> None:
        """A lone point is a target from the moment that it is sent, as a policy's row is."""
        start = self._checks.seconds(now)
        stamped = self._checks.seconds(stamp_of(message.header.stamp) + self._checks.shift)
        is_path = len(message.points) > 1
        if is_path and stamp_of(message.header.stamp) and abs(stamped - start) < _FURTHEST_START:
            start = stamped
        for name in self._ours.intersection(message.joint_names):
            # A controller gives up what is left of the trajectory before.
            self._samples[topic][name].drop_after(start)
        for point in message.points:
            due = start + stamp_of(point.time_from_start) / SECOND if is_path else start
            self._add(topic, due, message.joint_names, point.positions)

    def _add(self, topic: str, time: float, names: Iterable[str], values: Iterable[float]) -> None:
        for name, position in zip(names, values, strict=False):
            if name in self._ours and np.isfinite(position):
                self._samples[topic][name].add(time, position)

    def _name_by_fit(self, topic: str) -> None:
        """An array has no names, so each of its values goes to the joint that followed it."""
        size = len(self._arrays[topic][-1][1])
        arrays = [(time, values) for time, values in self._arrays[topic] if len(values) == size]
        if names := self._followers(*map(np.array, zip(*arrays, strict=True))):
            self.remarks.append(f"{topic} is taken as the positions of {listing(names, 64)}")
            for time, values in arrays:
                self._add(topic, time, names, values)

    def _followers(self, times: np.ndarray, commands: np.ndarray) -> list[str]:
        """For each column of `commands`, the joint that stayed near it. None may lack one."""
        profile = self._profile
        measured = self._checks.measured()
        reach = {name: joint.max_jump for arm in profile.arms for name, joint in arm.joints.items()}
        reach |= {each.joint: abs(each.closed - each.open) / 2 for each in profile.grippers}
        names = [name for name in profile.joint_names if name in measured]
        size = commands.shape[1]
        if not 0 < size <= len(names):
            return []
        distances = np.empty((size, len(names)))
        for index, name in enumerate(names):
            positions = interpolate(measured[name], times, profile.timeouts.sensing)
            gaps = np.ma.masked_invalid(abs(commands - positions[:, None]))
            distances[:, index] = np.ma.filled(gaps.mean(axis=0), 1e6) / reach[name]
        columns, best = linear_sum_assignment(distances)
        # Joints that happen to be near each other cannot be told apart by their positions.
        in_order = np.sort(best)
        if distances[columns, in_order].sum() <= _AS_GOOD * distances[columns, best].sum():
            best = in_order
        return [names[index] for index in best] if distances[columns, best].max() <= 1 else []
