"""Copying to a GPU without making the host wait for it."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """A host tensor on `device`. From pageable memory, the copy would wait for all queued work."""
    if device.type != "cuda":
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)


@cache
def constant(values: Sequence[float], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A tuple of numbers as a tensor, which is copied to each device only once."""
    return to_device(torch.tensor(values, dtype=dtype), device)
