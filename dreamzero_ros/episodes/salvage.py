"""Reading an MCAP file that has no end, as a killed recorder leaves it."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mcap.records import Channel, Message, Schema
from mcap.stream_reader import StreamReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore


class _SalvagedTopic(NamedTuple):
    """The two fields of rosbags' `Connection` that `Bag` reads."""

    topic: str
    msgtype: str


class TruncatedMcapReader:
    """Reads the messages before the cut. It offers as much of rosbags' `AnyReader` as `Bag` uses.

    `end_time` is 0 if the file holds no whole message.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._store = get_typestore(Stores.ROS2_JAZZY)
        self._channels: dict[int, _SalvagedTopic] = {}
        self.start_time = 2**63
        self.end_time = 0
        kinds = {}
        for record in self._records():
            if isinstance(record, Schema):
                kinds[record.id] = record.name
                if record.encoding == "ros2msg" and record.name not in self._store.types:
                    self._store.register(get_types_from_msg(record.data.decode(), record.name))
            elif isinstance(record, Channel):
                self._channels[record.id] = _SalvagedTopic(record.topic, kinds[record.schema_id])
            elif isinstance(record, Message):
                self.start_time = min(self.start_time, record.log_time)
                self.end_time = max(self.end_time, record.log_time)
        self.connections = list(self._channels.values())

    def messages(
        self, wanted: Collection[_SalvagedTopic]
    ) -> Iterator[tuple[_SalvagedTopic, int, bytes]]:
        for record in self._records():
            if isinstance(record, Message) and self._channels[record.channel_id] in wanted:
                yield self._channels[record.channel_id], record.log_time, record.data

    def deserialize(self, data: bytes, kind: str) -> Any:
        return self._store.deserialize_cdr(data, kind)

    def _records(self) -> Iterator[object]:
        with self._path.open("rb") as file, suppress(EOFError):
            yield from StreamReader(_ExactReads(file)).records  # type: ignore[arg-type]


class _ExactReads:
    """A file on which a short read raises `EOFError`.

    The mcap library would take a last message that was cut short for a whole one.
    """

    def __init__(self, file: Any) -> None:
        self._file = file

    def read(self, count: int) -> bytes:
        data = self._file.read(count)
        if len(data) < count:
            raise EOFError
        return data
