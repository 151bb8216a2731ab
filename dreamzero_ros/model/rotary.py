"""Rotary positions (RoPE) and sinusoids. Angles are float64, tables float32."""

from typing import NamedTuple

import torch
from torch import Tensor


class Rotation(NamedTuple):
    """Tokens × 1 × head size, after a batch axis if the rows are at different positions.

    Both channels of a pair have its angle. The first one's sine is negated.
    """

    cos: Tensor
    sin: Tensor


def angles(positions: Tensor, channels: int) -> Tensor:
    """Positions × channels/2: each position times frequencies from 1 down to nearly 1/10000."""
    exponents = (
        torch.arange(0, channels, 2, dtype=torch.float64, device=positions.device) / channels
    )
    return positions.to(torch.float64)[..., None] * 10000.0**-exponents


def rotation(
    head_dim: int, position: int, grid: tuple[int, int, int], actions: int, device: torch.device
) -> Rotation:
    """For a frames × rows × columns grid at `position`, then any actions and the state."""
    frames, rows, columns = grid
    spatial = 2 * (head_dim // 6)
    axes = (
        angles(position + torch.arange(frames), head_dim - 2 * spatial)[:, None, None],
        angles(torch.arange(rows), spatial)[None, :, None],
        angles(torch.arange(columns), spatial)[None, None, :],
    )
    table = torch.cat([axis.expand(*grid, -1) for axis in axes], dim=-1).flatten(0, 2)
    if actions:
        chunk = (position - 1) // frames
        steps = torch.cat([chunk * actions + torch.arange(actions), torch.tensor([chunk])])
        table = torch.cat([table, angles(steps, head_dim)])
    cos = torch.stack([table.cos(), table.cos()], dim=-1)
    sin = torch.stack([-table.sin(), table.sin()], dim=-1)
    return Rotation(*(x.flatten(1)[:, None].float().to(device) for x in (cos, sin)))


def rotate(x: Tensor, by: Rotation) -> Tensor:
    """Turn each adjacent channel pair of batch × tokens × heads × head size."""
    swapped = x.unflatten(-1, (-1, 2)).flip(-1).flatten(-2)
    return torch.addcmul(x * by.cos, swapped, by.sin).to(x.dtype)
