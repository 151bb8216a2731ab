"""Writing one MCAP file, whose size is known before anything is added to it."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from mcap.writer import CompressionType, Writer

from dreamzero_ros.data.bag.metadata import Contents, Topic

Entry = tuple[str, bytes]
"""A topic and a serialized message."""

# Upper bounds on what MCAP adds: once, for each message, and for each MCAP chunk with its index.
_FOOTER_BYTES = 64 << 10
_MESSAGE_BYTES = 64
_CHUNK_BYTES = 512


class McapWriter:
    """A new file. Readers sort by time, so each message is logged after the one before."""

    def __init__(self, path: Path, topics: Mapping[str, Topic]) -> None:
        self._topics = topics
        self._file = path.open("xb")
        # Images are nearly all of the file, and are compressed already.
        # With this `chunk_size`, only a flush ends an MCAP chunk.
        self._writer = Writer(self._file, chunk_size=1 << 40, compression=CompressionType.NONE)
        self._writer.start("ros2", "dreamzero_ros")
        self._channels: dict[str, int] = {}
        self.contents = Contents(path.name, Counter())
        self.size = _FOOTER_BYTES
        """How large the file could be if it were finished now."""
        self.is_flushed = True

    def growth(self, entries: list[Entry]) -> int:
        """By how much `size` would grow with these."""
        messages = sum(len(data) + _MESSAGE_BYTES for _, data in entries)
        return messages + _CHUNK_BYTES * self.is_flushed

    def write(self, time: int, entries: list[Entry]) -> None:
        self.size += self.growth(entries)
        self.is_flushed = False
        contents = self.contents
        for name, data in entries:
            contents.end = max(contents.end + 1, time)
            contents.start = contents.start or contents.end
            self._writer.add_message(self._channel(name), contents.end, data, contents.end)
            contents.counts[name] += 1

    def flush(self) -> None:
        self._writer.flush()
        self.is_flushed = True

    def finish(self) -> None:
        """Write the index, and close the file even if that fails."""
        with self._file:
            self._writer.finish()

    def _channel(self, name: str) -> int:
        """Return a topic's MCAP channel, which is registered at its first use."""
        if name not in self._channels:
            topic = self._topics[name]
            schema = self._writer.register_schema(topic.kind, "ros2msg", topic.definition.encode())
            offer = {"offered_qos_profiles": topic.qos}
            self._channels[name] = self._writer.register_channel(name, "cdr", schema, offer)
        return self._channels[name]
