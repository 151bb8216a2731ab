"""The noise from which a chunk is denoised: drawn from a seed, or given by the caller."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from dreamzero_ros.model.device import to_device
from dreamzero_ros.policy.sampler import VideoAndActions
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.observation import checked_numbers

Noise = tuple[ArrayLike, ArrayLike]
"""A caller's own noise, for the video and for the actions."""

_MAX_NOISE = 100


class NoiseShapes(NamedTuple):
    """The shapes of a chunk's noise, without the batch axis."""

    video: tuple[int, ...]
    """Channels, latent frames, height and width."""
    actions: tuple[int, ...]
    """Rows, and the model's action width."""


def checked_noise(given: Noise, shapes: NoiseShapes) -> VideoAndActions:
    """A caller's own noise as tensors. They stay on the host, so any thread may call this."""
    parts = [checked_numbers(part, "noise", _MAX_NOISE) for part in given]
    if tuple(part.shape for part in parts) != shapes:
        raise InputError(f"noise must be two finite arrays of the shapes {tuple(shapes)}")
    return VideoAndActions(*(torch.from_numpy(part.astype(np.float32))[None] for part in parts))


@lru_cache(maxsize=4)
def drawn_noise(
    seed: int, source: str, shapes: NoiseShapes, device: torch.device
) -> VideoAndActions:
    """The noise of a seed, on the device. All chunks share it, so it must not be changed."""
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
