"""The cache window: what the model remembers from one anchor frame until the next restart."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, repeat

import numpy as np
import torch
from torch import Tensor

from dreamzero_ros.model.networks import Networks
from dreamzero_ros.model.vae import PICTURES_PER_LATENT, VideoEncoder
from dreamzero_ros.policy.pipeline import Pipeline

_MASK_CHANNELS = 4


class Conditioning:
    """The anchor followed by grey pictures. A latent frame is encoded when first needed."""

    def __init__(self, latents: Iterator[Tensor], length: int) -> None:
        self._latents: Iterator[Tensor] | None = latents
        self._length = length
        self._frames = list[Tensor]()

    def frames(self, position: int, count: int) -> Tensor:
        """With a mask, which marks the first frame as known, before the latents' channels."""
        start = min(position, self._length - count)
        while self._latents and len(self._frames) < start + count:
            latent = next(self._latents)
            mask = torch.full_like(latent[:, :_MASK_CHANNELS], float(not self._frames))
            self._frames.append(torch.cat([mask, latent], dim=1))
        if len(self._frames) == self._length:
            self._latents = None  # Frees the encoder's state.
        return torch.cat(self._frames[start : start + count], dim=2)

    def finish(self) -> None:
        """Encode all that is left. The encoder's state, which is large, is then freed."""
        self.frames(self._length - 1, 1)

    def attach(self, latents: Tensor, position: int) -> Tensor:
        return torch.cat([latents, self.frames(position, latents.shape[2])], dim=1)


def encode_anchor(networks: Networks, anchor: Tensor) -> tuple[Tensor, Conditioning | None]:
    """The anchor's latent, and the conditioning for the window if this variant has any."""
    grey = anchor.new_zeros(*anchor.shape[:2], PICTURES_PER_LATENT, *anchor.shape[3:])
    latents = map(VideoEncoder(networks.vae).push, chain([anchor], repeat(grey)))
    first, trained = next(latents), 1 + (networks.config.num_frames - 1) // PICTURES_PER_LATENT
    length = min(trained, networks.config.backbone.window_frames)
    conditioned = networks.config.backbone.concat_first_frame_latent
    return first, Conditioning(chain([first], latents), length) if conditioned else None


@dataclass(frozen=True)
class Window:
    """What was observed. The far larger caches can be computed from it again."""

    picture: np.ndarray
    """The anchor."""
    image: Tensor
    """Its CLIP features."""
    conditioning: Conditioning | None
    observed: tuple[Tensor, ...]
    """Latents: the anchor's, then those that each later call added."""

    @classmethod
    def begin(cls, pipeline: Pipeline, picture: np.ndarray) -> "Window":
        video = pipeline.video([picture])
        image = pipeline.networks.image_encoder(video[:, :, 0])
        anchor, conditioning = encode_anchor(pipeline.networks, video)
        return cls(picture, image, conditioning, (anchor,))

    def extended(self, latents: Tensor) -> "Window":
        return replace(self, observed=(*self.observed, latents))

    def finish_conditioning(self) -> None:
        """Before more is observed, so that a session never holds two states of the encoder."""
        if self.conditioning:
            self.conditioning.finish()

    def position(self, index: int | None = None) -> int:
        """Of `observed[index]`, or by default of the prediction that follows them all."""
        return sum(latents.shape[2] for latents in self.observed[:index])

    def conditioned(self, latents: Tensor, position: int) -> Tensor:
        return self.conditioning.attach(latents, position) if self.conditioning else latents
