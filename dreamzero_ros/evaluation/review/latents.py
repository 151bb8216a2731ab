"""Turning a recording's latents into predicted images, with a checkpoint's VAE alone."""

from collections.abc import Iterable
from functools import lru_cache, partial

import numpy as np
import torch

from dreamzero_ros.data.chunks import RecordedChunk
from dreamzero_ros.data.episode import Episode
from dreamzero_ros.model.loading import choose_devices, load_vae
from dreamzero_ros.model.vae import IMAGES_PER_LATENT
from dreamzero_ros.policy.loading import read_checkpoint
from dreamzero_ros.policy.views import to_images
from dreamzero_ros.schema import CheckpointError
from dreamzero_ros.schema.options import ModelOptions


def decode_latents(episode: Episode, options: ModelOptions) -> None:
    """Give each chunk that has latents its images, which are decoded when they are asked for."""
    profile = episode.profile
    checkpoint = read_checkpoint(options, profile.embodiment, profile.framing)
    networks = checkpoint.networks
    device = choose_devices(options.device)[0]
    load_vae(networks, checkpoint.tensors, device)
    count = IMAGES_PER_LATENT * networks.config.backbone.num_frame_per_block
    windows = _windows(episode.chunks.values())

    @lru_cache(1)
    def video(window: int) -> np.ndarray:
        parts = [chunk.latents() for chunk in windows[window] if chunk.latents]
        latents = torch.from_numpy(np.concatenate(parts, axis=1))
        if len(latents) != networks.sizes.vae.channels:
            raise CheckpointError(f"{episode.name} was recorded with another model; give that one")
        with torch.no_grad():
            return to_images(networks.vae.decode(latents[None].to(device, networks.dtype))[0])

    def image(window: int, index: int) -> np.ndarray:
        return video(window)[1 + index]  # The first is what the cameras saw.

    for chunk in episode.chunks.values():
        chunk.no_prediction = "the latents since the model's last restart are not all recorded"
    for window, chunks in enumerate(windows):
        for index in range(count * len(chunks)):
            chunks[index // count].predicted.append(partial(image, window, index))


def _windows(chunks: Iterable[RecordedChunk]) -> list[list[RecordedChunk]]:
    """The VAE is causal, so a chunk is decoded with all since the last restart."""
    windows: list[list[RecordedChunk]] = [[]]
    for chunk in chunks:
        if chunk.restarted or chunk.latents is None:
            windows.append([])
        if chunk.latents and (windows[-1] or chunk.restarted):
            windows[-1].append(chunk)
    return [window for window in windows if window]
