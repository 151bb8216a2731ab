"""Using a GPU: making it the current one, copying to it without waiting, and waiting for it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch
from torch import Tensor


def device_guard(device: torch.device) -> AbstractContextManager[object]:
    """Make `device` this thread's current GPU, if it is one.

    torch, Triton and torchao choose their kernels for the current GPU, and not for a tensor's.
    """
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a host tensor to `device`. From pageable memory, that would wait for all queued work."""
    if device.type != "cuda":
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)


@cache
def constant(values: Sequence[float], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A tuple of numbers as a tensor, which is copied to each device only once."""
    return to_device(torch.tensor(values, dtype=dtype), device)


def synchronize(device: torch.device) -> None:
    """Block until the work that this thread's stream has queued on `device` is done."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).record_event().synchronize()
