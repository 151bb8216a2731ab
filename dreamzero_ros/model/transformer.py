"""The causal video-and-action transformer, or DiT.

It holds weights only. Video is batch × channels × frames × height × width, and `start_frame` is the
index of its first frame in the window. A batch has one equal part for each `BatchPart`.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dreamzero_ros.model.block import Block, ForwardContext, HalfBlock, LayerContext
from dreamzero_ros.model.cache import BranchCache, Int8KVCache, KeysValues, KVCache
from dreamzero_ros.model.config import Config
from dreamzero_ros.model.heads import PATCH, ActionEncoder, ImageEmbedding, RobotMlp, VideoHead
from dreamzero_ros.model.rope import Rotation, angles, rotation

TEXT_ROWS = 512
"""The length to which training padded every prompt."""

Grid = tuple[int, int, int]
"""The frames, rows and columns of a pass's video tokens."""


class BatchPart(NamedTuple):
    """One part of a batch: the CFG branch that it attends to, and where its frames begin."""

    cache: BranchCache
    start_frame: int


class Stem(NamedTuple):
    """A denoising pass up to its first cross-attention. No text affects it, so CFG shares it."""

    tokens: Tensor
    queries: Tensor
    time: Tensor
    """Batch × timesteps × width."""
    modulation: Tensor
    """Batch × timesteps × 6 × width."""


def stored_parts(name: str, tensor: Tensor) -> dict[str, Tensor]:
    """Split a weight's rows by the checkpoint's keys. Our fused `qkv` is stored as three."""
    parts = "qkv" if ".qkv." in name else [""]
    keys = (name.replace(".qkv.", f".{part}.") for part in parts)
    return dict(zip(keys, tensor.chunk(len(parts)), strict=True))


class Transformer(nn.Module):
    """The DiT. It prefills a KV cache with observed frames, and denoises video and actions.

    Attribute names are the checkpoint's.
    """

    def __init__(self, config: Config, text_dim: int, image_dim: int, robot_dim: int) -> None:
        super().__init__()
        self.config = config
        backbone = config.backbone
        dim = backbone.dim
        patch = (1, PATCH, PATCH)
        self.patch_embedding = nn.Conv3d(backbone.in_dim, dim, patch, patch)
        self.action_encoder = ActionEncoder(config.action_dim, dim)
        self.state_encoder = RobotMlp(config.max_state_dim, robot_dim, dim)
        self.time_embedding = nn.Sequential(
            nn.Linear(backbone.freq_dim, dim), nn.SiLU(), nn.Linear(dim, dim)
        )
        self.time_projection = nn.Sequential(nn.SiLU(), nn.Linear(dim, 6 * dim))
        self.text_embedding = nn.Sequential(
            nn.Linear(text_dim, dim), nn.GELU("tanh"), nn.Linear(dim, dim)
        )
        self.img_emb = ImageEmbedding(image_dim, dim)
        self.blocks = nn.ModuleList(Block(backbone) for _ in range(backbone.num_layers))
        self.head = VideoHead(backbone)
        self.action_decoder = RobotMlp(dim, robot_dim, config.action_dim)
        self.always_two_timesteps = False
        """Whether the actions get a timestep of their own even where it is the video's."""
        # Never evicted, because CUDA graphs hold the tables' addresses. A window has only a few.
        self._rotation = functools.cache(rotation)

    @property
    def layers(self) -> list[Block]:
        return cast(list[Block], list(self.blocks))

    def cache_tokens(self, frame_tokens: int, int8: bool) -> int:
        """How many tokens a KV cache holds: a window's observed frames, and a denoising pass's.

        An int8 cache needs no room for the latter.
        """
        backbone = self.config.backbone
        if int8:
            return (backbone.window_frames - backbone.num_frame_per_block) * frame_tokens
        return backbone.window_frames * frame_tokens + self.config.action_horizon + 1

    def new_cache(self, frame_tokens: int, int8: bool) -> list[KVCache]:
        """Allocate an empty KV cache for each block."""
        backbone = self.config.backbone
        shape = (1, self.cache_tokens(frame_tokens, int8), backbone.num_heads, backbone.head_dim)
        kind = Int8KVCache if int8 else KVCache
        return [kind(shape, self.patch_embedding.weight) for _ in self.blocks]

    def project_text(self, text: Tensor, rows: int | None = None) -> list[KeysValues]:
        """Cross-attention keys and values of batch × tokens × width, given without padding.

        NVIDIA's code pads to 512 rows of zeros and attends to them all. They are identical, so
        one stands for the rest, with the logarithm of their number added to its logit. `rows`
        fills the result up to a length, with keys to which nothing attends.
        """
        padding = TEXT_ROWS - text.shape[1]
        text = self.text_embedding(F.pad(text, (0, 0, 0, min(padding, 1))))
        bias = text.new_zeros(1, 1, 1, text.shape[1])
        bias[..., -1].fill_(math.log(max(padding, 1)))
        if rows is not None:
            bias = F.pad(bias, (0, rows - text.shape[1]), value=-torch.inf)
            text = F.pad(text, (0, 0, 0, rows - text.shape[1]))
        return [block.cross_attn.project_text(text, bias) for block in self.layers]

    def project_image(self, features: Tensor) -> list[KeysValues]:
        """Each block's cross-attention keys and values for the first frame's CLIP features."""
        image = self.img_emb(features)
        return [block.cross_attn.project_image(image) for block in self.layers]

    def prefill(self, video: Tensor, parts: Sequence[BatchPart]) -> None:
        """Store the keys and values of observed frames in the KV cache."""
        x = self._embed_video(video)
        grid = token_grid(video)
        _, modulation = self._embed_time(x.new_zeros(len(x), 1))
        context = self._context(modulation, parts, grid, prefill=True)
        *inner, last = self.layers
        for layer, block in enumerate(inner):
            x = block(x, context, _layer_contexts(parts, layer, grid))
        last.before_attention(x, context, _layer_contexts(parts, -1, grid))

    def forward(
        self,
        video: Tensor,
        actions: Tensor,
        state: Tensor,
        timesteps: Tensor,
        parts: Sequence[BatchPart],
    ) -> tuple[Tensor, Tensor]:
        """The denoising pass: the velocities of the video and of the actions.

        `timesteps` is batch × 1, or batch × 2 where the actions' differs from the video's.
        """
        stem = self.stem(video, actions, state, timesteps, parts)
        return self.trunk(*stem, parts=parts, grid=token_grid(video))

    def stem(
        self,
        video: Tensor,
        actions: Tensor,
        state: Tensor,
        timesteps: Tensor,
        parts: Sequence[BatchPart],
    ) -> Stem:
        """The part of a denoising pass that is the same for both CFG branches."""
        robot = [self.action_encoder(actions, timesteps[:, -1]), self.state_encoder(state[:, None])]
        x = torch.cat([self._embed_video(video), *robot], dim=1)
        grid = token_grid(video)
        time, modulation = self._embed_time(timesteps)
        context = self._context(modulation, parts, grid, prefill=False)
        half = self.layers[0].first_half(x, context, _layer_contexts(parts, 0, grid))
        return Stem(*half, time, modulation)

    def trunk(
        self,
        tokens: Tensor,
        queries: Tensor,
        time: Tensor,
        modulation: Tensor,
        parts: Sequence[BatchPart],
        grid: Grid,
    ) -> tuple[Tensor, Tensor]:
        """The rest of a denoising pass, from the parts of its `Stem`."""
        context = self._context(modulation, parts, grid, prefill=False)
        first, *later = self.layers
        x = first(HalfBlock(tokens, queries), context, _layer_contexts(parts, 0, grid))
        for layer, block in enumerate(later, 1):
            x = block(x, context, _layer_contexts(parts, layer, grid))
        video_tokens = math.prod(grid)
        video_velocity = self.head(x[:, :video_tokens], time[:, :1], grid)
        return video_velocity, self.action_decoder(x[:, video_tokens:-1])

    def stored(self) -> dict[str, list[Tensor]]:
        """Where each of the checkpoint's tensors belongs."""
        parts = (stored_parts(name, tensor) for name, tensor in self.state_dict().items())
        return {key: [rows] for part in parts for key, rows in part.items()}

    def _embed_video(self, video: Tensor) -> Tensor:
        """Tokens from latents. Patches do not overlap, so a matrix product spares cuDNN a plan."""
        patches = video.unflatten(4, (-1, PATCH)).unflatten(3, (-1, PATCH))
        patches = patches.permute(0, 2, 3, 5, 1, 4, 6).flatten(4).flatten(1, 3)
        return F.linear(patches, self.patch_embedding.weight.flatten(1), self.patch_embedding.bias)

    def _embed_time(self, timesteps: Tensor) -> tuple[Tensor, Tensor]:
        """The timesteps' embedding for the video head, and its projection for the blocks."""
        if self.always_two_timesteps:
            timesteps = timesteps.expand(-1, 2)
        phase = angles(timesteps, self.config.backbone.freq_dim)
        waves = torch.cat([phase.cos(), phase.sin()], dim=-1)
        time = self.time_embedding(waves.to(self.patch_embedding.weight.dtype))
        # A copy, because a view would need another compilation than a CUDA graph's input does.
        return time, self.time_projection(time).unflatten(-1, (6, -1)).clone()

    def _context(
        self, modulation: Tensor, parts: Sequence[BatchPart], grid: Grid, prefill: bool
    ) -> ForwardContext:
        """The modulation and the RoPE tables that all blocks of one pass share."""
        head_dim = self.config.backbone.head_dim
        device = modulation.device
        actions = 0 if prefill else self.config.action_horizon
        tables = [self._rotation(head_dim, p.start_frame, grid, actions, device) for p in parts]
        alike = len({part.start_frame for part in parts}) == 1
        tokens = torch.arange(len(tables[0].cos), device=device)
        rope = tables[0] if alike else Rotation(*map(torch.stack, zip(*tables, strict=True)))
        return ForwardContext(
            time=modulation,
            rotation=rope,
            is_robot=tokens[:, None] >= math.prod(grid),
            prefill=prefill,
        )


def token_grid(video: Tensor) -> Grid:
    """The grid of tokens for batch × channels × frames × height × width."""
    frames, height, width = video.shape[2:]
    return frames, height // PATCH, width // PATCH


def _layer_contexts(parts: Sequence[BatchPart], layer: int, grid: Grid) -> list[LayerContext]:
    frame_tokens = grid[1] * grid[2]
    return [
        LayerContext(
            cache.video[layer], start_frame * frame_tokens, cache.text[layer], cache.image[layer]
        )
        for cache, start_frame in parts
    ]
