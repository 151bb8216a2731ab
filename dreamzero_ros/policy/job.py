"""A chunk that is being computed, and advancing several of them by one pass of the DiT."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from dreamzero_ros.model.device import current, wait_for
from dreamzero_ros.policy.episode import Commit, Episode, Program
from dreamzero_ros.policy.predicted_video import PredictedVideo
from dreamzero_ros.runtime.batching import ForwardPass
from dreamzero_ros.schema import Chunk
from dreamzero_ros.schema.errors import RefusedError

if TYPE_CHECKING:
    from dreamzero_ros.policy.policy import Policy


class Job:
    """One chunk in the making. Its episode moves on only in `finish`, so it can be dropped."""

    def __init__(self, episode: Episode, program: Program) -> None:
        self.episode = episode
        self.passes: list[ForwardPass] = []
        """What has to be run before the job can go on."""
        self.error: Exception | None = None
        self.video: PredictedVideo
        """What the model predicted. It is set by `finish`."""
        self._program = program
        self._turn: int | None = None
        self._commit: Commit | None = None

    @property
    def started(self) -> bool:
        return self._turn is not None

    @property
    def ended(self) -> bool:
        return self.error is not None or self._commit is not None

    def take_turn(self) -> None:
        """Start the job, or fail it if something newer has taken its episode over."""
        if not self.started:
            self._turn = self.episode.next_turn()
            self.resume(None)
        elif self._turn != self.episode.turn:
            self.fail(
                RefusedError("this chunk was abandoned by a later step, instruction or reset")
            )

    def resume(self, results: list[Any] | None) -> None:
        """Hand over the results of `passes`, and compute until the next ones are needed."""
        self.passes = []
        try:
            self.passes = self._program.send(results)
        except StopIteration as end:
            self._commit = end.value
        except Exception as error:  # It belongs to this job alone, and not to its batch.
            self.fail(error)

    def fail(self, error: Exception) -> None:
        self.error = error

    def finish(self) -> Chunk:
        """Move the episode on and return the chunk, or raise the error. The job must have ended."""
        self.take_turn()
        if self.error:
            raise self.error
        assert self._commit is not None
        chunk = self._commit()
        self.video = self.episode.predicted_video()
        return chunk


@torch.no_grad()
def advance(policy: "Policy", jobs: Sequence[Job]) -> None:
    """Run one prefill or denoising step of each job. Give at most `policy.batcher.max_jobs`."""
    with current(policy.device):
        for job in jobs:
            job.take_turn()
        _run_passes(policy, [job for job in jobs if not job.ended])


def _run_passes(policy: "Policy", jobs: Sequence[Job]) -> None:
    """If a batch fails, its jobs are run again one by one, so that only the faulty one fails."""
    passes = [forward_pass for job in jobs for forward_pass in job.passes]
    try:
        results = iter(policy.batcher.run(passes, policy.stage))
        # Or the host would queue a whole chunk, which could then not be abandoned.
        wait_for(policy.device)
    except Exception as error:
        if len(jobs) == 1:
            jobs[0].fail(error)
            return
    else:
        for job in jobs:
            job.resume([next(results) for _ in job.passes])
        return
    # Outside the handler, whose traceback would keep the failed batch's memory.
    for job in jobs:
        _run_passes(policy, [job])
