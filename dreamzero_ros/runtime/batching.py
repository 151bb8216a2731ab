"""Running the DiT's passes: in one batch where few tokens leave the device idle, or else in turn.

A batch exists for one pass only. Each row keeps its own KV cache, start frame and timestep.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch

from dreamzero_ros.model.transformer import BatchPart, Transformer
from dreamzero_ros.runtime.attention import preferring_kernel
from dreamzero_ros.runtime.runners import LocalRunner, PassInput, Runner, Stage, Velocities

MAX_BATCHED_JOBS = 8

_WORTH_BATCHING = 0.9
"""A batched step must take at most this share of the time of separate passes."""

_log = logging.getLogger("dreamzero_ros")


class ForwardPass(NamedTuple):
    """One prefill or denoising pass of one CFG branch. Running it twice does no harm."""

    runner: Runner
    given: PassInput


class Batcher:
    """Runs the passes of one or more jobs, and batches them if it is enabled."""

    def __init__(self, transformer: Transformer, attention: str, enabled: bool) -> None:
        self._transformer = transformer
        self._attention = attention
        self.enabled = enabled

    @property
    def max_jobs(self) -> int:
        """How many jobs advance together."""
        return MAX_BATCHED_JOBS if self.enabled else 1

    def keep_if_faster(self, time_a_step: Callable[[], float]) -> None:
        """Time a denoising step with batching and without, and stay enabled only if that pays."""
        self.enabled = True
        together = time_a_step()
        self.enabled = False
        apart = time_a_step()
        self.enabled = together <= _WORTH_BATCHING * apart
        _log.info(f"batching takes {together / apart:.0%} of the time; in use: {self.enabled}")

    def run(self, passes: Sequence[ForwardPass], stage: Stage) -> list[Any]:
        """Returns the velocities of each denoising pass, and None for each prefill."""
        groups: dict[object, list[int]] = {}
        for index, (runner, given) in enumerate(passes):
            # In one batch, two passes would write their own tokens to one place in a shared cache.
            apart = self.enabled and cast(LocalRunner, runner).shares_cache
            kind = (len(given.tensors), given.tensors[0].shape, apart)
            groups.setdefault(kind, []).append(index)
        results: dict[int, Velocities] = {}
        for indices in groups.values():
            alike = [passes[index] for index in indices]
            is_prefill = len(alike[0].given.tensors) == 1
            if is_prefill:
                with stage("cache pass"):
                    self._prefill(alike)
            else:
                with stage("denoising"):
                    results.update(zip(indices, self._denoise(alike), strict=True))
        return [results.get(index) for index in range(len(passes))]

    def _prefill(self, passes: Sequence[ForwardPass]) -> None:
        if not self.enabled:
            # In reverse, so that a second GPU is told first, and works meanwhile.
            for runner, given in reversed(passes):
                runner.prefill(given.tensors[0], given.start_frame)
            return
        video = torch.cat([given.tensors[0] for _, given in passes])
        with preferring_kernel(self._attention):
            self._transformer.prefill(video, _batch_parts(passes))

    def _denoise(self, passes: Sequence[ForwardPass]) -> list[Velocities]:
        if not self.enabled:
            started = [runner.start(given) for runner, given in passes]
            return [finish() for finish in started]
        *streams, timesteps = zip(*(given.tensors for _, given in passes), strict=True)
        # If one row has a timestep of its own for the actions, all rows need two.
        distinct = max(row.shape[1] for row in timesteps)
        inputs = [torch.cat(rows) for rows in streams]
        inputs.append(torch.cat([row.expand(1, distinct) for row in timesteps]))
        with preferring_kernel(self._attention):
            video, actions = self._transformer(*inputs, _batch_parts(passes))
        return list(zip(video.split(1), actions.split(1), strict=True))


def _batch_parts(passes: Sequence[ForwardPass]) -> list[BatchPart]:
    return [
        BatchPart(cast(LocalRunner, runner).cache, given.start_frame) for runner, given in passes
    ]
