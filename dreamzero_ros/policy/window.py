"""The window of latent frames that the DiT attends to.

A window begins at a restart with one image, its first frame. Each later chunk adds two latent
frames, until the window is full and the next restart is due.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, repeat

import numpy as np
import torch
from torch import Tensor

from dreamzero_ros.model.vae import IMAGES_PER_LATENT, VideoEncoder
from dreamzero_ros.policy.pipeline import Pipeline

_MASK_CHANNELS = 4


class Conditioning:
    """Wan's image-to-video conditioning: the latents of the first frame followed by grey images.

    Each latent frame is encoded when it is first needed.
    """

    def __init__(self, latents: Iterator[Tensor], length: int) -> None:
        self._latents: Iterator[Tensor] | None = latents
        self._length = length
        self._frames: list[Tensor] = []

    def frames(self, start_frame: int, count: int) -> Tensor:
        """So many latent frames, behind four mask channels that mark the first frame as known."""
        start = min(start_frame, self._length - count)
        while self._latents and len(self._frames) < start + count:
            latent = next(self._latents)
            mask = torch.full_like(latent[:, :_MASK_CHANNELS], float(not self._frames))
            self._frames.append(torch.cat([mask, latent], dim=1))
        if len(self._frames) == self._length:
            self._latents = None  # Frees the VAE's state.
        return torch.cat(self._frames[start : start + count], dim=2)

    def finish(self) -> Iterator[None]:
        """Encode all that is left, and yield after each frame. That frees the VAE's large state."""
        while len(self._frames) < self._length:
            self.frames(len(self._frames), 1)
            yield

    def attach(self, latents: Tensor, start_frame: int) -> Tensor:
        """Append the conditioning's channels to batch × channels × frames × height × width."""
        return torch.cat([latents, self.frames(start_frame, latents.shape[2])], dim=1)


def encode_first_frame(pipeline: Pipeline, image: Tensor) -> tuple[Tensor, Conditioning | None]:
    """The latent of a window's first frame, and its conditioning, which the 5B model lacks."""
    encoder = VideoEncoder(pipeline.networks.vae)

    def encode(images: Tensor) -> Tensor:
        with pipeline.stage("video encoder"):
            return encoder.push(images)

    first = encode(image)
    config = pipeline.networks.config
    if not config.backbone.concat_first_frame_latent:
        return first, None
    grey = image.new_zeros(*image.shape[:2], IMAGES_PER_LATENT, *image.shape[3:])
    trained_length = 1 + (config.num_frames - 1) // IMAGES_PER_LATENT
    length = min(trained_length, config.backbone.window_frames)
    # Unlike a generator, `map` can be asked again after an error, such as a lack of memory.
    return first, Conditioning(chain([first], map(encode, repeat(grey))), length)


@dataclass(frozen=True)
class Window:
    """What was observed since the last restart. The far larger KV caches follow from it."""

    first_canvas: np.ndarray
    clip_features: Tensor
    """Those of the first frame: 1 × 257 × width."""
    conditioning: Conditioning | None
    observed: tuple[Tensor, ...]
    """Latents, as 1 × channels × frames × height × width: the first frame's, then each chunk's."""
    max_chunks: int

    @classmethod
    def begin(cls, pipeline: Pipeline, canvas: np.ndarray) -> "Window":
        """Encode the first frame of a new window."""
        networks = pipeline.networks
        video = pipeline.stitcher.network_input([canvas], pipeline.device, pipeline.dtype)
        with pipeline.stage("image"):
            clip_features = networks.image_encoder(video[:, :, 0])
        latent, conditioning = encode_first_frame(pipeline, video)
        max_chunks = networks.config.backbone.window_chunks
        return cls(canvas, clip_features, conditioning, (latent,), max_chunks)

    @property
    def full(self) -> bool:
        return len(self.observed) >= self.max_chunks

    def extended(self, latents: Tensor) -> "Window":
        return replace(self, observed=(*self.observed, latents))

    def finish_conditioning(self) -> Iterator[None]:
        """Run this before more is observed, so that a session holds only one state of the VAE."""
        if self.conditioning:
            yield from self.conditioning.finish()

    def condition_prediction(self, frames: int) -> None:
        """Encode now what denoising so many latent frames would encode at its first pass."""
        if self.conditioning:
            self.conditioning.frames(self.start_frame(), frames)

    def start_frame(self, index: int | None = None) -> int:
        """The latent frame at which `observed[index]` begins, or by default the prediction."""
        return sum(latents.shape[2] for latents in self.observed[:index])

    def conditioned(self, latents: Tensor, start_frame: int) -> Tensor:
        """The DiT's video input for these latents."""
        return self.conditioning.attach(latents, start_frame) if self.conditioning else latents
