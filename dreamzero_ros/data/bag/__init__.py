"""Reading the messages of a rosbag, without ROS."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from dreamzero_ros.data.bag.storage.file import Serialized, StorageFile
from dreamzero_ros.data.bag.storage.folder import open_files
from dreamzero_ros.schema import InputError
from dreamzero_ros.sensing.topics import TEXT, absolute_name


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
        spans = [file.span for file in self.files if file.span] or [(0, 0)]
        self.span = min(start for start, _ in spans), max(end for _, end in spans)
        """The times at which the bag starts and ends, in nanoseconds."""

    def __enter__(self) -> "Bag":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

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

    def first_text(self, topic: str) -> str:
        """Return the text of a topic's first message, or "" if it is no topic of strings."""
        types = {topic: TEXT} if self.kind(topic) == TEXT else {}
        return next((message.data for _, message, _ in self.messages(types)), "")

    def _lanes(self, names: Collection[str]) -> list[list[StorageFile]]:
        """Group the files that share any of these topics, and so follow one another.

        Different groups were recorded side by side, as cameras and joints sometimes are.
        """
        lanes: list[tuple[set[str], list[StorageFile]]] = []
        for file in self.files:
            own = {name for name in map(_as_played, file.topics) if name in names}
            lane = next((lane for lane in lanes if lane[0] & own), None)
            if lane:
                lane[0].update(own)
                lane[1].append(file)
            elif own:
                lanes.append((own, [file]))
        return [files for _, files in lanes]


def _read(
    files: list[StorageFile], names: Collection[str]
) -> Iterator[tuple[Serialized, StorageFile]]:
    for file in files:
        for stored in file.read({topic for topic in file.topics if _as_played(topic) in names}):
            yield stored, file


def _as_played(topic: str) -> str:
    """The name under which `ros2 bag play` publishes a stored topic, which may be relative."""
    return absolute_name(topic, "")
