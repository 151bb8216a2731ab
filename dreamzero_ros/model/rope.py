"""Rotary positions (RoPE) and sinusoids. Angles are float64, tables float32."""

from typing import NamedTuple

import torch
from torch import Tensor


class Rotation(NamedTuple):
    """RoPE's tables: tokens × 1 × head size, after a batch axis if its rows start at other frames.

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
    head_dim: int, start_frame: int, grid: tuple[int, int, int], actions: int, device: torch.device
) -> Rotation:
    """The tables for a frames × rows × columns grid at `start_frame`, then the actions and state.

    `actions` is the number of action tokens, or 0 in a prefill.
    """
    frames, rows, columns = grid
    spatial = 2 * (head_dim // 6)
    axes = (
        angles(start_frame + torch.arange(frames), head_dim - 2 * spatial)[:, None, None],
        angles(torch.arange(rows), spatial)[None, :, None],
        angles(torch.arange(columns), spatial)[None, None, :],
    )
    table = torch.cat([axis.expand(*grid, -1) for axis in axes], dim=-1).flatten(0, 2)
    if actions:
        chunk = (start_frame - 1) // frames
        steps = torch.cat([chunk * actions + torch.arange(actions), torch.tensor([chunk])])
        table = torch.cat([table, angles(steps, head_dim)])
    cos = torch.stack([table.cos(), table.cos()], dim=-1)
    sin = torch.stack([-table.sin(), table.sin()], dim=-1)
    return Rotation(*(x.flatten(1)[:, None].float().to(device) for x in (cos, sin)))


def rotate(x: Tensor, by: Rotation) -> Tensor:
    """Apply RoPE to batch × tokens × heads × head size, turning each adjacent pair of channels."""
    swapped = x.unflatten(-1, (-1, 2)).flip(-1).flatten(-2)
    return torch.addcmul(x * by.cos, swapped, by.sin).to(x.dtype)
