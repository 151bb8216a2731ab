"""Denoising one chunk: the noise schedule, step skipping, guidance and the solver."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
import torch
from diffusers import UniPCMultistepScheduler
from torch import Tensor

from dreamzero_ros.schema.sampling import SOLVER_STEPS, STEP_MASKS, Sampling

SHIFT = 5.0


class Pair(NamedTuple):
    """Samples or velocities of both streams, in float32."""

    video: Tensor
    actions: Tensor


class Network(Protocol):
    def __call__(self, sample: Pair, timesteps: Tensor, *, guided: bool) -> list[Pair]: ...


def noise_levels(final: float = 0.0) -> Tensor:
    """The 17 sigmas. With decoupled noise, the video's end at `final`."""
    u = 0.999 * (1 - np.arange(SOLVER_STEPS + 1) / SOLVER_STEPS)
    sigmas = torch.from_numpy(SHIFT * u / (1 + (SHIFT - 1) * u)).float()
    return sigmas * (sigmas[0] - final) / sigmas[0] + final if final else sigmas


def to_timesteps(sigmas: Tensor) -> Tensor:
    """The network is told whole numbers."""
    return (1000 * sigmas).long()


def _solver(sigmas: Tensor) -> UniPCMultistepScheduler:
    solver = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True)
    solver.set_timesteps(SOLVER_STEPS)
    # The library's own schedule differs from the reference's, and cannot end above zero.
    solver.sigmas, solver.timesteps = sigmas, to_timesteps(sigmas[:-1])
    solver.set_begin_index(0)
    return solver


class _Skipping:
    """Decides at which steps the network runs. The others reuse its last velocities."""

    def __init__(self, schedule: str) -> None:
        self._mask = STEP_MASKS.get(schedule)
        self.last_possible = self._mask[-1] if self._mask else SOLVER_STEPS - 1
        self._previous: Tensor | None = None

    def step_after(self, step: int, video_velocity: Tensor) -> int:
        if self._mask:
            return next((later for later in self._mask if later > step), SOLVER_STEPS)
        previous, self._previous = self._previous, video_velocity.flatten()
        if previous is None or step == self.last_possible:
            return step + 1
        # The only value that the host reads while denoising.
        cosine = float(torch.cosine_similarity(previous, self._previous, dim=0))
        skipped = 4 if cosine > 0.95 else 2 if cosine > 0.93 else 0
        return min(step + 1 + skipped, SOLVER_STEPS)


def denoise(
    network: Network, noise: Pair, sampling: Sampling, final_noise: float
) -> Iterator[tuple[int, Pair]]:
    """Yield each step that runs the network, with the sample that its velocities lead to.

    The last sample is the result. Its video's last step is guided only if `sampling.video` is set.
    """
    solvers = _solver(noise_levels(final_noise)), _solver(noise_levels())
    distinct = solvers if final_noise else solvers[:1]
    timesteps = torch.stack([solver.timesteps for solver in distinct], dim=1).to(noise.video.device)
    skipping = _Skipping(sampling.steps)
    sample, step = noise, 0
    while step < SOLVER_STEPS:
        now = timesteps[step].expand(len(noise.video), -1)
        # Guidance reaches the actions only through the video of a later step.
        guided = sampling.guidance != 1 and (sampling.video or step < skipping.last_possible)
        velocity, *negative = network(sample, now, guided=guided)
        if guided:
            difference = velocity.video - negative[0].video
            velocity = velocity._replace(video=negative[0].video + sampling.guidance * difference)
        following = skipping.step_after(step, velocity.video)
        for index in range(step, following):
            streams = zip(solvers, velocity, sample, strict=True)
            sample = Pair(*(s.step(v, s.timesteps[index], x).prev_sample for s, v, x in streams))
        yield step, sample
        step = following
