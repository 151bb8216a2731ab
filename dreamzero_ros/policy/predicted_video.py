"""The predicted video of an episode, kept as latents until someone wants to see it."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from dreamzero_ros.model.networks import Networks
from dreamzero_ros.model.vae import PICTURES_PER_LATENT
from dreamzero_ros.policy.views import to_pictures
from dreamzero_ros.runtime.card import current
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.errors import RefusedError

KEPT_WINDOWS = 16


class PredictedVideo:
    def __init__(self, networks: Networks) -> None:
        self._networks = networks
        self._windows: deque[list[Tensor]] = deque(maxlen=KEPT_WINDOWS)

    def add(self, prediction: Tensor, anchor: Tensor | None) -> None:
        """An `anchor` begins a new window."""
        if anchor is not None:
            self._windows.append([anchor.float()])
        self._windows[-1].append(prediction)

    @property
    def window(self) -> list[Tensor]:
        """The newest window's anchor and predictions."""
        return list(self._windows[-1]) if self._windows else []

    def decoder(self, whole: bool) -> Callable[[], np.ndarray]:
        """Decodes what there is now, also from another thread while the session moves on."""
        if not self._windows:
            raise DreamZeroError("there is no video yet; take a step first")
        windows = [list(window) for window in self._windows]
        if whole:
            return lambda: np.concatenate([self._decode(window) for window in windows])
        # The decoder is causal, so the last prediction needs those before it.
        return lambda: self._decode(windows[-1])[-PICTURES_PER_LATENT * windows[-1][-1].shape[2] :]

    @torch.no_grad()
    def _decode(self, window: list[Tensor]) -> np.ndarray:
        latents = torch.cat(window, dim=2).to(self._networks.device, self._networks.dtype)
        with current(self._networks.device), suppress(torch.OutOfMemoryError):
            return to_pictures(self._networks.vae.decode(latents)[0])
        # Outside the handler, whose traceback would keep the decoder's memory from the next chunk.
        raise RefusedError("the GPU has no room to decode the predicted video; use a larger one")
