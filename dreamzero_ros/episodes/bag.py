"""Reading the messages of a rosbag, without ROS."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import Any

from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from dreamzero_ros.episodes import metadata
from dreamzero_ros.episodes.salvage import Salvaged
from dreamzero_ros.schema.errors import InputError, listing
from dreamzero_ros.sensing.topics import absolute_name


class Bag:
    """A folder, an .mcap file or a .db3 file. Use it in a `with` statement."""

    def __init__(self, path: Path, namespace: str = "") -> None:
        self.path = path
        self._namespace = namespace
        self._stack = ExitStack()
        self._readers = list[Any]()
        self.warnings: list[str] = []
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
        return {c.topic: c.msgtype for reader in self._readers for c in reader.connections}

    @property
    def span(self) -> tuple[int, int]:
        return self._readers[0].start_time, self._readers[-1].end_time

    def has(self, topic: str) -> bool:
        return self.kind(topic) is not None

    def kind(self, topic: str) -> str | None:
        return self.topics.get(absolute_name(topic, self._namespace))

    def messages(self, types: Mapping[str, str]) -> Iterator[tuple[str, Any, int]]:
        """The topic as `types` names it, the message, and the time of recording, in order."""
        names = {absolute_name(topic, self._namespace): topic for topic in types}
        for name, kind in self.topics.items():
            if name in names and kind != types[names[name]]:
                raise InputError(f"{name} in {self.path} is {kind}, not {types[names[name]]}")
        try:
            for reader in self._readers:
                connections = [c for c in reader.connections if c.topic in names]
                for connection, time, data in reader.messages(connections) if connections else ():
                    yield (
                        names[connection.topic],
                        reader.deserialize(data, connection.msgtype),
                        time,
                    )
        except Exception as error:
            raise self._unreadable(error) from error

    def _open(self, part: Path) -> Any:
        try:
            reader = AnyReader([part], default_typestore=get_typestore(Stores.ROS2_JAZZY))
            return self._stack.enter_context(reader)
        except Exception:
            if part.suffix != ".mcap" or not (salvaged := Salvaged(part)).end_time:
                raise
        seconds = (salvaged.end_time - salvaged.start_time) / 1e9
        self.warnings.append(f"{part} was cut short; its first {seconds:.1f} s are read")
        return salvaged

    def _parts(self) -> list[Path]:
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
