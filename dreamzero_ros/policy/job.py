"""A chunk in the making, and advancing several of them by one pass."""

from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np
import torch

from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.runtime import batching
from dreamzero_ros.runtime.card import current
from dreamzero_ros.schema import Chunk
from dreamzero_ros.schema.errors import RefusedError

Video = Callable[[], np.ndarray]
Commit = Callable[[], tuple[Chunk, Video]]
Program = Generator[list[batching.Work], list[Any], Commit]
"""It yields the passes that it needs and is sent their results."""


class Turns:
    """Only a session's newest job may touch its caches."""

    def __init__(self) -> None:
        self.current = 0

    def next(self) -> int:
        self.current += 1
        return self.current


class Job:
    """It holds all of a request's state. Its session moves on only in `finish`."""

    def __init__(self, turns: Turns, program: Program) -> None:
        self.turns = turns
        self._program = program
        self._turn = 0
        self.works: list[batching.Work] = []
        self.error: Exception | None = None
        self.video: Video
        """After `finish`, what decodes the predicted pictures."""
        self._commit: Commit | None = None

    @property
    def ended(self) -> bool:
        return self.error is not None or self._commit is not None

    @property
    def started(self) -> bool:
        return self._turn > 0

    def take_turn(self) -> None:
        if not self.started:
            self._turn = self.turns.next()
            self.resume(None)
        elif self._turn != self.turns.current:
            self.error = RefusedError(
                "this chunk was abandoned by a later step, instruction or reset"
            )

    def finish(self) -> Chunk:
        """Once it has ended. Raises its error, if it has one."""
        self.take_turn()
        if self.error:
            raise self.error
        assert self._commit is not None
        chunk, self.video = self._commit()
        return chunk

    def resume(self, results: Any) -> None:
        self.works = []
        try:
            self.works = self._program.send(results)
        except StopIteration as end:
            self._commit = end.value
        except Exception as error:  # It belongs to this request alone.
            self.error = error


@torch.no_grad()
def advance(pipeline: Pipeline, jobs: Sequence[Job]) -> None:
    """One prefill or denoising step of each. At most `pipeline.batch_size` of them."""
    with current(pipeline.networks.device):
        for job in jobs:
            job.take_turn()
        _run(pipeline, [job for job in jobs if not job.ended])


def _run(pipeline: Pipeline, jobs: Sequence[Job]) -> None:
    try:
        results = iter(batching.run([work for job in jobs for work in job.works], pipeline.batcher))
        pipeline.wait_for_device()
    except Exception as error:
        if len(jobs) == 1:
            jobs[0].error = error
    else:
        for job in jobs:
            job.resume([next(results) for _ in job.works])
        return
    # Outside the handler, whose traceback would keep the failed batch's memory.
    for job in jobs if len(jobs) > 1 else ():
        _run(pipeline, [job])
