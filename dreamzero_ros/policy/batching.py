"""Running passes together, which pays where few tokens leave the device idle.

A batch exists for one pass only. Each row keeps its own cache, position and timestep.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from dreamzero_ros.model.kernels import attention_kernel
from dreamzero_ros.model.transformer import Place
from dreamzero_ros.policy.branches import LocalRunner, Runner, Velocities
from dreamzero_ros.policy.pipeline import Pipeline


class Work(NamedTuple):
    """One pass of one branch. Running it twice does no harm."""

    runner: Runner
    position: int
    inputs: tuple[Tensor, ...]
    """The video, and for a denoising pass also the actions, the state and the timesteps."""


def run(pipeline: Pipeline, works: Sequence[Work]) -> list[Any]:
    """The velocities of each denoising pass, and None for each cache pass."""
    kinds: dict[object, list[int]] = {}
    for index, work in enumerate(works):
        kinds.setdefault((len(work.inputs), work.inputs[0].shape), []).append(index)
    results: dict[int, Velocities] = {}
    for indices in kinds.values():
        alike = [works[index] for index in indices]
        if len(alike[0].inputs) == 1:
            remember(pipeline, alike)
        else:
            results.update(zip(indices, denoise(pipeline, alike), strict=True))
    return [results.get(index) for index in range(len(works))]


def remember(pipeline: Pipeline, works: Sequence[Work]) -> None:
    if not pipeline.batched:
        for work in reversed(works):  # A second GPU is told first, and works meanwhile.
            work.runner.remember(work.inputs[0], work.position)
        return
    video = torch.cat([work.inputs[0] for work in works])
    with attention_kernel(pipeline.runtime.attention):
        pipeline.networks.transformer.remember(video, _places(works))


def denoise(pipeline: Pipeline, works: Sequence[Work]) -> list[Velocities]:
    if not pipeline.batched:
        started = [work.runner.start(work.position, *work.inputs) for work in works]
        return [finish() for finish in started]
    *streams, timesteps = zip(*(work.inputs for work in works), strict=True)
    distinct = max(row.shape[1] for row in timesteps)
    inputs = [torch.cat([*rows]) for rows in (*streams, (t.expand(1, distinct) for t in timesteps))]
    with attention_kernel(pipeline.runtime.attention):
        video, actions = pipeline.networks.transformer(*inputs, _places(works))
    return list(zip(video.split(1), actions.split(1), strict=True))


def _places(works: Sequence[Work]) -> list[Place]:
    return [Place(cast(LocalRunner, work.runner).branch, work.position) for work in works]
