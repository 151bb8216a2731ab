"""Turning a recording's latents into predicted images, with a checkpoint's VAE alone."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from dreamzero_ros.data.story import Story
from dreamzero_ros.data.trials import RecordedChunk
from dreamzero_ros.evaluation.pages import jpeg
from dreamzero_ros.model.loading import choose_devices, fill_vae
from dreamzero_ros.model.vae import IMAGES_PER_LATENT
from dreamzero_ros.policy.loading import read_checkpoint
from dreamzero_ros.policy.views import to_images
from dreamzero_ros.schema import CheckpointError
from dreamzero_ros.schema.options import ModelOptions


def decode_latents(story: Story, options: ModelOptions) -> None:
    """Give each chunk that has latents its images."""
    profile = story.settings.profile
    checkpoint = read_checkpoint(options, profile.embodiment, profile.framing)
    networks = checkpoint.networks
    device = choose_devices(options.device)[0]
    fill_vae(networks, checkpoint.tensors, device)
    count = IMAGES_PER_LATENT * networks.config.backbone.num_frame_per_block
    for window in _windows([chunk for trial in story.trials for chunk in trial.chunks]):
        parts = [
            np.frombuffer(story.spool.get(key), np.float32).reshape(shape)
            for key, shape in filter(None, (chunk.latents for chunk in window))
        ]
        latents = torch.from_numpy(np.concatenate(parts, axis=1))
        if len(latents) != networks.sizes.vae.channels:
            raise CheckpointError(f"{story.name} was recorded with another model; give that one")
        with torch.no_grad():
            images = to_images(networks.vae.decode(latents[None].to(device, networks.dtype))[0])
        for index, image in enumerate(images[1:]):  # The first is what the cameras saw.
            window[index // count].images.append(story.spool.put(jpeg(image)))


def _windows(chunks: Sequence[RecordedChunk]) -> Iterator[list[RecordedChunk]]:
    """The VAE is causal, so a chunk is decoded with all since the last restart."""
    window: list[RecordedChunk] = []
    for chunk in chunks:
        if window and (chunk.restarted or chunk.latents is None):
            yield window
            window = []
        if chunk.latents and (window or chunk.restarted):
            window.append(chunk)
    if window:
        yield window
