"""The cache window: what the model remembers from one anchor frame until the next restart."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dreamzero_ros.model.cache import Branch
from dreamzero_ros.model.networks import Networks
from dreamzero_ros.model.transformer import Transformer
from dreamzero_ros.policy.sampler import Pair

_MASK_CHANNELS = 4


def encode_anchor(networks: Networks, anchor: Tensor) -> tuple[Tensor, Tensor | None]:
    """The anchor's latent, and the conditioning for the window if this variant has any."""
    if not networks.config.backbone.concat_first_frame_latent:
        return networks.vae.encode(anchor), None
    grey = anchor.new_zeros(*anchor.shape[:2], networks.config.num_frames - 1, *anchor.shape[3:])
    latents = networks.vae.encode(torch.cat([anchor, grey], dim=2))
    return latents[:, :, :1], conditioning_from(latents)


def conditioning_from(latents: Tensor) -> Tensor:
    """Put a mask, which marks the first frame as known, before the latents' channels."""
    mask = torch.zeros_like(latents[:, :_MASK_CHANNELS])
    mask[:, :, 0] = 1
    return torch.cat([mask, latents], dim=1)


@dataclass(frozen=True)
class Window:
    transformer: Transformer
    branches: tuple[Branch, ...]
    """The instruction's, then the negative prompt's if there is guidance."""
    conditioning: Tensor | None

    def remember(self, latents: Tensor, position: int) -> None:
        """Put observed frames into the cache, where they take the place of a prediction."""
        video = self._conditioned(latents, position)
        for branch in self.branches:
            self.transformer.remember(video, position, branch)

    def velocity(
        self, sample: Pair, timesteps: Tensor, *, negative: bool, state: Tensor, position: int
    ) -> Pair:
        video = self._conditioned(sample.video.to(state.dtype), position)
        actions, branch = sample.actions.to(state.dtype), self.branches[negative]
        velocities = self.transformer(video, actions, state, timesteps, position, branch)
        return Pair(*(velocity.float() for velocity in velocities))

    def _conditioned(self, latents: Tensor, position: int) -> Tensor:
        if self.conditioning is None:
            return latents
        frames = latents.shape[2]
        start = min(position, self.conditioning.shape[2] - frames)
        return torch.cat([latents, self.conditioning[:, :, start : start + frames]], dim=1)
