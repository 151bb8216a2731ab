"""The noise from which a chunk is denoised."""

from functools import lru_cache

import numpy as np
import torch
from numpy.typing import ArrayLike

from dreamzero_ros.model.transfers import to_device
from dreamzero_ros.policy.checks import checked_numbers
from dreamzero_ros.policy.sampler import VideoAndActions
from dreamzero_ros.schema import InputError, Sampling

Noise = tuple[ArrayLike, ArrayLike]
"""For the video and for the actions."""

Shapes = tuple[tuple[int, ...], tuple[int, ...]]

_MAX_NOISE = 100


def checked_noise(given: Noise, shapes: Shapes) -> VideoAndActions:
    """A caller's own noise, on the host."""
    parts = [checked_numbers(part, "noise", _MAX_NOISE) for part in given]
    if tuple(part.shape for part in parts) != shapes:
        raise InputError(f"noise must be two finite arrays of the shapes {shapes}")
    return VideoAndActions(*(torch.from_numpy(part.astype(np.float32))[None] for part in parts))


def check_source(sampling: Sampling, device: torch.device) -> None:
    if sampling.noise_source == "reference" and device.type != "cuda":
        raise InputError("noise_source: reference needs a CUDA GPU; choose portable")


def starting_noise(
    sampling: Sampling, given: VideoAndActions | None, shapes: Shapes, device: torch.device
) -> VideoAndActions:
    """On the device. Drawn noise is shared, so it must not be changed."""
    if given:
        return VideoAndActions(*(to_device(part, device) for part in given))
    return _drawn(int(sampling.seed), sampling.noise_source, shapes, device)


@lru_cache(maxsize=4)
def _drawn(seed: int, source: str, shapes: Shapes, device: torch.device) -> VideoAndActions:
    parts = []
    for shape in shapes:
        if source == "reference":
            generator = torch.Generator(device).manual_seed(seed)
            part = torch.randn(1, *shape, generator=generator, device=device, dtype=torch.bfloat16)
        else:
            generator = torch.Generator().manual_seed(seed)
            part = to_device(torch.randn(1, *shape, generator=generator), device)
        parts.append(part.float())
    return VideoAndActions(*parts)
