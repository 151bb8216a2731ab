"""Whose chunk advances next. One thread calls `step`; any thread may hand in work."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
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


class Scheduler:
    """Shares a pipeline between sessions: earliest deadline first, one pass of the DiT at a time.

    Cancelling a future aborts its job.
    """

    def __init__(self, pipeline: Pipeline, clock: Callable[[], float] = time.monotonic) -> None:
        self._pipeline = pipeline
        self._clock = clock
        self._lock = threading.Condition()
        self._futures: dict[Job, Future[Chunk]] = {}
        """Every job that has not ended, oldest first."""
        self._deadlines: dict[Job, float] = {}
        self._started: set[Job] = set()
        self._tasks: list[tuple[Callable[[], Any], Future[Any]]] = []
        self._preparations: list[Callable[..., None]] = []
        self._closed = False
        self.failing = False
        """Whether the model's last job ended in an error. The health probe also clears it."""
        self.busy_since: float | None = None

    def submit(self, job: Job, deadline: float) -> Future[Chunk]:
        """Queue a job that is due in `deadline` seconds. It replaces its session's waiting one."""
        due = self._clock() + min(max(deadline, 0), MAX_DEADLINE)
        future = Future[Chunk]()
        with self._lock:
            waiting = [
                other
                for other, its_future in self._futures.items()
                if other not in self._started and not its_future.cancelled()
            ]
            if older := next((other for other in waiting if other.caches is job.caches), None):
                due = min(due, self._deadlines[older])
                replaced = RefusedError("a newer observation replaced this one")
                with suppress(InvalidStateError):  # It may be cancelled at any time.
                    self._remove(older).set_exception(replaced)
            elif len(waiting) >= MAX_WAITING:
                raise RefusedError(f"{MAX_WAITING} requests are waiting already; try again later")
            self._futures[job] = future
            self._deadlines[job] = due
            self._lock.notify()
        return future

    def between_steps(self, task: Callable[[], T]) -> Future[T]:
        """Run `task` in the model's thread. Tasks run in order, before the next pass.

        Anything but a job that touches a session must come this way.
        """
        future = Future[T]()
        future.set_running_or_notify_cancel()  # Once asked for, it happens.
        with self._lock:
            self._tasks.append((task, future))
            self._lock.notify()
        return future

    def when_idle(self, preparation: Callable[..., None]) -> None:
        """Run work that only shortens a later chunk, once no job is waiting.

        It is given `wanted`, which turns false when a job comes. It is then run again later.
        """
        with self._lock:
            if preparation not in self._preparations:
                self._preparations.append(preparation)
            del self._preparations[:-MAX_WAITING]
            self._lock.notify()

    def step(self) -> None:
        """Do the tasks, then one pass of the most urgent chunks, or else one preparation."""
        self.busy_since = self._clock()
        with self._lock:
            tasks = self._tasks
            self._tasks = []
            jobs = self._choose()
            idle = self._preparations and not jobs
            preparation = self._preparations.pop(0) if idle else None
        for task, future in tasks:
            _resolve(future, task)
        if jobs:
            advance(self._pipeline, jobs)
        for job in jobs:
            if job.ended:
                self._end(job)
        if preparation:
            self._prepare(preparation)
        self.busy_since = None

    def run(self) -> None:
        """Step whenever there is work, until `close` is called."""
        while not self._closed:
            self.step()
            with self._lock:
                self._lock.wait_for(
                    lambda: self._futures or self._tasks or self._preparations or self._closed
                )

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._lock.notify()

    def _prepare(self, preparation: Callable[..., None]) -> None:
        try:
            preparation(wanted=self._is_idle)
        except Exception as error:  # The chunk does that work itself, and can fail properly.
            _log.warning(f"preparing the next chunk failed: {error!r}")
            return
        if not self._is_idle():  # It gave way, and goes on later.
            self.when_idle(preparation)

    def _is_idle(self) -> bool:
        return not (self._futures or self._tasks)

    def _choose(self) -> list[Job]:
        """The most urgent jobs, as many as advance together, and at most one for each session."""
        for job in [job for job, future in self._futures.items() if future.cancelled()]:
            self._remove(job)
        oldest = {job.caches: job for job in reversed(self._futures)}
        ready = [job for job in self._futures if oldest[job.caches] is job]
        ready.sort(key=lambda job: self._deadlines[job])
        urgent = ready[: self._pipeline.batcher.max_jobs]
        self._started.update(urgent)
        return urgent

    def _remove(self, job: Job) -> Future[Chunk]:
        del self._deadlines[job]
        self._started.discard(job)
        return self._futures.pop(job)

    def _end(self, job: Job) -> None:
        with self._lock:
            future = self._remove(job)
        if not isinstance(job.error, InputError | RefusedError):
            self.failing = job.error is not None
        # From here on it cannot be cancelled, so no session moves on behind its client's back.
        if future.set_running_or_notify_cancel():
            _resolve(future, job.finish)


def _resolve(future: Future[T], work: Callable[[], T]) -> None:
    try:
        result = work()
    except Exception as error:
        future.set_exception(error)
    else:
        future.set_result(result)
