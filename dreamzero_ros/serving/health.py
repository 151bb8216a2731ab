"""What `/healthz` says."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from dreamzero_ros.engine.scheduler import Scheduler
from dreamzero_ros.policy import Session
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.slots import Slots
from dreamzero_ros.policy.warmup import blank_observation
from dreamzero_ros.schema import Sampling

STUCK_AFTER = 60.0

_log = logging.getLogger("dreamzero_ros")


class Health:
    def __init__(self, pipeline: Pipeline, sampling: Sampling, scheduler: Scheduler) -> None:
        self._pipeline = pipeline
        self._scheduler = scheduler
        # Clients wait for the probe, so it is short. Asking for the video runs both branches.
        self._one_step = replace(sampling, steps=1, sigmas=None, video=True)

    def trouble(self) -> str:
        """Empty if there is none."""
        since = self._scheduler.busy_since
        if since is not None and time.monotonic() - since > STUCK_AFTER:
            return f"a step has been running for over {STUCK_AFTER:g} s"
        if not self._scheduler.failing:
            return ""
        # A load balancer sends a failing server nothing, so it has to find out by itself.
        self._scheduler.when_idle(self._probe)
        return "the last inference failed; see the server's log"

    def _probe(self) -> None:
        """No chunk is under way, so no session needs its caches meanwhile."""
        if not self._scheduler.failing:
            return
        pipeline = self._pipeline
        try:
            with _free_slot(pipeline.slots), Session(pipeline, self._one_step, None) as session:
                session.step(blank_observation(pipeline.transforms.embodiment))
        except Exception as error:
            _log.warning(f"the health check's own chunk failed: {error!r}")
        else:
            self._scheduler.failing = False


@contextmanager
def _free_slot(slots: Slots) -> Iterator[None]:
    """Borrows one if need be. Its session keeps its history, and computes its caches again."""
    if not slots.full:
        yield
        return
    lender = min(slots, key=_prefills)
    lender._caches.release()
    slots.give_back(lender)
    try:
        yield
    finally:
        slots.take(lender)


def _prefills(session: Session) -> int:
    window = session._episode.window
    return len(window.observed) if window else 0
