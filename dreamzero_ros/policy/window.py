"""The cache window: what the model remembers from one anchor frame until the next restart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat

import torch
from torch import Tensor

from dreamzero_ros.model.networks import Networks
from dreamzero_ros.model.vae import PICTURES_PER_LATENT
from dreamzero_ros.policy.branches import Runner
from dreamzero_ros.policy.sampler import Pair

_MASK_CHANNELS = 4


class Conditioning:
    """The anchor followed by grey pictures. A latent frame is encoded when first needed."""

    def __init__(self, latents: Iterator[Tensor], length: int) -> None:
        self._latents: Iterator[Tensor] | None = latents
        self._length, self._frames = length, list[Tensor]()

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


def encode_anchor(networks: Networks, anchor: Tensor) -> tuple[Tensor, Conditioning | None]:
    """The anchor's latent, and the conditioning for the window if this variant has any."""
    grey = anchor.new_zeros(()).expand(*anchor.shape[:2], PICTURES_PER_LATENT, *anchor.shape[3:])
    latents = networks.vae.encode_stream(chain([anchor], repeat(grey)))
    first, length = next(latents), 1 + (networks.config.num_frames - 1) // PICTURES_PER_LATENT
    conditioned = networks.config.backbone.concat_first_frame_latent
    return first, Conditioning(chain([first], latents), length) if conditioned else None


@dataclass(frozen=True)
class Window:
    runners: Sequence[Runner]
    """The instruction's, then the negative prompt's if there is guidance."""
    conditioning: Conditioning | None

    def remember(self, latents: Tensor, position: int) -> None:
        """Put observed frames into the cache, where they take the place of a prediction."""
        video = self._conditioned(latents, position)
        for runner in reversed(self.runners):  # A second GPU is told first, and works meanwhile.
            runner.remember(video, position)

    def velocity(
        self, sample: Pair, timesteps: Tensor, *, guided: bool, state: Tensor, position: int
    ) -> list[Pair]:
        """Of the instruction's branch, and if `guided` of the negative one."""
        video = self._conditioned(sample.video.to(state.dtype), position)
        inputs = video, sample.actions.to(state.dtype), state, timesteps
        passes = [runner.start(position, *inputs) for runner in self.runners[: 1 + guided]]
        return [Pair(*(velocity.float() for velocity in finish())) for finish in passes]

    def _conditioned(self, latents: Tensor, position: int) -> Tensor:
        if self.conditioning is None:
            return latents
        return torch.cat([latents, self.conditioning.frames(position, latents.shape[2])], dim=1)
