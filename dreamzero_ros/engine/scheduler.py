"""Whose chunk advances next. One thread calls `step`; any thread may hand in work."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from dreamzero_ros.policy.job import Job, advance
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.schema import Chunk, InputError
from dreamzero_ros.schema.errors import RefusedError

MAX_WAITING = 64
MAX_DEADLINE = 60.0
"""Seconds. No deadline lies in the past or further ahead, so every request comes to be first."""

T = TypeVar("T")

_log = logging.getLogger("dreamzero_ros")


@dataclass(eq=False)
class _Entry:
    job: Job
    deadline: float
    future: Future[Chunk] = field(default_factory=Future)
    chosen: bool = False


class Scheduler:
    """Earliest deadline first, one pass at a time. Cancelling a future aborts its chunk."""

    def __init__(self, pipeline: Pipeline, clock: Callable[[], float] = time.monotonic) -> None:
        self._pipeline = pipeline
        self._clock = clock
        self._lock = threading.Condition()
        self._entries: list[_Entry] = []
        self._chores: list[tuple[Callable[[], Any], Future[Any]]] = []
        self._preparations: list[Callable[[], None]] = []
        self._closed = False
        self.failing = False
        """Whether the last chunk that the model worked on ended in an error."""
        self.busy_since: float | None = None

    def submit(self, job: Job, deadline: float) -> Future[Chunk]:
        """`deadline` is in seconds from now. It replaces a waiting job of the same session."""
        entry = _Entry(job, self._clock() + min(max(deadline, 0), MAX_DEADLINE))
        with self._lock:
            waiting = [e for e in self._entries if not e.chosen and not e.future.cancelled()]
            if older := next((e for e in waiting if e.job.turns is job.turns), None):
                entry.deadline = min(entry.deadline, older.deadline)
                self._entries.remove(older)
                with suppress(InvalidStateError):
                    older.future.set_exception(
                        RefusedError("a newer observation replaced this one")
                    )
            elif len(waiting) >= MAX_WAITING:
                raise RefusedError(f"{MAX_WAITING} requests are waiting already; try again later")
            self._entries.append(entry)
            self._lock.notify()
        return entry.future

    def between_steps(self, chore: Callable[[], T]) -> Future[T]:
        """For whatever else touches a session. Chores run in order, before the next pass."""
        future = Future[T]()
        future.set_running_or_notify_cancel()  # Once asked for, it happens.
        with self._lock:
            self._chores.append((chore, future))
            self._lock.notify()
        return future

    def when_idle(self, preparation: Callable[[], None]) -> None:
        """For work that only shortens a later chunk. It runs once no chunk is waiting."""
        with self._lock:
            if preparation not in self._preparations:
                self._preparations.append(preparation)
            del self._preparations[:-MAX_WAITING]
            self._lock.notify()

    def step(self) -> None:
        """Do the chores, then one pass of the most urgent chunks, or else one preparation."""
        self.busy_since = self._clock()
        with self._lock:
            chores, self._chores, entries = self._chores, [], self._choose()
            idle = self._preparations and not entries
            preparation = self._preparations.pop(0) if idle else None
        for chore, future in chores:
            _settle(future, chore)
        if entries:
            advance(self._pipeline, [entry.job for entry in entries])
        for entry in entries:
            if entry.job.ended:
                self._end(entry)
        if preparation:
            try:
                preparation()
            except Exception as error:  # The chunk does that work itself, and can fail properly.
                _log.warning(f"preparing the next chunk failed: {error!r}")
        self.busy_since = None

    def run(self) -> None:
        """Until `close`."""
        while not self._closed:
            self.step()
            with self._lock:
                self._lock.wait_for(
                    lambda: self._entries or self._chores or self._preparations or self._closed
                )

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._lock.notify()

    def _choose(self) -> list[_Entry]:
        self._entries = [entry for entry in self._entries if not entry.future.cancelled()]
        oldest = {entry.job.turns: entry for entry in reversed(self._entries)}
        ready = [entry for entry in self._entries if oldest[entry.job.turns] is entry]
        urgent = sorted(ready, key=lambda entry: entry.deadline)[: self._pipeline.batch_size]
        for entry in urgent:
            entry.chosen = True
        return urgent

    def _end(self, entry: _Entry) -> None:
        with self._lock:
            self._entries.remove(entry)
        if not isinstance(entry.job.error, InputError | RefusedError):
            self.failing = entry.job.error is not None
        # From here on it cannot be cancelled, so no session moves on behind its client's back.
        if entry.future.set_running_or_notify_cancel():
            _settle(entry.future, entry.job.finish)


def _settle(future: Future[T], work: Callable[[], T]) -> None:
    try:
        result = work()
    except Exception as error:
        future.set_exception(error)
    else:
        future.set_result(result)
