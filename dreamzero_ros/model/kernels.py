"""Compilation and the choice of attention kernel, both applied from outside the networks."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from types import MethodType

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from dreamzero_ros.model.block import Block
from dreamzero_ros.model.transformer import Transformer
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.runtime import Runtime

_KERNELS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "math": SDPBackend.MATH,
}


def check_runtime(runtime: Runtime, device: torch.device) -> None:
    if device.type == "meta" and runtime.compile != "none":
        raise DreamZeroError("nothing can be compiled for the meta device; set compile to none")
    if device.type != "cuda" and runtime.compile == "graphs":
        raise DreamZeroError("compile: graphs needs a CUDA GPU; choose blocks or none")
    if device.type != "cuda" and runtime.attention in ("cudnn", "efficient"):
        raise DreamZeroError(f"attention: {runtime.attention} needs a CUDA GPU; choose auto")


def attention_kernel(name: str) -> AbstractContextManager[object]:
    """The others stay as fallbacks, because flash attention takes no bias and the text has one."""
    if name == "auto":
        return nullcontext()
    others = [] if name == "math" else [k for other, k in _KERNELS.items() if other != name]
    return sdpa_kernel([_KERNELS[name], *others], set_priority=True)


def compile_blocks(transformer: Transformer) -> None:
    """All blocks share their graphs. Lengths are symbolic, so new text compiles nothing."""
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    # torch's own default is in /tmp, which a reboot empties.
    if os.environ.get("TORCHINDUCTOR_CACHE_DIR") in (None, default_cache_dir()):
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(caches / "dreamzero_ros" / "compiled")
    forward = torch.compile(Block.forward, fullgraph=True, dynamic=True)
    for block in transformer.layers:
        block.forward = MethodType(forward, block)  # type: ignore[method-assign]
