"""One transformer block. Attribute names are the checkpoint's, apart from the fused `qkv`."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dreamzero_ros.model.cache import KeysValues, LayerCache
from dreamzero_ros.model.config import Backbone
from dreamzero_ros.model.rotary import Rotation, rotate


class Pass(NamedTuple):
    """What all blocks of one pass share."""

    time: Tensor
    """Batch × timesteps × 6 × width. A second timestep is that of the actions and the state."""
    rotation: Rotation
    video_tokens: int


class Memory(NamedTuple):
    """What one part of the batch attends to in one block."""

    cache: LayerCache
    start: int
    """Where this pass's tokens go in the cache."""
    text: KeysValues
    image: KeysValues


def attend(queries: Tensor, memories: Sequence[KeysValues]) -> Tensor:
    """Each part of the batch to its own memory, so that no cache is padded or copied."""
    parts = []
    for part, memory in zip(queries.chunk(len(memories)), memories, strict=True):
        q, k, v = (x.transpose(1, 2) for x in (part, memory.keys, memory.values))
        attended = F.scaled_dot_product_attention(q, k, v, memory.bias)
        parts.append(attended.transpose(1, 2).flatten(2))
    return torch.cat(parts) if len(parts) > 1 else parts[0]


def affine(x: Tensor, scale: Tensor, shift: Tensor, video_tokens: int) -> Tensor:
    """`x·scale + shift`, with one scale for each timestep and not for each token."""
    if scale.shape[1] == 1:
        return torch.addcmul(shift, x, scale)
    shifts = shift.split(1 if shift.shape[1] == 2 else [video_tokens, x.shape[1] - video_tokens], 1)
    spans = zip(shifts, x.tensor_split([video_tokens], 1), scale.split(1, 1), strict=True)
    return torch.cat([torch.addcmul(*span) for span in spans], dim=1)


class SelfAttention(nn.Module):
    def __init__(self, config: Backbone) -> None:
        super().__init__()
        self.heads = (config.num_heads, config.head_dim)
        self.qkv = nn.Linear(config.dim, 3 * config.dim)
        self.o = nn.Linear(config.dim, config.dim)
        self.norm_q = nn.RMSNorm(config.dim, config.eps)
        self.norm_k = nn.RMSNorm(config.dim, config.eps)

    def forward(self, x: Tensor, shared: Pass, memories: Sequence[Memory]) -> Tensor:
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        q = rotate(self.norm_q(q).unflatten(-1, self.heads), shared.rotation)
        return self.o(attend(q, self._store(k, v, shared, memories)))

    def remember(self, x: Tensor, shared: Pass, memories: Sequence[Memory]) -> None:
        """Store the keys and values of `x`, and attend to nothing."""
        _, k, v = self.qkv(x).chunk(3, dim=-1)
        self._store(k, v, shared, memories)

    def _store(
        self, k: Tensor, v: Tensor, shared: Pass, memories: Sequence[Memory]
    ) -> list[KeysValues]:
        k = rotate(self.norm_k(k).unflatten(-1, self.heads), shared.rotation)
        v, count = v.unflatten(-1, self.heads), len(memories)
        parts = zip(memories, k.chunk(count), v.chunk(count), strict=True)
        return [memory.cache.write(memory.start, keys, values) for memory, keys, values in parts]


class CrossAttention(nn.Module):
    def __init__(self, config: Backbone) -> None:
        super().__init__()
        self.heads = (config.num_heads, config.head_dim)
        self.q, self.k, self.v, self.o, self.k_img, self.v_img = (
            nn.Linear(config.dim, config.dim) for _ in range(6)
        )
        self.norm_q, self.norm_k, self.norm_k_img = (
            nn.RMSNorm(config.dim, config.eps) for _ in range(3)
        )

    def read_text(self, text: Tensor, bias: Tensor) -> KeysValues:
        keys, values = self.norm_k(self.k(text)), self.v(text)
        return KeysValues(keys.unflatten(-1, self.heads), values.unflatten(-1, self.heads), bias)

    def read_image(self, image: Tensor) -> KeysValues:
        keys, values = self.norm_k_img(self.k_img(image)), self.v_img(image)
        return KeysValues(keys.unflatten(-1, self.heads), values.unflatten(-1, self.heads))

    def forward(self, x: Tensor, memories: Sequence[Memory]) -> Tensor:
        q = self.norm_q(self.q(x)).unflatten(-1, self.heads)
        texts, images = [m.text for m in memories], [m.image for m in memories]
        return self.o(attend(q, texts) + attend(q, images))


class Block(nn.Module):
    def __init__(self, config: Backbone) -> None:
        super().__init__()
        self.modulation = nn.Parameter(torch.randn(1, 6, config.dim) / config.dim**0.5)
        self.norm = nn.LayerNorm(config.dim, config.eps, elementwise_affine=False)
        self.self_attn = SelfAttention(config)
        self.norm3 = nn.LayerNorm(config.dim, config.eps)
        self.cross_attn = CrossAttention(config)
        self.ffn = nn.Sequential(
            nn.Linear(config.dim, config.ffn_dim),
            nn.GELU("tanh"),
            nn.Linear(config.ffn_dim, config.dim),
        )

    def forward(self, x: Tensor, shared: Pass, memories: Sequence[Memory]) -> Tensor:
        m, n = (self.modulation + shared.time).unbind(2), shared.video_tokens
        attended = self.self_attn(affine(self.norm(x), 1 + m[1], m[0], n), shared, memories)
        x = affine(attended, m[2], x, n)
        x = x + self.cross_attn(self.norm3(x), memories)
        return affine(self.ffn(affine(self.norm(x), 1 + m[4], m[3], n)), m[5], x, n)

    def remember(self, x: Tensor, shared: Pass, memories: Sequence[Memory]) -> None:
        m = (self.modulation + shared.time).unbind(2)
        h = affine(self.norm(x), 1 + m[1], m[0], shared.video_tokens)
        self.self_attn.remember(h, shared, memories)
