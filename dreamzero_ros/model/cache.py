"""The KV cache, and the other keys and values that outlive a pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class KeysValues(NamedTuple):
    """What queries attend to. Keys and values are batch × tokens × heads × head size."""

    keys: Tensor
    values: Tensor
    bias: Tensor | None = None
    """Added to each key's attention logit."""

    def first(self, length: int) -> "KeysValues":
        """A view of the first `length` keys."""
        assert self.bias is not None
        return KeysValues(self.keys[:, :length], self.values[:, :length], self.bias[..., :length])


class KVCache:
    """One layer's self-attention keys and values, allocated once and written in place.

    It has no length of its own: a pass says where its tokens start. A denoising pass writes
    behind the observed frames, where the next prefill overwrites it. So nothing is copied,
    and an abandoned chunk leaves nothing to undo.
    """

    def __init__(self, shape: tuple[int, int, int, int], like: Tensor) -> None:
        self.keys = torch.empty(shape, dtype=like.dtype, device=like.device)
        self.values = torch.empty_like(self.keys)

    def write(self, start: int, keys: Tensor, values: Tensor, prefill: bool) -> KeysValues:
        """Store a pass's keys and values at token `start`, and return them with all before.

        Only a prefill's are sure to be kept.
        """
        end = start + keys.shape[1]
        _put(self.keys, start, keys)
        _put(self.values, start, values)
        return KeysValues(self.keys[:, :end], self.values[:, :end])


class Int8KVCache(KVCache):
    """A KV cache in int8, with a scale for each token and head. It is expanded layer by layer.

    A pass attends to its own tokens as they came, so only observed frames need room here.
    """

    def __init__(self, shape: tuple[int, int, int, int], like: Tensor) -> None:
        super().__init__(shape, like.new_empty((), dtype=torch.int8))
        self.key_scales, self.value_scales = (like.new_empty(*shape[:3], 1) for _ in range(2))

    def write(self, start: int, keys: Tensor, values: Tensor, prefill: bool) -> KeysValues:
        parts = []
        pairs = ((self.keys, self.key_scales, keys), (self.values, self.value_scales, values))
        for codes, scales, new in pairs:
            parts.append(torch.cat([codes[:, :start] * scales[:, :start], new], dim=1))
            if prefill:
                scale = (new.abs().amax(dim=-1, keepdim=True) / 127).clamp(min=1e-12)
                _put(codes, start, (new.float() / scale).round().clamp(-127, 127).to(torch.int8))
                _put(scales, start, scale)
        return KeysValues(*parts)


def _put(cache: Tensor, start: int, tokens: Tensor) -> None:
    # By index: compiled, an assignment to a slice would rewrite the whole cache.
    cache[:, torch.arange(start, start + tokens.shape[1], device=cache.device)] = tokens


@dataclass(frozen=True)
class BranchCache:
    """What one CFG branch attends to in each block: the KV cache, the prompt and the image."""

    video: Sequence[KVCache]
    text: Sequence[KeysValues] = ()
    image: Sequence[KeysValues] = ()
