"""The causal video-and-action transformer.

It holds weights only. Video is batch × channels × frames × height × width, and `position` is the
index of its first frame in the cache window. A batch has one equal part for each `Place`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dreamzero_ros.model.block import Block, Memory, Pass
from dreamzero_ros.model.cache import Branch, KeysValues, LayerCache, SmallLayerCache
from dreamzero_ros.model.config import Config
from dreamzero_ros.model.heads import PATCH, ActionEncoder, ImageEmbedding, RobotMlp, VideoHead
from dreamzero_ros.model.rotary import Rotation, angles, rotation

TEXT_ROWS = 512


class Place(NamedTuple):
    branch: Branch
    position: int


def stored_parts(name: str, tensor: Tensor) -> dict[str, Tensor]:
    """A weight's rows under the checkpoint's keys, of which the fused projection has three."""
    parts = "qkv" if ".qkv." in name else [""]
    keys = (name.replace(".qkv.", f".{part}.") for part in parts)
    return dict(zip(keys, tensor.chunk(len(parts)), strict=True))


class Transformer(nn.Module):
    def __init__(self, config: Config, text_dim: int, image_dim: int, robot_dim: int) -> None:
        super().__init__()
        self.config = config
        backbone, dim, patch = config.backbone, config.backbone.dim, (1, PATCH, PATCH)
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

    @property
    def layers(self) -> list[Block]:
        return cast(list[Block], list(self.blocks))

    def new_cache(self, frame_tokens: int, small: bool) -> list[LayerCache]:
        """Room for a whole window, and for the actions and the state of a denoising pass."""
        backbone = self.config.backbone
        tokens = backbone.window_frames * frame_tokens + self.config.action_horizon + 1
        shape = (1, tokens, backbone.num_heads, backbone.head_dim)
        kind = SmallLayerCache if small else LayerCache
        return [kind(shape, self.patch_embedding.weight) for _ in self.blocks]

    def read_text(self, text: Tensor) -> list[KeysValues]:
        """Cross-attention keys and values of batch × tokens × width, given without padding.

        The reference pads to 512 rows of zeros and attends to them all. They are identical, so
        one stands for the rest, with the logarithm of their number added to its logit.
        """
        padding = TEXT_ROWS - text.shape[1]
        text = self.text_embedding(F.pad(text, (0, 0, 0, min(padding, 1))))
        bias = text.new_zeros(1, 1, 1, text.shape[1])
        bias[..., -1] = math.log(max(padding, 1))
        return [block.cross_attn.read_text(text, bias) for block in self.layers]

    def read_image(self, features: Tensor) -> list[KeysValues]:
        """Cross-attention keys and values of the anchor's CLIP features."""
        image = self.img_emb(features)
        return [block.cross_attn.read_image(image) for block in self.layers]

    def remember(self, video: Tensor, places: Sequence[Place]) -> None:
        """The cache pass: store the keys and values of observed frames."""
        x, grid = self._embed_video(video)
        time = self._embed_time(x.new_zeros(len(x), 1))
        shared = self._share(time, places, grid, actions=0)
        *inner, last = self.layers
        for layer, block in enumerate(inner):
            x = block(x, shared, _memories(places, layer, grid))
        last.remember(x, shared, _memories(places, -1, grid))

    def forward(
        self,
        video: Tensor,
        actions: Tensor,
        state: Tensor,
        timesteps: Tensor,
        places: Sequence[Place],
    ) -> tuple[Tensor, Tensor]:
        """The denoising pass: the velocities of the video and of the actions.

        `timesteps` is batch × 1, or batch × 2 where the actions' differs from the video's.
        """
        x, grid = self._embed_video(video)
        robot = [self.action_encoder(actions, timesteps[:, -1]), self.state_encoder(state[:, None])]
        x = torch.cat([x, *robot], dim=1)
        time = self._embed_time(timesteps)
        shared = self._share(time, places, grid, actions=actions.shape[1])
        for layer, block in enumerate(self.layers):
            x = block(x, shared, _memories(places, layer, grid))
        video_velocity = self.head(x[:, : shared.video_tokens], time[:, :1], grid)
        return video_velocity, self.action_decoder(x[:, shared.video_tokens : -1])

    def stored(self) -> dict[str, list[Tensor]]:
        """Where each of the checkpoint's tensors belongs."""
        parts = (stored_parts(name, tensor) for name, tensor in self.state_dict().items())
        return {key: [rows] for part in parts for key, rows in part.items()}

    def _embed_video(self, video: Tensor) -> tuple[Tensor, tuple[int, int, int]]:
        x = self.patch_embedding(video)
        frames, rows, columns = x.shape[2:]
        return x.flatten(2).transpose(1, 2).contiguous(), (frames, rows, columns)

    def _embed_time(self, timesteps: Tensor) -> Tensor:
        phase = angles(timesteps, self.config.backbone.freq_dim)
        waves = torch.cat([phase.cos(), phase.sin()], dim=-1)
        return self.time_embedding(waves.to(self.patch_embedding.weight.dtype))

    def _share(
        self, time: Tensor, places: Sequence[Place], grid: tuple[int, int, int], actions: int
    ) -> Pass:
        head_dim = self.config.backbone.head_dim
        tables = [rotation(head_dim, p.position, grid, actions, time.device) for p in places]
        alike = len({place.position for place in places}) == 1
        return Pass(
            time=self.time_projection(time).unflatten(-1, (6, -1)),
            rotation=tables[0] if alike else Rotation(*map(torch.stack, zip(*tables, strict=True))),
            video_tokens=math.prod(grid),
        )


def _memories(places: Sequence[Place], layer: int, grid: tuple[int, int, int]) -> list[Memory]:
    return [
        Memory(b.video[layer], position * grid[1] * grid[2], b.text[layer], b.image[layer])
        for b, position in places
    ]
