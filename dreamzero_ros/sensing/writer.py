"""Writing an MCAP bag in a thread, so that no trouble with the disk reaches the robot."""

import queue
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from mcap.writer import Writer

Entry = tuple[str, bytes]
"""A topic and a serialized message."""

_MAX_WAITING, _MAX_WAITING_BYTES = 4096, 512 << 20
_FOOTER_BYTES = 64 << 10


class BagWriter:
    """Any trouble ends the recording, since one with a gap would replay to other chunks."""

    def __init__(self, path: Path, types: Mapping[str, tuple[str, str]], limit: int) -> None:
        """`types` has each topic's type and its definition, and `limit` is in bytes."""
        self.path, self._limit = path, limit
        self.problem = ""
        """Why the recording ended early."""
        self._file = path.open("xb")
        # Without chunks, each message is on the disk once it is written, and survives a kill.
        self._writer, self._channels = Writer(self._file, use_chunking=False), dict[str, int]()
        self._types, self._time = types, 0
        self._queue = queue.SimpleQueue[tuple[int, Callable[[], list[Entry]], int] | None]()
        self._handed_in = self._done = 0
        self._thread = threading.Thread(target=self._run, name="recording", daemon=True)
        self._thread.start()

    def add(self, time: int, make: Callable[[], list[Entry]], size: int = 0) -> None:
        """`make` runs in the thread, and holds `size` bytes until then. This never waits."""
        waiting = self._handed_in - self._done + size
        if self._queue.qsize() >= _MAX_WAITING or waiting > _MAX_WAITING_BYTES:
            self.problem = self.problem or "the disk is too slow"
        if not self.problem:
            self._handed_in += size
            self._queue.put((time, make, size))

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(timeout=3)

    def _run(self) -> None:
        try:
            self._writer.start("ros2", "dreamzero_ros")
            while not self.problem and (item := self._queue.get()):
                time, make, size = item
                self._write(time, make())
                self._done += size
            self._writer.finish()
        except Exception as error:
            self.problem = self.problem or str(error)
        with suppress(OSError):
            self._file.close()

    def _write(self, time: int, entries: list[Entry]) -> None:
        if self._file.tell() + sum(len(data) for _, data in entries) + _FOOTER_BYTES > self._limit:
            self.problem = f"it has reached its limit of {self._limit / 2**20:g} MiB"
            return
        for topic, data in entries:
            if topic not in self._channels:
                kind, definition = self._types[topic]
                schema = self._writer.register_schema(kind, "ros2msg", definition.encode())
                metadata = {"offered_qos_profiles": ""}
                self._channels[topic] = self._writer.register_channel(
                    topic, "cdr", schema, metadata
                )
            self._time = max(self._time + 1, time)  # Readers sort by it, and our order matters.
            self._writer.add_message(self._channels[topic], self._time, data, self._time)
        self._file.flush()
