"""Keys and values that outlive a pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class KeysValues(NamedTuple):
    """Each is batch × tokens × heads × head size."""

    keys: Tensor
    values: Tensor
    bias: Tensor | None = None
    """Added to each key's attention logit."""


class LayerCache:
    """One layer's self-attention keys and values, allocated once and written in place.

    It has no length of its own: a pass says where its tokens start. A denoising pass writes
    behind the observed frames, where the next cache pass overwrites it. So nothing is copied,
    and an abandoned chunk leaves nothing to undo.
    """

    def __init__(self, shape: tuple[int, int, int, int], like: Tensor) -> None:
        self.keys = torch.empty(shape, dtype=like.dtype, device=like.device)
        self.values = torch.empty_like(self.keys)

    def write(self, start: int, keys: Tensor, values: Tensor) -> KeysValues:
        """Store tokens from `start` on, and return everything up to their end."""
        end = start + keys.shape[1]
        self.keys[:, start:end] = keys
        self.values[:, start:end] = values
        return KeysValues(self.keys[:, :end], self.values[:, :end])


@dataclass(frozen=True)
class Branch:
    """All that one guidance branch attends to, layer by layer."""

    video: Sequence[LayerCache]
    text: Sequence[KeysValues]
    image: Sequence[KeysValues]
