"""Reading what a robot's joints were told to do, from the messages of a bag."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from dreamzero_ros.data.bag import Bag
from dreamzero_ros.data.checks import Checks
from dreamzero_ros.data.disputes import disputed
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
_CLEARLY = 4
"""Named commands are another joint's if they fit that one so many times better than their own."""
_NEAR = 0.2
"""Commands within this share of a joint's reach are its own, whatever else they fit."""
_MOST_COMPARED = 2000
_UNKNOWN = 1e6
"""The distance between a command and a joint that were never known at the same time."""


class CommandReader:
    """Collects the commands for a profile's joints.

    A topic that the user has named must be usable. Those of the profile's own controllers, and
    `DEFAULT_TOPIC`, only may be.
    """

    def __init__(self, bag: Bag, options: ReadOptions, checks: Checks) -> None:
        """`checks` has the measurements, and the clocks that the commands share with them."""
        self.remarks: list[str] = []
        self._bag = bag
        self._profile = options.profile
        self._named = options.commands
        self._checks = checks
        self._ours = set(options.profile.joint_names)
        profile = self._profile
        self._driven_by = {
            arm.command_topic: [*arm.joints, *(each.joint for each in profile.grippers_in(arm))]
            for arm in profile.driven_arms
        }
        """The joints of each controller's topic."""
        for gripper in profile.driven_grippers:
            if gripper.output == "topic":
                self._driven_by[str(gripper.name)] = [gripper.joint]
        self._reach = {n: joint.max_jump for arm in profile.arms for n, joint in arm.joints.items()}
        """How far each joint may be from its commands on average."""
        self._reach |= {each.joint: abs(each.closed - each.open) / 2 for each in profile.grippers}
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
            self._check_followed(topic, samples)
            commanded |= found
        return commanded

    @cached_property
    def _measured(self) -> dict[str, np.ndarray]:
        """Only for `series`, when there are no more to come."""
        return self._checks.measured()

    def _usable_topics(self) -> dict[str, str]:
        topics = {}
        for topic in self._named or [*self._driven_by, DEFAULT_TOPIC]:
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

    def _check_followed(self, topic: str, samples: Mapping[str, Samples]) -> None:
        """Refuse commands that have the names of an arm's joints, and are not those joints'."""
        measured = self._measured
        joints = {name: joint for arm in self._profile.arms for name, joint in arm.joints.items()}
        names = [n for n in joints if n in measured and n in samples and samples[n].times]
        if not names:
            return
        place = f"{topic} in {self._bag.path}"
        for name in names:
            if disputed(samples[name], name, self._profile, joints[name].max_jump).any():
                raise InputError(
                    f"{place} leaps there and back for {name}, as when two publishers disagree; "
                    "record it again with one, or name another topic with --commands"
                )
        distances = self._distances([samples[name].series() for name in names], names)
        own = np.where(distances.diagonal() < _UNKNOWN, distances.diagonal(), 0)
        rows, best = linear_sum_assignment(distances)
        # A joint that stands near another would fit that one's commands by chance.
        moved = rows != best
        are_swapped = (
            own[moved] > np.maximum(_CLEARLY * distances[rows, best][moved], _NEAR)
        ).all()
        wrong = moved if moved.any() and are_swapped else own > 1
        if wrong.any():
            raise InputError(
                f"{listing(compress(names, wrong))} did not follow {place}, so its names or their "
                "order are wrong, or it holds no positions; name another topic with --commands"
            )

    def _distances(self, commands: Sequence[np.ndarray], names: Sequence[str]) -> np.ndarray:
        """Series of commands × joints: how far apart they were on average, in the joint's reach."""
        measured = self._measured
        distances = np.full((len(commands), len(names)), _UNKNOWN)
        for row, series in enumerate(commands):
            places = np.arange(0, series.shape[1], 1 + series.shape[1] // _MOST_COMPARED)
            # A joint may take until the next command to arrive.
            times = series[0].take([places, places + 1], mode="clip")
            for column, name in enumerate(names):
                positions = interpolate(measured[name], times, self._profile.timeouts.sensing)
                gaps = np.fmin(*abs(series[1, places] - positions))
                if len(gaps := gaps[np.isfinite(gaps)]):
                    distances[row, column] = gaps.mean() / self._reach[name]
        return distances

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
        if names := self._followers(topic, *map(np.array, zip(*arrays, strict=True))):
            if names != self._driven_by.get(topic):
                self.remarks.append(f"{topic} is taken as the positions of {listing(names, 64)}")
            for time, values in arrays:
                self._add(topic, time, names, values)

    def _followers(self, topic: str, times: np.ndarray, commands: np.ndarray) -> list[str]:
        """For each column of `commands`, the joint that stayed near it. None may lack one."""
        measured = self._measured
        size = commands.shape[1]
        own = self._driven_by.get(topic, [])
        if size == len(own) == 1:  # A gripper that holds something is far from its command.
            return own
        names = [
            n for n in (own if size == len(own) else self._profile.joint_names) if n in measured
        ]
        if not 0 < size <= len(names):
            return []
        distances = self._distances([np.array([times, column]) for column in commands.T], names)
        columns, best = linear_sum_assignment(distances)
        # Joints that happen to be near each other cannot be told apart by their positions.
        in_order = np.sort(best)
        if distances[columns, in_order].sum() <= _AS_GOOD * distances[columns, best].sum():
            best = in_order
        return [names[index] for index in best] if distances[columns, best].max() <= 1 else []
