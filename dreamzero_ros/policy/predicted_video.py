"""The video that the model predicts, kept as latents until someone wants to see it."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dreamzero_ros.model.device import device_guard
from dreamzero_ros.model.networks import Networks
from dreamzero_ros.model.vae import IMAGES_PER_LATENT
from dreamzero_ros.policy.views import to_images
from dreamzero_ros.schema.errors import RefusedError

KEPT_WINDOWS = 16

WindowLatents = tuple[Tensor, ...]
"""A window's first frame and each chunk's prediction, as 1 × channels × frames × height × width."""


@dataclass(frozen=True, eq=False)
class PredictedVideo:
    """A session's predictions up to one chunk. Any thread may decode them, at any later time."""

    networks: Networks
    windows: tuple[WindowLatents, ...]

    def decode_last_chunk(self) -> np.ndarray:
        """The newest chunk's images, as T×H×W×3 uint8 RGB."""
        # The VAE is causal, so the last prediction needs those before it.
        window = self.windows[-1]
        count = IMAGES_PER_LATENT * window[-1].shape[2]
        return self._decode(window)[-count:]

    def newest_latents(self) -> np.ndarray:
        """The newest chunk's prediction, as channels × frames × height × width.

        After a restart, the window's first frame comes before it.
        """
        window = self.windows[-1]
        newest = window if len(window) == 2 else window[-1:]
        return torch.cat(newest, dim=2)[0].float().cpu().numpy()

    def decode_all(self) -> np.ndarray:
        """The images of every window, as T×H×W×3 uint8 RGB."""
        return np.concatenate([self._decode(window) for window in self.windows])

    @torch.no_grad()
    def _decode(self, window: WindowLatents) -> np.ndarray:
        latents = torch.cat(window, dim=2).to(self.networks.device, self.networks.dtype)
        with device_guard(self.networks.device), suppress(torch.OutOfMemoryError):
            return to_images(self.networks.vae.decode(latents)[0])
        # Outside the handler, whose traceback would keep the decoder's memory from the next chunk.
        raise RefusedError("the GPU has no room to decode the predicted video; use a larger one")
