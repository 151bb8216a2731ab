"""A chunk that is being computed, and advancing several of them by one pass of the DiT."""

from collections.abc import Callable, Generator, Sequence
from typing import Any

import torch

from dreamzero_ros.model.device import device_guard, synchronize
from dreamzero_ros.policy.caches import WindowCaches
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.predicted_video import PredictedVideo
from dreamzero_ros.runtime.batching import ForwardPass
from dreamzero_ros.schema import Chunk
from dreamzero_ros.schema.errors import RefusedError

Commit = Callable[[], tuple[Chunk, PredictedVideo]]
"""Writes a finished chunk into its session, and returns it with the video predicted so far."""
ChunkCoroutine = Generator[list[ForwardPass], Any, Commit]
"""The computation of a chunk. It yields the passes that it needs, and is sent their results."""


class Job:
    """One chunk in the making. Its session moves on only in `finish`, so it can be dropped."""

    def __init__(self, coroutine: ChunkCoroutine, caches: WindowCaches) -> None:
        self.caches = caches
        """Its session's. Only one job at a time may write to them."""
        self.passes: list[ForwardPass] = []
        """What has to be run before the job can go on."""
        self.error: Exception | None = None
        self.video: PredictedVideo
        """What the model predicted. It is set by `finish`."""
        self._coroutine = coroutine
        self._generation: int | None = None
        self._commit: Commit | None = None

    @property
    def started(self) -> bool:
        return self._generation is not None

    @property
    def ended(self) -> bool:
        return self.error is not None or self._commit is not None

    def claim_caches(self) -> None:
        """Start the job, or fail it if something newer has taken its caches over."""
        if not self.started:
            self._generation = self.caches.next_generation()
            self.resume(None)
        elif self._generation != self.caches.generation:
            self.error = RefusedError(
                "this chunk was abandoned by a later step, instruction or reset"
            )

    def resume(self, results: list[Any] | None) -> None:
        """Hand over the results of `passes`, and compute until the next ones are needed."""
        self.passes = []
        try:
            self.passes = self._coroutine.send(results)
        except StopIteration as end:
            self._commit = end.value
        except Exception as error:  # It belongs to this job alone, and not to its batch.
            self.error = error

    def finish(self) -> Chunk:
        """Move the session on and return the chunk, or raise the error. The job must have ended."""
        self.claim_caches()
        if self.error:
            raise self.error
        assert self._commit is not None
        chunk, self.video = self._commit()
        return chunk


@torch.no_grad()
def advance(pipeline: Pipeline, jobs: Sequence[Job]) -> None:
    """Run one prefill or denoising step of each job. Give at most `pipeline.batcher.max_jobs`."""
    with device_guard(pipeline.device):
        for job in jobs:
            job.claim_caches()
        _run_passes(pipeline, [job for job in jobs if not job.ended])


def _run_passes(pipeline: Pipeline, jobs: Sequence[Job]) -> None:
    """If a batch fails, its jobs are run again one by one, so that only the faulty one fails."""
    passes = [forward_pass for job in jobs for forward_pass in job.passes]
    try:
        results = iter(pipeline.batcher.run(passes, pipeline.stage))
        # Or the host would queue a whole chunk, which could then not be abandoned.
        synchronize(pipeline.device)
    except Exception as error:
        if len(jobs) == 1:
            jobs[0].error = error
            return
    else:
        for job in jobs:
            job.resume([next(results) for _ in job.passes])
        return
    # Outside the handler, whose traceback would keep the failed batch's memory.
    for job in jobs:
        _run_passes(pipeline, [job])
