"""`torch.compile` for the DiT's blocks and the video encoder, applied from outside."""

import os
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn

from dreamzero_ros.model.device import device_guard
from dreamzero_ros.model.networks import Networks

_REGIONS = ("before_attention", "between_attentions", "after_attention")
# Computing a value again is cheaper than storing it. With int8 products, this saves two fifths of
# the bytes that a block moves.
_RECOMPUTING = {
    "realize_reads_threshold": 16,
    "realize_opcount_threshold": 100,
    "realize_acc_reads_threshold": 32,
}
# Inductor's patterns would turn an int8 product into `_weight_int8pack_mm`, a scalar kernel.
_WITHOUT_PATTERNS = {"pattern_matcher": False}
# Otherwise the inputs of all convolutions are allocated at the start, which takes 0.8 GiB more.
_LATE_CONCATENATION = {"force_pointwise_cat": True}


def cache_folder() -> Path:
    """Where compiled code is kept. torch's own default is in /tmp, which a reboot empties."""
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    if os.environ.get("TORCHINDUCTOR_CACHE_DIR") in (None, default_cache_dir()):
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(caches / "dreamzero_ros" / "compiled")
    return Path(os.environ["TORCHINDUCTOR_CACHE_DIR"])


@cache
def compiler_problem(device: torch.device, dtype: torch.dtype) -> str:
    """Why nothing can be compiled for this device, or "" if it can.

    It tries, since the causes are many: no Triton, no C compiler, no Python.h, too old a card.
    """
    try:
        with device_guard(device), torch.no_grad():
            _compiled(_probe)(torch.ones(8, device=device, dtype=dtype))
    except Exception as error:  # Each of those causes has an error of its own.
        return first_line(error)
    return ""


def first_line(error: Exception) -> str:
    """The cause of an error in a few words, also where the compiler has wrapped it."""
    cause = getattr(error, "inner_exception", error)
    return (str(cause).strip() or repr(cause)).splitlines()[0][:200]


def compile_like_a_block(function: Any, weight_format: str | None) -> Callable[..., Any]:
    """Compile a function that multiplies by weights of this format."""
    return _compiled(function, **_block_settings(weight_format))


def compile_networks(networks: Networks, weight_format: str | None) -> None:
    """Have the blocks and the VAE's encoder compiled at their first call. All blocks share code."""
    for name in _REGIONS:
        _compile_method(networks.transformer.layers, name, **_block_settings(weight_format))
    # One compilation then serves passes with and without decoupled noise.
    networks.transformer.always_two_timesteps = True
    _compile_method([networks.vae], "encoder_step", dynamic=False, options=_LATE_CONCATENATION)


def _block_settings(weight_format: str | None) -> dict[str, Any]:
    options = _RECOMPUTING | (_WITHOUT_PATTERNS if weight_format == "int8" else {})
    # The number of tokens and their place in the KV cache are symbolic.
    return {"dynamic": True, "options": options}


def _compile_method(modules: Sequence[nn.Module], name: str, **settings: Any) -> None:
    compiled = _compiled(getattr(type(modules[0]), name), **settings)

    def method(module: nn.Module, *arguments: Any) -> Any:
        # Detached, a view is a tensor like any other, and needs no compilation of its own.
        return compiled(module, *(x.detach() if isinstance(x, Tensor) else x for x in arguments))

    for module in modules:
        setattr(module, name, MethodType(method, module))


def _compiled(function: Any, **settings: Any) -> Callable[..., Any]:
    """Compile a copy of `function`. torch allows each one eight compilations, for all models."""
    cache_folder()
    # That is advice for torchao's authors, and their tensors are cached all the same.
    warnings.filterwarnings("ignore", ".* does not implement _stable_hash_for_caching")
    copy = FunctionType(function.__code__.replace(), function.__globals__)
    return torch.compile(copy, fullgraph=True, **settings)


def _probe(x: Tensor) -> Tensor:
    return x.sin() + 1
