"""The small networks on either side of the blocks. Attribute names are the checkpoint's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dreamzero_ros.model.config import Backbone
from dreamzero_ros.model.rope import angles

PATCH = 2
"""A video token covers this many latent rows and columns."""


class RobotLinear(nn.Module):
    """A linear layer stored as robots × inputs × outputs, always with a single robot."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.W = nn.Parameter(torch.randn(1, inputs, outputs) / inputs**0.5)
        self.b = nn.Parameter(torch.zeros(1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.W[0].T, self.b[0])


class RobotMlp(nn.Module):
    """Two layers with a ReLU. One such network encodes the state, and one decodes the actions."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.layer1 = RobotLinear(inputs, hidden)
        self.layer2 = RobotLinear(hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer2(F.relu(self.layer1(x)))


class ActionEncoder(nn.Module):
    """Makes a token of each noisy action row, together with its timestep."""

    def __init__(self, action_dim: int, dim: int) -> None:
        super().__init__()
        self.W1 = RobotLinear(action_dim, dim)
        self.W2 = RobotLinear(2 * dim, dim)
        self.W3 = RobotLinear(dim, dim)

    def forward(self, actions: Tensor, timestep: Tensor) -> Tensor:
        """Batch × rows × width, from batch × rows × action width and a batch of timesteps."""
        x = self.W1(actions)
        phase = angles(timestep[:, None], x.shape[-1])
        time = torch.cat([phase.sin(), phase.cos()], dim=-1).to(x.dtype).expand_as(x)
        return self.W3(F.silu(self.W2(torch.cat([x, time], dim=-1))))


class ImageEmbedding(nn.Module):
    """Projects CLIP's features to the DiT's width."""

    def __init__(self, image_dim: int, dim: int) -> None:
        super().__init__()
        self.proj = nn.Sequential(
            nn.LayerNorm(image_dim),
            nn.Linear(image_dim, image_dim),
            nn.GELU(),
            nn.Linear(image_dim, dim),
            nn.LayerNorm(dim),
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.proj(features)


class VideoHead(nn.Module):
    """Turns the last block's video tokens into the velocity of the latents."""

    def __init__(self, config: Backbone) -> None:
        super().__init__()
        self.modulation = nn.Parameter(torch.randn(1, 2, config.dim) / config.dim**0.5)
        self.norm = nn.LayerNorm(config.dim, config.eps, elementwise_affine=False)
        self.head = nn.Linear(config.dim, PATCH * PATCH * config.out_dim)

    def forward(self, tokens: Tensor, time: Tensor, grid: tuple[int, int, int]) -> Tensor:
        """Batch × channels × frames × height × width, from tokens and batch × 1 × width."""
        shift, scale = (self.modulation + time).split(1, dim=1)
        patches = self.head(torch.addcmul(shift, self.norm(tokens), 1 + scale))
        frames, rows, columns = grid
        patches = patches.view(len(tokens), *grid, PATCH, PATCH, -1).permute(0, 6, 1, 2, 4, 3, 5)
        return patches.reshape(len(tokens), -1, frames, rows * PATCH, columns * PATCH)
