"""Running passes together, which pays where few tokens leave the device idle.

A batch exists for one pass only. Each row keeps its own cache, position and timestep.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch

from dreamzero_ros.model.transformer import Place, Transformer
from dreamzero_ros.runtime.attention import preferring
from dreamzero_ros.runtime.runners import LocalRunner, PassInput, Runner, Velocities


class Work(NamedTuple):
    """One pass of one branch. Running it twice does no harm."""

    runner: Runner
    given: PassInput


class Batcher(NamedTuple):
    """What runs a batch in place of its rows' own runners."""

    transformer: Transformer
    attention: str


def run(works: Sequence[Work], batcher: Batcher | None) -> list[Any]:
    """The velocities of each denoising pass, and None for each prefill."""
    kinds: dict[object, list[int]] = {}
    for index, work in enumerate(works):
        tensors = work.given.tensors
        kinds.setdefault((len(tensors), tensors[0].shape), []).append(index)
    results: dict[int, Velocities] = {}
    for indices in kinds.values():
        alike = [works[index] for index in indices]
        if len(alike[0].given.tensors) == 1:
            prefill(alike, batcher)
        else:
            results.update(zip(indices, denoise(alike, batcher), strict=True))
    return [results.get(index) for index in range(len(works))]


def prefill(works: Sequence[Work], batcher: Batcher | None) -> None:
    if batcher is None:
        for runner, given in reversed(works):  # A second GPU is told first, and works meanwhile.
            runner.prefill(given.tensors[0], given.position)
        return
    video = torch.cat([work.given.tensors[0] for work in works])
    with preferring(batcher.attention):
        batcher.transformer.prefill(video, _places(works))


def denoise(works: Sequence[Work], batcher: Batcher | None) -> list[Velocities]:
    if batcher is None:
        started = [work.runner.start(work.given) for work in works]
        return [finish() for finish in started]
    *streams, timesteps = zip(*(work.given.tensors for work in works), strict=True)
    distinct = max(row.shape[1] for row in timesteps)
    inputs = [torch.cat([*rows]) for rows in (*streams, (t.expand(1, distinct) for t in timesteps))]
    with preferring(batcher.attention):
        video, actions = batcher.transformer(*inputs, _places(works))
    return list(zip(video.split(1), actions.split(1), strict=True))


def _places(works: Sequence[Work]) -> list[Place]:
    return [Place(cast(LocalRunner, runner).branch, given.position) for runner, given in works]
