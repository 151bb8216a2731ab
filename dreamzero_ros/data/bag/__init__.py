"""Reading the messages of a rosbag, without ROS."""

import copy
import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from dreamzero_ros.data.bag.storage.file import Serialized, StorageFile
from dreamzero_ros.data.bag.storage.folder import open_files
from dreamzero_ros.data.bag.storage.stretches import JITTER, Stretch
from dreamzero_ros.schema import InputError
from dreamzero_ros.sensing.topics import TEXT, absolute_name

_Stored = tuple[StorageFile, Stretch]


class Bag:
    """An open rosbag: a folder, an .mcap file or a .db3 file. Use it in a `with` statement.

    The relative topic names that it is asked for are resolved in `namespace`.
    """

    def __init__(self, path: Path, namespace: str = "", files: Sequence[StorageFile] = ()) -> None:
        """Given `files` of another bag, it is that part of it, and is open as long as that is."""
        self.path = path
        self.namespace = namespace
        with ExitStack() as stack:
            self.files, self.left_out = (files, []) if files else open_files(path, stack)
            self._stack = stack.pop_all()
        self._losses: dict[str, tuple[int, str]] = {}
        """For each topic, how many messages could not be decoded, and why the last could not."""
        self.topics = {
            _as_played(name): kind for file in self.files for name, kind in file.topics.items()
        }
        """The message type of each topic in the bag, by the topic's absolute name."""
        self.stored = [(file, stretch) for file in self.files for stretch in file.stretches]
        """What it consists of: all of its files, unless it is a part."""

    def __enter__(self) -> "Bag":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def span(self) -> tuple[int, int]:
        """The earliest and the latest time, in nanoseconds."""
        start = min((stretch.start for _, stretch in self.stored), default=0)
        return start, max((stretch.end for _, stretch in self.stored), default=0)

    def stretches(self, topics: Collection[str]) -> list["Bag"]:
        """Its parts before and after each time that the recorder's clock was set back.

        Only the files with any of these topics are in them.
        """
        turns = defaultdict[int, list[_Stored]](list)
        for lane in self._lanes({absolute_name(topic, self.namespace) for topic in topics}):
            turn = 0
            for before, own in zip([None, *lane], lane, strict=False):
                turn += bool(before and own[1].start < before[1].end - JITTER)
                turns[turn].append(own)
        return [self._only(stored) for stored in turns.values()]

    def between(self, start: int, end: int) -> "Bag":
        """Its part from one time up to and including another."""
        return self._only(
            [
                (file, Stretch(own.places, max(start, own.start), min(end, own.end)))
                for file, own in self.stored
                if own.start <= end and start <= own.end
            ]
        )

    @property
    def warnings(self) -> list[str]:
        """What could not be read so far, for the user."""
        losses = [
            f"{self.path}: {count} of the messages on {topic} cannot be read ({why})"
            for topic, (count, why) in self._losses.items()
        ]
        return [*self.left_out, *(text for file in self.files for text in file.warnings), *losses]

    def has(self, topic: str) -> bool:
        return self.kind(topic) is not None

    def kind(self, topic: str) -> str | None:
        """Return a topic's message type, or None if the bag lacks the topic."""
        return self.topics.get(absolute_name(topic, self.namespace))

    def messages(
        self, types: Mapping[str, str], spacing: int = 0
    ) -> Iterator[tuple[str, Any, int]]:
        """Read the topics in `types`, which maps each to the message type that it must have.

        Yields the topic as `types` names it, the message and its time of recording, in order. A
        message that is less than `spacing` nanoseconds after the last one yielded from its topic
        is passed over.
        """
        names = {absolute_name(topic, self.namespace): topic for topic in types}
        for name, kind in self.topics.items():
            if name in names and kind != types[names[name]]:
                raise InputError(f"{name} in {self.path} is {kind}, not {types[names[name]]}")
        lost = Counter[str]()
        last: dict[str, int] = {}
        lanes = [_read(lane, names) for lane in self._lanes(names)]
        for stored, file in heapq.merge(*lanes, key=lambda pair: pair[0].time):
            name = _as_played(stored.topic)
            if name in last and 0 <= stored.time - last[name] < spacing:
                continue
            try:
                if stored.kind != self.topics[name]:
                    raise ValueError(f"it is {stored.kind}")
                message = file.decode(stored)
            except Exception as error:  # Damage surfaces as any error of the deserializer.
                lost[name] += 1
                # A topic may be read several times, and each loss counts once.
                if lost[name] > self._losses.get(name, (0, ""))[0]:
                    self._losses[name] = lost[name], str(error)[:200]
                continue
            last[name] = stored.time
            yield names[name], message, stored.time

    def texts(self, topic: str) -> Iterator[str]:
        """The text of each of a topic's messages, or none if it is no topic of strings."""
        types = {topic: TEXT} if self.kind(topic) == TEXT else {}
        return (message.data for _, message, _ in self.messages(types))

    def first_text(self, topic: str) -> str:
        return next(self.texts(topic), "")

    def _only(self, stored: list[_Stored]) -> "Bag":
        part = copy.copy(self)
        part.stored = stored
        return part

    def _lanes(self, names: Collection[str]) -> list[list[_Stored]]:
        """Group the files that share any of these topics, and so follow one another.

        Different groups were recorded side by side, as cameras and joints sometimes are.
        """
        lanes: list[tuple[set[str], list[_Stored]]] = []
        for file, stretch in self.stored:
            own = {name for name in map(_as_played, file.topics) if name in names}
            lane = next((lane for lane in lanes if lane[0] & own), None)
            if lane:
                lane[0].update(own)
                lane[1].append((file, stretch))
            elif own:
                lanes.append((own, [(file, stretch)]))
        return [stored for _, stored in lanes]


def _read(lane: list[_Stored], names: Collection[str]) -> Iterator[tuple[Serialized, StorageFile]]:
    for file, stretch in lane:
        topics = {topic for topic in file.topics if _as_played(topic) in names}
        for stored in file.read(topics, stretch):
            yield stored, file


def _as_played(topic: str) -> str:
    """The name under which `ros2 bag play` publishes a stored topic, which may be relative."""
    return absolute_name(topic, "")
