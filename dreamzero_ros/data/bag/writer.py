"""Writing an MCAP bag in a thread, so that no trouble with the disk reaches the robot."""

import queue
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from mcap.writer import CompressionType, Writer

from dreamzero_ros.data.bag import metadata
from dreamzero_ros.data.bag.metadata import Topic

Entry = tuple[str, bytes]
"""A topic and a serialized message."""

_MAX_WAITING = 4096
"""With more items than this in the queue, the disk is too slow."""
_MAX_WAITING_BYTES = 512 << 20
"""With more bytes than this in the queue, the disk is too slow."""
_DESCRIBE_SECONDS = 5.0
"""How often the counts in metadata.yaml are brought up to date."""
_FLUSH_SECONDS = 0.5
"""A kill loses what is not flushed. MCAP indexes only its chunks, and a flush ends one."""
_LONGEST_PAUSE = 2.0
"""The most seconds for which a pause keeps an item waiting."""
_PAUSE_BACKLOG = 0.25
"""At this share of either limit of the queue, a pause ends."""

# Upper bounds on what MCAP adds: once, for each message, and for each MCAP chunk with its index.
_FOOTER_BYTES = 64 << 10
_MESSAGE_BYTES = 64
_CHUNK_BYTES = 512


class _Item(NamedTuple):
    """The arguments of one call of `BagWriter.add`, on their way to the thread."""

    time: int
    make: Callable[[], list[Entry]]
    size: int
    flush: bool
    added_at: float


class BagWriter:
    """Writes one MCAP file from a queue, in a thread of its own.

    Any trouble ends the recording, since one with a gap would replay to different action chunks.
    """

    def __init__(self, path: Path, topics: Mapping[str, Topic], limit: int) -> None:
        """Create the file, which may grow to `limit` bytes.

        The folder's metadata.yaml will describe this file, unless another program wrote it.
        """
        self.path = path
        self._topics = topics
        self._limit = limit
        self.problem = ""
        """Why the recording ended early."""
        self._file = path.open("xb")
        # Images are nearly all of the file, and are compressed already.
        # With this `chunk_size`, only a flush ends an MCAP chunk.
        self._writer = Writer(self._file, chunk_size=limit, compression=CompressionType.NONE)
        self._channels: dict[str, int] = {}
        self._counts = Counter[str]()
        self._described: set[str] = set()
        """The topics that metadata.yaml names."""
        self._describe_at = 0.0
        self._first_time = 0
        self._time = 0
        self._most_bytes = _FOOTER_BYTES
        """How large the file could be if it were finished now."""
        self._flush_at: float | None = None
        self._queue = queue.SimpleQueue[_Item | None]()
        self._bytes_queued = 0
        self._bytes_done = 0
        self._unpaused = threading.Event()
        self._unpaused.set()
        self._thread = threading.Thread(target=self._run, name="recording", daemon=True)
        self._thread.start()

    def add(
        self, time: int, make: Callable[[], list[Entry]], size: int = 0, flush: bool = False
    ) -> None:
        """Queue the messages that `make` returns, to be logged at `time`. This never waits.

        `make` runs in the thread, and holds `size` bytes of memory until then. With `flush`, the
        messages go to the disk at once, and not within half a second.
        """
        waiting = self._bytes_queued - self._bytes_done + size
        if self._queue.qsize() >= _MAX_WAITING or waiting > _MAX_WAITING_BYTES:
            self.problem = self.problem or "the disk is too slow"
        if max(self._queue.qsize() / _MAX_WAITING, waiting / _MAX_WAITING_BYTES) > _PAUSE_BACKLOG:
            self.resume()
        if not self.problem:
            self._bytes_queued += size
            self._queue.put(_Item(time, make, size, flush, monotonic()))

    def pause(self) -> None:
        """Leave the processor and Python's GIL to more urgent work, as long as the queue allows."""
        self._unpaused.clear()

    def resume(self) -> None:
        self._unpaused.set()

    def close(self) -> None:
        """Write what is queued and finish the file, waiting at most three seconds for that."""
        self.resume()
        self._queue.put(None)
        self._thread.join(timeout=3)

    def _run(self) -> None:
        try:
            self._writer.start("ros2", "dreamzero_ros")
            while not self.problem and (item := self._next_item()):
                self._unpaused.wait(max(0, item.added_at + _LONGEST_PAUSE - monotonic()))
                self._write(item.time, item.make())
                self._bytes_done += item.size
                if item.flush:
                    self._flush()
            self._writer.finish()
            self._file.flush()
            self._describe()
        except Exception as error:
            self.problem = self.problem or str(error)
        with suppress(OSError):
            self._file.close()

    def _next_item(self) -> _Item | None:
        """Wait for an item, and flush meanwhile when that is due. None means that we are closed."""
        if self._flush_at is not None:
            with suppress(queue.Empty):
                if (left := self._flush_at - monotonic()) > 0:
                    return self._queue.get(timeout=left)
            self._flush()
        return self._queue.get()

    def _write(self, time: int, entries: list[Entry]) -> None:
        added = sum(len(data) + _MESSAGE_BYTES for _, data in entries)
        if self._flush_at is None:
            added += _CHUNK_BYTES
            self._flush_at = monotonic() + _FLUSH_SECONDS
        self._most_bytes += added
        if self._most_bytes > self._limit:
            self.problem = f"it has reached its limit of {self._limit / 2**20:g} MiB"
            return
        for name, data in entries:
            self._time = max(self._time + 1, time)  # Readers sort by it, and our order matters.
            self._first_time = self._first_time or self._time
            self._writer.add_message(self._channel(name), self._time, data, self._time)
            self._counts[name] += 1

    def _channel(self, name: str) -> int:
        """Return a topic's MCAP channel, which is registered at its first use."""
        if name not in self._channels:
            topic = self._topics[name]
            schema = self._writer.register_schema(topic.kind, "ros2msg", topic.definition.encode())
            offer = {"offered_qos_profiles": topic.qos}
            self._channels[name] = self._writer.register_channel(name, "cdr", schema, offer)
        return self._channels[name]

    def _flush(self) -> None:
        self._writer.flush()
        self._flush_at = None
        # A player leaves out any topic that is not named, whereas counts may be a little old.
        if self._counts.keys() != self._described or monotonic() >= self._describe_at:
            self._describe()

    def _describe(self) -> None:
        """Write the folder's metadata.yaml."""
        if self._counts and not metadata.is_foreign(self.path.parent):
            metadata.write(self.path, self._topics, self._counts, (self._first_time, self._time))
            self._described = set(self._counts)
            self._describe_at = monotonic() + _DESCRIBE_SECONDS
