"""The choice of attention kernel: one of torch's, or SageAttention's 8-bit one."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from importlib.util import find_spec
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from dreamzero_ros.model.block import torch_attention
from dreamzero_ros.model.cache import KeysValues
from dreamzero_ros.model.device import device_guard
from dreamzero_ros.runtime.probes import is_close, replayed

_BACKENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "math": SDPBackend.MATH,
}
_SAGE_TOLERANCE = 0.15
"""Relative RMS error. Rounding to 8 bits gives a few percent, and a kernel that did not run 1."""
_TIMED_CALLS = 5


def preferring_kernel(name: str) -> AbstractContextManager[object]:
    """A context in which torch tries the attention kernel `name` first.

    The others stay as fallbacks, because flash attention takes no bias and the text has one.
    """
    if name not in _BACKENDS:
        return nullcontext()
    others = [] if name == "math" else [k for other, k in _BACKENDS.items() if other != name]
    return sdpa_kernel([_BACKENDS[name], *others], set_priority=True)


def sage_attention(queries: Tensor, source: KeysValues) -> Tensor:
    """An `AttentionKernel` in 8 bits. It takes no bias, so it is only for self-attention."""
    from sageattention import sageattn

    # SageAttention 1 would centre the keys in place, and so corrupt the KV cache.
    centred = source.keys - source.keys.mean(dim=1, keepdim=True)
    return sageattn(queries, centred, source.values, tensor_layout="NHD", smooth_k=False)


class SageProbe(NamedTuple):
    """How the installed SageAttention did on this card, against torch's attention."""

    problem: str = ""
    """Why it cannot be used at all."""
    slower: bool = False
    replays: bool = True
    """SageAttention 2 launches on the default stream, so a CUDA graph silently leaves it out."""


@cache
def probe_sage(
    device: torch.device, dtype: torch.dtype, queries: int, keys: int, heads: tuple[int, int]
) -> SageProbe:
    """Test SageAttention with so many queries and keys. `heads` is their number and size."""
    if find_spec("sageattention") is None:
        return SageProbe("SageAttention is not installed")
    with device_guard(device), torch.no_grad():
        generator = torch.Generator(device).manual_seed(0)
        draw = partial(torch.randn, generator=generator, device=device, dtype=dtype)
        q = draw(1, queries, *heads)
        source = KeysValues(draw(1, keys, *heads), draw(1, keys, *heads))
        ours = partial(sage_attention, q, source)
        torchs = partial(torch_attention, q, source)
        try:
            if not is_close(ours(), torchs(), _SAGE_TOLERANCE):
                return SageProbe("SageAttention gives wrong values on this card")
        except Exception as error:  # An unsupported card or size, or a build for another torch.
            return SageProbe(f"SageAttention fails here ({str(error)[:200]})")
        slower = _milliseconds(ours) > _milliseconds(torchs)
        try:
            result = replayed(ours, (q, source.values))
        except RuntimeError:
            return SageProbe(slower=slower, replays=False)
        return SageProbe(slower=slower, replays=is_close(result, torchs(), _SAGE_TOLERANCE))


def _milliseconds(work: Callable[[], object]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(_TIMED_CALLS):
        work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end))
