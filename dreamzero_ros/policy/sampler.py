"""Denoising one chunk: the noise schedule, step skipping and guidance (CFG)."""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dreamzero_ros.model.config import Config
from dreamzero_ros.model.device import to_device
from dreamzero_ros.policy.solver import TRAINING_TIMESTEPS, step_weights
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.sampling import SOLVER_STEPS, STEP_MASKS, Sampling

SHIFT = 5.0
"""Flow matching's shift of the schedule towards high noise."""

_DYNAMIC_SKIPS = ((0.95, 4), (0.93, 2))
"""Above each cosine similarity of two successive video velocities, so many steps are skipped."""


class VideoAndActions(NamedTuple):
    """The noise, a sample or the velocities of a chunk, in float32."""

    video: Tensor
    """1 × channels × latent frames × height × width."""
    actions: Tensor
    """1 × rows × the model's action width."""


Network = Callable[[VideoAndActions, Tensor, bool], Generator[Any, Any, list[VideoAndActions]]]
"""From a sample, its timesteps and whether it is guided to each branch's velocities.

It is a generator, so that its caller can batch the passes or abandon the chunk.
"""


def final_noise_level(config: Config, sampling: Sampling) -> float:
    """The noise level at which the video stops. It is 0 unless the noise is decoupled."""
    if sampling.video_final_noise is not None:
        return sampling.video_final_noise
    return config.final_noise if config.decoupled else 0.0


def check_sampling(sampling: Sampling, device: torch.device, two_devices: bool) -> None:
    """Refuse settings that these devices cannot follow."""
    if sampling.shared_cache and two_devices:
        raise InputError(
            "quality: fastest keeps one KV cache for both CFG branches, which two devices cannot "
            "share; give one device, or set quality to realtime"
        )
    if sampling.noise_source == "reference" and device.type != "cuda":
        raise InputError("noise_source: reference needs a CUDA GPU; choose portable")


def noise_levels(final: float = 0.0, sampling: Sampling = Sampling()) -> Tensor:  # noqa: B008
    """The sigma at the start of each solver step, and then the `final` one."""
    count = sampling.steps if isinstance(sampling.steps, int) else SOLVER_STEPS
    u = 0.999 * (1 - np.arange(count + 1) / count)
    levels = [*sampling.sigmas, 0] if sampling.sigmas else SHIFT * u / (1 + (SHIFT - 1) * u)
    sigmas = torch.tensor(levels, dtype=torch.float32)
    if final >= sigmas[0]:
        raise InputError(f"the first of the sigmas must be above the video's final noise, {final}")
    return sigmas * (sigmas[0] - final) / sigmas[0] + final if final else sigmas


def to_timesteps(sigmas: Tensor) -> Tensor:
    """The whole numbers by which the DiT is told these noise levels."""
    return (TRAINING_TIMESTEPS * sigmas).long()


def solve(sigmas: Tensor, noise: Tensor, velocities: Mapping[int, Tensor], steps: int) -> Tensor:
    """The sample after so many steps.

    `velocities` has the steps at which the network ran, in order. Each of the others repeats the
    velocity before it.
    """
    of_noise, *of_step = step_weights(tuple(sigmas.tolist()))[steps - 1]
    sample = of_noise * noise
    ends = [*velocities, steps][1:]
    for (first, velocity), end in zip(velocities.items(), ends, strict=True):
        sample.add_(velocity, alpha=sum(of_step[first:end]))
    return sample


class _StepSkipper:
    """Decides at which solver steps the DiT runs. The others reuse its last velocities."""

    def __init__(self, sampling: Sampling, count: int) -> None:
        self._count = count
        self._mask: Sequence[int] | None = range(count)
        if sampling.steps == "dynamic":
            self._mask = None
        elif not sampling.sigmas and sampling.steps in STEP_MASKS:
            self._mask = STEP_MASKS[str(sampling.steps)]
        self.last_possible = self._mask[-1] if self._mask else count - 1
        self._previous: Tensor | None = None

    def step_after(self, step: int, video_velocity: Tensor) -> int:
        """The next step that runs the DiT, or the number of steps if none does."""
        if self._mask:
            return next((later for later in self._mask if later > step), self._count)
        previous = self._previous
        self._previous = video_velocity.flatten()
        if previous is None or step == self.last_possible:
            return step + 1
        # This is the only value that the host reads while denoising.
        cosine = float(torch.cosine_similarity(previous, self._previous, dim=0))
        skipped = next((steps for least, steps in _DYNAMIC_SKIPS if cosine > least), 0)
        return min(step + 1 + skipped, self._count)


def denoise(
    network: Network, noise: VideoAndActions, sampling: Sampling, final_noise: float
) -> Generator[Any, Any, dict[int, VideoAndActions]]:
    """Denoise a chunk, yielding the passes that `network` needs.

    Returns each step that ran the DiT, with the sample that it led to. The last sample is the
    result. Its video's last step is guided only if `sampling.video` is set.
    """
    video_sigmas = noise_levels(final_noise, sampling)
    action_sigmas = noise_levels(0, sampling)
    distinct = torch.stack([video_sigmas, action_sigmas] if final_noise else [action_sigmas], dim=1)
    timesteps = to_device(to_timesteps(distinct[:-1]), noise.video.device)
    skipper = _StepSkipper(sampling, len(timesteps))
    video_velocities: dict[int, Tensor] = {}
    action_velocities: dict[int, Tensor] = {}
    samples: dict[int, VideoAndActions] = {}
    sample = noise
    step = 0
    while step < len(timesteps):
        # CFG reaches the actions only through the video of a later step.
        matters = sampling.video or step < skipper.last_possible
        early = sampling.guided_steps is None or len(samples) < sampling.guided_steps
        guided = sampling.guidance != 1 and matters and early
        velocity, *negative = yield from network(sample, timesteps[step, None], guided)
        if guided:
            difference = velocity.video - negative[0].video
            velocity = velocity._replace(video=negative[0].video + sampling.guidance * difference)
        video_velocities[step], action_velocities[step] = velocity
        following = skipper.step_after(step, velocity.video)
        sample = VideoAndActions(
            solve(video_sigmas, noise.video, video_velocities, following),
            solve(action_sigmas, noise.actions, action_velocities, following),
        )
        samples[step] = sample
        step = following
    return samples
