"""Denoising one chunk: the noise schedule, step skipping and guidance (CFG)."""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dreamzero_ros.model.transfers import to_device
from dreamzero_ros.policy.solver import solve, to_timesteps
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.sampling import SOLVER_STEPS, STEP_MASKS, Sampling

SHIFT = 5.0


class VideoAndActions(NamedTuple):
    """Samples or velocities of both streams, in float32."""

    video: Tensor
    actions: Tensor


Network = Callable[[VideoAndActions, Tensor, bool], Generator[Any, Any, list[VideoAndActions]]]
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


class _Skipping:
    """Decides at which steps the network runs. The others reuse its last velocities."""

    def __init__(self, sampling: Sampling, count: int) -> None:
        mask = None if sampling.sigmas else STEP_MASKS.get(str(sampling.steps))
        self._mask = None if sampling.steps == "dynamic" else mask or range(count)
        self._count = count
        self.last_possible = self._mask[-1] if self._mask else count - 1
        self._previous: Tensor | None = None

    def step_after(self, step: int, video_velocity: Tensor) -> int:
        if self._mask:
            return next((later for later in self._mask if later > step), self._count)
        previous = self._previous
        self._previous = video_velocity.flatten()
        if previous is None or step == self.last_possible:
            return step + 1
        # The only value that the host reads while denoising.
        cosine = float(torch.cosine_similarity(previous, self._previous, dim=0))
        skipped = 4 if cosine > 0.95 else 2 if cosine > 0.93 else 0
        return min(step + 1 + skipped, self._count)


def denoise(
    network: Network, noise: VideoAndActions, sampling: Sampling, final_noise: float
) -> Generator[Any, Any, dict[int, VideoAndActions]]:
    """Returns each step that ran the network, with the sample that its velocities led to.

    The last sample is the result. Its video's last step is guided only if `sampling.video` is set.
    """
    video_sigmas, action_sigmas = noise_levels(final_noise, sampling), noise_levels(0, sampling)
    distinct = torch.stack([video_sigmas, action_sigmas] if final_noise else [action_sigmas], dim=1)
    timesteps = to_device(to_timesteps(distinct[:-1]), noise.video.device)
    skipping = _Skipping(sampling, len(timesteps))
    video_velocities: dict[int, Tensor] = {}
    action_velocities: dict[int, Tensor] = {}
    samples: dict[int, VideoAndActions] = {}
    sample, step = noise, 0
    while step < len(timesteps):
        # Guidance reaches the actions only through the video of a later step.
        matters = sampling.video or step < skipping.last_possible
        early = sampling.guided_steps is None or len(samples) < sampling.guided_steps
        guided = sampling.guidance != 1 and matters and early
        velocity, *negative = yield from network(sample, timesteps[step, None], guided)
        if guided:
            difference = velocity.video - negative[0].video
            velocity = velocity._replace(video=negative[0].video + sampling.guidance * difference)
        video_velocities[step], action_velocities[step] = velocity
        following = skipping.step_after(step, velocity.video)
        sample = VideoAndActions(
            solve(video_sigmas, noise.video, video_velocities, following),
            solve(action_sigmas, noise.actions, action_velocities, following),
        )
        samples[step] = sample
        step = following
    return samples
