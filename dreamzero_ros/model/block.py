"""One block of the DiT. Attribute names are the checkpoint's, apart from the fused `qkv`.

The block is three regions of arithmetic with attention between them. Only the regions are ever
compiled, so no compiled code depends on the attention kernel or on the length of the text.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dreamzero_ros.model.cache import KeysValues, KVCache
from dreamzero_ros.model.config import Backbone
from dreamzero_ros.model.rope import Rotation, rotate

AttentionKernel = Callable[[Tensor, KeysValues], Tensor]
"""The queries and the result are batch × tokens × heads × head size."""


class ForwardContext(NamedTuple):
    """What all blocks of one pass share."""

    time: Tensor
    """Batch × timesteps × 6 × width. A second timestep is that of the actions and the state."""
    rotation: Rotation
    is_robot: Tensor
    """Tokens × 1: true for the actions and the state, and false for the video."""
    prefill: bool
    """Whether later passes will attend to this one's tokens."""


class LayerContext(NamedTuple):
    """What one part of the batch attends to in one block."""

    cache: KVCache
    start: int
    """Where this pass's tokens go in the KV cache."""
    text: KeysValues
    image: KeysValues


class HalfBlock(NamedTuple):
    """A block's work up to its cross-attention, where the text first matters."""

    tokens: Tensor
    """Batch × tokens × width."""
    queries: Tensor
    """For the cross-attention: batch × tokens × heads × head size."""


def torch_attention(queries: Tensor, source: KeysValues) -> Tensor:
    """Attention by torch's own kernels. It is an `AttentionKernel`."""
    q, k, v = (x.transpose(1, 2) for x in (queries, source.keys, source.values))
    return F.scaled_dot_product_attention(q, k, v, source.bias).transpose(1, 2)


def attend(
    queries: Tensor, sources: Sequence[KeysValues], kernel: AttentionKernel = torch_attention
) -> Tensor:
    """Each part of the batch attends to its own source, so that no cache is padded or copied."""
    pairs = zip(queries.chunk(len(sources)), sources, strict=True)
    parts = [kernel(part, source).flatten(2) for part, source in pairs]
    return torch.cat(parts) if len(parts) > 1 else parts[0]


class SelfAttention(nn.Module):
    """The projections of self-attention, with RMS-normalized queries and keys, and RoPE."""

    def __init__(self, config: Backbone) -> None:
        super().__init__()
        self.heads = (config.num_heads, config.head_dim)
        self.kernel: AttentionKernel = torch_attention
        self.qkv = nn.Linear(config.dim, 3 * config.dim)
        self.o = nn.Linear(config.dim, config.dim)
        self.norm_q = nn.RMSNorm(config.dim, config.eps)
        self.norm_k = nn.RMSNorm(config.dim, config.eps)

    def project(self, x: Tensor, rotation: Rotation) -> tuple[Tensor, Tensor, Tensor]:
        """Queries and keys with RoPE, and values. Each is batch × tokens × heads × head size."""
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        q = rotate(self.norm_q(q).unflatten(-1, self.heads), rotation)
        k = rotate(self.norm_k(k).unflatten(-1, self.heads), rotation)
        return q, k, v.unflatten(-1, self.heads)


class CrossAttention(nn.Module):
    """The projections with which tokens attend to the prompt and to the first frame."""

    def __init__(self, config: Backbone) -> None:
        super().__init__()
        self.heads = (config.num_heads, config.head_dim)
        self.q = nn.Linear(config.dim, config.dim)
        self.k = nn.Linear(config.dim, config.dim)
        self.v = nn.Linear(config.dim, config.dim)
        self.o = nn.Linear(config.dim, config.dim)
        self.k_img = nn.Linear(config.dim, config.dim)
        self.v_img = nn.Linear(config.dim, config.dim)
        self.norm_q = nn.RMSNorm(config.dim, config.eps)
        self.norm_k = nn.RMSNorm(config.dim, config.eps)
        self.norm_k_img = nn.RMSNorm(config.dim, config.eps)

    def project_text(self, text: Tensor, bias: Tensor) -> KeysValues:
        """The keys and values of batch × tokens × width, with `bias` added to their logits."""
        keys, values = self.norm_k(self.k(text)), self.v(text)
        return KeysValues(keys.unflatten(-1, self.heads), values.unflatten(-1, self.heads), bias)

    def project_image(self, image: Tensor) -> KeysValues:
        """The keys and values of embedded CLIP features."""
        keys, values = self.norm_k_img(self.k_img(image)), self.v_img(image)
        return KeysValues(keys.unflatten(-1, self.heads), values.unflatten(-1, self.heads))

    def queries(self, x: Tensor) -> Tensor:
        return self.norm_q(self.q(x)).unflatten(-1, self.heads)


class Block(nn.Module):
    """Self-attention, cross-attention and a feed-forward layer, modulated by the timestep."""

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
        self, x: Tensor | HalfBlock, context: ForwardContext, layers: Sequence[LayerContext]
    ) -> Tensor:
        """Batch × tokens × width, from the same or from the result of `first_half`."""
        half = x if isinstance(x, HalfBlock) else self.first_half(x, context, layers)
        from_text = attend(half.queries, [layer.text for layer in layers])
        from_image = attend(half.queries, [layer.image for layer in layers])
        return self.after_attention(half.tokens, from_text, from_image, context)

    def first_half(
        self, x: Tensor, context: ForwardContext, layers: Sequence[LayerContext]
    ) -> HalfBlock:
        """Run self-attention, and stop before the text first matters."""
        queries, sources = self.before_attention(x, context, layers)
        return self.between_attentions(x, attend(queries, sources, self.self_attn.kernel), context)

    def before_attention(
        self, x: Tensor, context: ForwardContext, layers: Sequence[LayerContext]
    ) -> tuple[Tensor, list[KeysValues]]:
        """Write the KV caches. Returns the queries, and what each part of the batch attends to."""
        shift, scale = self._modulation(0, context), self._modulation(1, context)
        modulated = torch.addcmul(shift, self.norm(x), 1 + scale)
        queries, keys, values = self.self_attn.project(modulated, context.rotation)
        parts = zip(layers, keys.chunk(len(layers)), values.chunk(len(layers)), strict=True)
        sources = [layer.cache.write(layer.start, k, v, context.prefill) for layer, k, v in parts]
        return queries, sources

    def between_attentions(self, x: Tensor, attended: Tensor, context: ForwardContext) -> HalfBlock:
        """Add self-attention's result to the tokens, and project the cross-attention's queries."""
        x = torch.addcmul(x, self.self_attn.o(attended), self._modulation(2, context))
        return HalfBlock(x, self.cross_attn.queries(self.norm3(x)))

    def after_attention(
        self, x: Tensor, from_text: Tensor, from_image: Tensor, context: ForwardContext
    ) -> Tensor:
        """Add the cross-attention's results to the tokens, and run the feed-forward layer."""
        x = x + self.cross_attn.o(from_text + from_image)
        shift, scale = self._modulation(3, context), self._modulation(4, context)
        modulated = torch.addcmul(shift, self.norm(x), 1 + scale)
        return torch.addcmul(x, self.ffn(modulated), self._modulation(5, context))

    def _modulation(self, index: int, context: ForwardContext) -> Tensor:
        """One of the six shifts, scales and gates, as batch × tokens × width.

        If all tokens share a timestep, one row stands for them all.
        """
        rows = self.modulation[:, index] + context.time[:, :, index]
        if rows.shape[1] == 1:
            return rows
        return torch.where(context.is_robot, rows[:, 1:], rows[:, :1])
