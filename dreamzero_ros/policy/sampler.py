"""Denoising one chunk: the noise schedule, step skipping, guidance and the solver."""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import numpy as np
import torch
from diffusers import UniPCMultistepScheduler
from torch import Tensor

from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.sampling import SOLVER_STEPS, STEP_MASKS, Sampling

SHIFT = 5.0


class Pair(NamedTuple):
    """Samples or velocities of both streams, in float32."""

    video: Tensor
    actions: Tensor


Network = Callable[[Pair, Tensor, bool], Generator[Any, Any, list[Pair]]]
"""From a sample, its timesteps and whether it is guided to each branch's velocities.

It is a generator, so that its caller can batch the passes or abandon the chunk.
"""


def noise_levels(final: float = 0.0, sampling: Sampling = Sampling()) -> Tensor:  # noqa: B008
    """A sigma for each step, and the last. With decoupled noise, the video's end at `final`."""
    count = sampling.steps if isinstance(sampling.steps, int) else SOLVER_STEPS
    u = 0.999 * (1 - np.arange(count + 1) / count)
    levels = [*sampling.sigmas, 0] if sampling.sigmas else SHIFT * u / (1 + (SHIFT - 1) * u)
    sigmas = torch.tensor(levels, dtype=torch.float32)
    if final >= sigmas[0]:
        raise InputError(f"the first of the sigmas must be above the video's final noise, {final}")
    return sigmas * (sigmas[0] - final) / sigmas[0] + final if final else sigmas


def to_timesteps(sigmas: Tensor) -> Tensor:
    """The network is told whole numbers."""
    return (1000 * sigmas).long()


def _solver(sigmas: Tensor) -> UniPCMultistepScheduler:
    solver = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True)
    solver.set_timesteps(len(sigmas) - 1)
    # The library's own schedule differs from the reference's, and cannot end above zero.
    solver.sigmas, solver.timesteps = sigmas, to_timesteps(sigmas[:-1])
    solver.set_begin_index(0)
    return solver


class _Skipping:
    """Decides at which steps the network runs. The others reuse its last velocities."""

    def __init__(self, sampling: Sampling, count: int) -> None:
        mask = None if sampling.sigmas else STEP_MASKS.get(str(sampling.steps))
        self._mask = None if sampling.steps == "dynamic" else mask or range(count)
        self._count, self.last_possible = count, self._mask[-1] if self._mask else count - 1
        self._previous: Tensor | None = None

    def step_after(self, step: int, video_velocity: Tensor) -> int:
        if self._mask:
            return next((later for later in self._mask if later > step), self._count)
        previous, self._previous = self._previous, video_velocity.flatten()
        if previous is None or step == self.last_possible:
            return step + 1
        # The only value that the host reads while denoising.
        cosine = float(torch.cosine_similarity(previous, self._previous, dim=0))
        skipped = 4 if cosine > 0.95 else 2 if cosine > 0.93 else 0
        return min(step + 1 + skipped, self._count)


def denoise(
    network: Network, noise: Pair, sampling: Sampling, final_noise: float
) -> Generator[Any, Any, dict[int, Pair]]:
    """Returns each step that ran the network, with the sample that its velocities led to.

    The last sample is the result. Its video's last step is guided only if `sampling.video` is set.
    """
    solvers = _solver(noise_levels(final_noise, sampling)), _solver(noise_levels(0, sampling))
    distinct = solvers if final_noise else solvers[:1]
    timesteps = torch.stack([solver.timesteps for solver in distinct], dim=1).to(noise.video.device)
    skipping = _Skipping(sampling, len(timesteps))
    sample, step, samples = noise, 0, {}
    while step < len(timesteps):
        # Guidance reaches the actions only through the video of a later step.
        guided = sampling.guidance != 1 and (sampling.video or step < skipping.last_possible)
        velocity, *negative = yield from network(sample, timesteps[step, None], guided)
        if guided:
            difference = velocity.video - negative[0].video
            velocity = velocity._replace(video=negative[0].video + sampling.guidance * difference)
        following = skipping.step_after(step, velocity.video)
        for index in range(step, following):
            streams = zip(solvers, velocity, sample, strict=True)
            sample = Pair(*(s.step(v, s.timesteps[index], x).prev_sample for s, v, x in streams))
        samples[step], step = sample, following
    return samples
