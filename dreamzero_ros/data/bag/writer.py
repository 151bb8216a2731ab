"""Writing an MCAP bag in a thread, so that no trouble with the disk reaches the robot."""

import errno
import queue
import shutil
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Literal, NamedTuple

from dreamzero_ros.data.bag import metadata
from dreamzero_ros.data.bag.mcap_writer import Entry, McapWriter
from dreamzero_ros.data.bag.metadata import Topic
from dreamzero_ros.data.bag.storage.stretches import JITTER

Trouble = Literal["recording_ended", "recording_gap"]
Note = Callable[[Trouble, str, int], list[Entry]]
"""Makes the messages that keep a trouble's cause in the bag, given its time."""

FILE_BYTES = 1 << 30
"""At this size the bag goes on in a new file."""
RESERVE_BYTES = 1 << 30
"""So much of the disk stays free for other programs, or a twentieth of a small one."""

_MAX_WAITING = 1 << 16
_MAX_WAITING_BYTES = 512 << 20
"""With more items or bytes than these in the queue, the disk is too slow."""
_DESCRIBE_SECONDS = 5.0
"""How often the counts in metadata.yaml are brought up to date."""
_FLUSH_SECONDS = 0.5
"""A kill loses what is not flushed. MCAP indexes only its chunks, and a flush ends one."""
_LONGEST_PAUSE = 2.0
"""The most seconds for which a pause keeps an item waiting."""
_PAUSE_BACKLOG = 0.25
"""At this share of the queue's bytes, a pause ends."""
_STALLED_SECONDS = 30.0
"""Closing gives up on a disk that takes nothing for so long."""


class _Item(NamedTuple):
    """The arguments of one call of `BagWriter.add`, on their way to the thread."""

    time: int
    make: Callable[[], list[Entry]]
    size: int
    flush: bool
    added_at: float


class BagWriter:
    """Writes MCAP files from a queue, in a thread of its own.

    It begins a new file at `FILE_BYTES`, and when the clock is set back. Each one begins with the
    latched topics, so that it can be read alone.
    """

    def __init__(
        self, path: Path, topics: Mapping[str, Topic], limit: int = 0, note: Note = lambda *_: []
    ) -> None:
        """Create the first file. All together may grow to `limit` bytes, unless that is 0.

        The folder's metadata.yaml will describe them, unless another program wrote it.
        """
        self.path = path
        self._topics = topics
        self._limit = limit
        self._note = note
        self.problem = ""
        """Why the recording ended early."""
        self._check_room()
        self._file = McapWriter(path, topics)
        self._contents = [self._file.contents]
        self._first_described = 0
        """The first file since the clock was set back. `ros2 bag play` cannot go back in time."""
        self._earlier_bytes = 0
        self._latched: dict[str, bytes] = {}
        self._described: set[str] = set()
        """The topics of the newest file that metadata.yaml names."""
        self._describe_at = 0.0
        self._time = 0
        self._flush_at = 0.0
        self._queue = queue.SimpleQueue[_Item | None]()
        self._bytes_queued = 0
        self._bytes_done = 0
        self._is_dropping = False
        self._unpaused = threading.Event()
        self._unpaused.set()
        self._thread = threading.Thread(target=self._run, name="recording", daemon=True)
        self._thread.start()

    def add(
        self, time: int, make: Callable[[], list[Entry]], size: int = 0, flush: bool = False
    ) -> None:
        """Queue the messages that `make` returns, to be logged at `time`. This never waits.

        `make` runs in the thread, and holds `size` bytes of memory until then. With `flush`, the
        messages go to the disk at once, and not within half a second. While the disk is too slow,
        those with a `size` are dropped.
        """
        if self.problem:
            return
        waiting = self._bytes_queued - self._bytes_done
        if waiting + size > _PAUSE_BACKLOG * _MAX_WAITING_BYTES:
            self.resume()
        # Until half of the room is free again, so that there is one gap and not many.
        room = _MAX_WAITING_BYTES // 2 if self._is_dropping else _MAX_WAITING_BYTES
        if self._queue.qsize() >= _MAX_WAITING or (size and waiting + size > room):
            if not self._is_dropping:
                why = f"the disk of {self.path.parent} was too slow, so images and calls are lost"
                gap = self._note("recording_gap", why, time)
                self._queue.put(_Item(time, lambda: gap, 0, False, monotonic()))
            self._is_dropping = True
            return
        self._is_dropping &= not size
        self._bytes_queued += size
        self._queue.put(_Item(time, make, size, flush, monotonic()))

    def pause(self) -> None:
        """Leave the processor and Python's GIL to more urgent work, as long as the queue allows."""
        self._unpaused.clear()

    def resume(self) -> None:
        self._unpaused.set()

    def close(self) -> None:
        """Write all that is queued, and finish the file."""
        self.resume()
        self._queue.put(None)
        waiting = None
        while self._thread.is_alive() and waiting != (waiting := self._queue.qsize()):
            self._thread.join(_STALLED_SECONDS)

    def _run(self) -> None:
        try:
            while item := self._next_item():
                self._unpaused.wait(max(0, item.added_at + _LONGEST_PAUSE - monotonic()))
                self._write(item.time, item.make())
                self._bytes_done += item.size
                if item.flush:
                    self._flush()
        except Exception as error:
            self._end(error)
        try:
            self._file.finish()
            self._describe()
        except (OSError, ValueError) as error:
            self.problem = self.problem or self._cause(error)

    def _end(self, error: Exception) -> None:
        self.problem = self._cause(error)
        with suppress(OSError, ValueError):  # The file may be beyond writing.
            self._file.write(self._time, self._note("recording_ended", self.problem, self._time))

    def _cause(self, error: Exception) -> str:
        return f"{self.path.parent}: {getattr(error, 'strerror', None) or error}"

    def _next_item(self) -> _Item | None:
        """Wait for an item, and flush meanwhile when that is due. None means that we are closed."""
        if not self._file.is_flushed:
            with suppress(queue.Empty):
                if (left := self._flush_at - monotonic()) > 0:
                    return self._queue.get(timeout=left)
            self._flush()
        return self._queue.get()

    def _write(self, time: int, entries: list[Entry]) -> None:
        went_back = time < self._time - JITTER
        if went_back:
            self._first_described = len(self._contents)
        if went_back or self._file.size > FILE_BYTES:
            self._begin_file(time)
        self._time = time
        if 0 < self._limit < self._earlier_bytes + self._file.size + self._file.growth(entries):
            raise OSError(errno.EFBIG, f"it has reached its limit of {self._limit / 2**20:g} MiB")
        if self._file.is_flushed:
            self._flush_at = monotonic() + _FLUSH_SECONDS
        self._file.write(time, entries)
        self._latched |= {name: data for name, data in entries if self._topics[name].latched}

    def _begin_file(self, time: int) -> None:
        path = self.path.with_suffix(f".{len(self._contents) + 1}.mcap")
        finished, self._file = self._file, McapWriter(path, self._topics)
        self._contents.append(self._file.contents)
        self._earlier_bytes += finished.size
        self._described = set()
        self._file.write(time, list(self._latched.items()))
        finished.finish()

    def _flush(self) -> None:
        self._file.flush()
        # A player leaves out any topic that is not named, whereas counts may be a little old.
        if self._file.contents.counts.keys() != self._described or monotonic() >= self._describe_at:
            self._describe()
        self._check_room()

    def _check_room(self) -> None:
        total, _, free = shutil.disk_usage(self.path.parent)
        if free < (reserve := min(RESERVE_BYTES, total // 20)):
            text = f"under {reserve >> 20} MiB are free on its disk, which are kept in reserve"
            raise OSError(errno.ENOSPC, text)

    def _describe(self) -> None:
        """Write the folder's metadata.yaml."""
        if self._file.contents.counts and not metadata.is_foreign(self.path.parent):
            metadata.write(self.path.parent, self._topics, self._contents[self._first_described :])
            self._described = set(self._file.contents.counts)
            self._describe_at = monotonic() + _DESCRIBE_SECONDS
