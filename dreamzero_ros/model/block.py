"""One transformer block. Attribute names are the checkpoint's, apart from the fused `qkv`."""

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
    start: int
    """Where this pass's tokens go in the cache."""
    video_tokens: int


def attend(queries: Tensor, memory: KeysValues) -> Tensor:
    q, k, v = (x.transpose(1, 2) for x in (queries, memory.keys, memory.values))
    return F.scaled_dot_product_attention(q, k, v, memory.bias).transpose(1, 2).flatten(2)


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

    def forward(self, x: Tensor, shared: Pass, cache: LayerCache) -> Tensor:
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        q = rotate(self.norm_q(q).unflatten(-1, self.heads), shared.rotation)
        return self.o(attend(q, self._store(k, v, shared, cache)))

    def remember(self, x: Tensor, shared: Pass, cache: LayerCache) -> None:
        """Store the keys and values of `x`, and attend to nothing."""
        _, k, v = self.qkv(x).chunk(3, dim=-1)
        self._store(k, v, shared, cache)

    def _store(self, k: Tensor, v: Tensor, shared: Pass, cache: LayerCache) -> KeysValues:
        k = rotate(self.norm_k(k).unflatten(-1, self.heads), shared.rotation)
        return cache.write(shared.start, k, v.unflatten(-1, self.heads))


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

    def forward(self, x: Tensor, text: KeysValues, image: KeysValues) -> Tensor:
        q = self.norm_q(self.q(x)).unflatten(-1, self.heads)
        return self.o(attend(q, text) + attend(q, image))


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

    def forward(
        self, x: Tensor, shared: Pass, cache: LayerCache, text: KeysValues, image: KeysValues
    ) -> Tensor:
        m, n = (self.modulation + shared.time).unbind(2), shared.video_tokens
        attended = self.self_attn(affine(self.norm(x), 1 + m[1], m[0], n), shared, cache)
        x = affine(attended, m[2], x, n)
        x = x + self.cross_attn(self.norm3(x), text, image)
        return affine(self.ffn(affine(self.norm(x), 1 + m[4], m[3], n)), m[5], x, n)

    def remember(self, x: Tensor, shared: Pass, cache: LayerCache) -> None:
        m = (self.modulation + shared.time).unbind(2)
        h = affine(self.norm(x), 1 + m[1], m[0], shared.video_tokens)
        self.self_attn.remember(h, shared, cache)
