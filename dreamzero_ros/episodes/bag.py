"""Reading the messages of a rosbag, without ROS."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import Any

from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from dreamzero_ros.episodes import metadata
from dreamzero_ros.episodes.salvage import TruncatedMcapReader
from dreamzero_ros.schema.errors import InputError, listing
from dreamzero_ros.sensing.topics import absolute_name


class Bag:
    """An open rosbag: a folder, an .mcap file or a .db3 file. Use it in a `with` statement.

    Relative topic names are resolved in `namespace`.
    """

    def __init__(self, path: Path, namespace: str = "") -> None:
        self.path = path
        self._namespace = namespace
        self._stack = ExitStack()
        self._readers = list[Any]()
        self.warnings: list[str] = []
        """Remarks for the user about files that could be read only in part."""
        if not path.exists():
            raise InputError(f"there is no bag {path}; give a bag's folder, .mcap or .db3")
        try:
            for part in self._parts():
                self._readers.append(self._open(part))
        except Exception as error:  # Damage surfaces as any error of the storage's library.
            self._stack.close()
            raise self._unreadable(error) from error
        self._readers.sort(key=lambda reader: reader.start_time)

    def __enter__(self) -> "Bag":
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        self._stack.close()

    @property
    def topics(self) -> dict[str, str]:
        """The message type of each topic in the bag, by the topic's absolute name."""
        return {c.topic: c.msgtype for reader in self._readers for c in reader.connections}

    @property
    def span(self) -> tuple[int, int]:
        """The times at which the bag starts and ends, in nanoseconds."""
        return self._readers[0].start_time, self._readers[-1].end_time

    def has(self, topic: str) -> bool:
        return self.kind(topic) is not None

    def kind(self, topic: str) -> str | None:
        """Return a topic's message type, or None if the bag lacks the topic."""
        return self.topics.get(absolute_name(topic, self._namespace))

    def messages(self, types: Mapping[str, str]) -> Iterator[tuple[str, Any, int]]:
        """Read the topics in `types`, which maps each to the message type that it must have.

        Yields the topic as `types` names it, the message and its time of recording, in order.
        """
        names = {absolute_name(topic, self._namespace): topic for topic in types}
        for name, kind in self.topics.items():
            if name in names and kind != types[names[name]]:
                raise InputError(f"{name} in {self.path} is {kind}, not {types[names[name]]}")
        try:
            for reader in self._readers:
                connections = [c for c in reader.connections if c.topic in names]
                if not connections:  # rosbags would take an empty list to mean all topics.
                    continue
                for connection, time, data in reader.messages(connections):
                    message = reader.deserialize(data, connection.msgtype)
                    yield names[connection.topic], message, time
        except Exception as error:
            raise self._unreadable(error) from error

    def _open(self, part: Path) -> Any:
        """Return a reader for one part. An MCAP file that was cut short is read up to the cut."""
        try:
            reader = AnyReader([part], default_typestore=get_typestore(Stores.ROS2_JAZZY))
            return self._stack.enter_context(reader)
        except Exception:
            if part.suffix != ".mcap":
                raise
            salvaged = TruncatedMcapReader(part)
            if not salvaged.end_time:
                raise
        seconds = (salvaged.end_time - salvaged.start_time) / 1e9
        self.warnings.append(f"{part} was cut short; its first {seconds:.1f} s are read")
        return salvaged

    def _parts(self) -> list[Path]:
        """List what to open: a file, another program's bag as a whole, or each file in a folder."""
        place = self.path.parent if self.path.name == metadata.FILE_NAME else self.path
        if place.is_file() or metadata.is_foreign(place):
            return [place]
        files = sorted([*place.glob("*.mcap"), *place.glob("*.db3")])
        if not files:
            found = listing(path.name for path in place.iterdir())
            raise ValueError(f"it has no .mcap or .db3 file, but only: {found}")
        return files

    def _unreadable(self, error: Exception) -> InputError:
        return InputError(
            f"cannot read the bag {self.path}: {error}. "
            "If it was cut short, try `mcap recover` or `ros2 bag reindex`"
        )
