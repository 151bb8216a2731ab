"""What `/healthz` says."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext

from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.session import InferenceSession
from dreamzero_ros.policy.warmup import single_step
from dreamzero_ros.schema.observation import blank_observation
from dreamzero_ros.serving.scheduler import Scheduler

STUCK_AFTER = 60.0
"""The seconds after which a single step of the model counts as stuck."""

_log = logging.getLogger("dreamzero_ros")


class Health:
    """Judges whether the model can compute chunks, and finds out when it can again."""

    def __init__(self, pipeline: Pipeline, scheduler: Scheduler) -> None:
        self._pipeline = pipeline
        self._scheduler = scheduler

    def problem(self) -> str:
        """What is wrong with the server, or "" if nothing is."""
        since = self._scheduler.busy_since
        if since is not None and time.monotonic() - since > STUCK_AFTER:
            return f"a step has been running for over {STUCK_AFTER:g} s"
        if not self._scheduler.failing:
            return ""
        # A load balancer sends a failing server nothing, so it has to find out by itself.
        self._scheduler.when_idle(self._probe)
        return "the last inference failed; see the server's log"

    def _probe(self, wanted: Callable[[], bool]) -> None:
        """Try a chunk, a short one because clients wait. No job needs its KV caches meanwhile."""
        if not (self._scheduler.failing and wanted()):
            return
        pipeline = self._pipeline
        try:
            with self._free_slot(), closing(InferenceSession(pipeline)) as session:
                session.step(blank_observation(pipeline.embodiment), single_step(pipeline.sampling))
        except Exception as error:
            _log.warning(f"the health check's own chunk failed: {error!r}")
        else:
            self._scheduler.failing = False

    def _free_slot(self) -> AbstractContextManager[None]:
        """If all slots are taken, borrow the one whose KV caches are quickest to compute again."""
        slots = self._pipeline.slots
        if not slots.full:
            return nullcontext()
        return min(slots, key=lambda caches: caches.prefilled).preempted()
