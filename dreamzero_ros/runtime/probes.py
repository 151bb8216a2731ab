"""Trying a GPU's matrix products on small inputs, before any weight depends on them."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial

import torch
from torch import Tensor, nn

from dreamzero_ros.model.device import device_guard
from dreamzero_ros.model.quantization import quantize
from dreamzero_ros.runtime.compilation import compile_like_a_block, first_line
from dreamzero_ros.runtime.graphs import capture

_TOLERANCES = {None: 0.02, "int8": 0.03, "w8a8": 0.04, "fp8": 0.08, "nvfp4": 0.25}
"""Relative RMS errors: about twice what each format's rounding gives. A wrong scale gives more."""
_TOKENS, _WIDTH = 200, 512
"""As in a real pass, the tokens fill no whole number of a kernel's tiles."""

library_bytes = Counter[torch.device]()
"""What the libraries that the probes loaded take on each GPU. A plan allows for them itself."""


@cache
def matmul_problem(device: torch.device, dtype: torch.dtype, kind: str | None, mode: str) -> str:
    """Why this GPU cannot multiply by weights of this format, or "" if it can.

    `kind` is one of `WEIGHT_FORMATS`, or None for `dtype` itself. `mode` is that of compilation.
    """
    try:
        with device_guard(device), torch.no_grad():
            before = _free_bytes()
            try:
                return _probe_matmul(device, dtype, kind, mode)
            finally:
                library_bytes[device] += max(0, before - _free_bytes())
    except Exception as error:  # Each library refuses a card with an error of its own.
        return f"fails on this GPU with torch {torch.__version__} ({first_line(error)})"


def is_close(result: Tensor, expected: Tensor, tolerance: float) -> bool:
    """Whether the relative RMS error is within `tolerance`. NaN never is."""
    error = (result.float() - expected.float()).square().mean()
    return bool(error <= tolerance**2 * expected.float().square().mean())


def replayed(work: Callable[[], Tensor], inputs: Sequence[Tensor]) -> Tensor:
    """What a CUDA graph of `work` gives after its `inputs` have changed their signs.

    A kernel that ignores the current stream is left out of a graph, without any error.
    """
    graph, result = capture(work, torch.cuda.Stream())
    for x in inputs:
        x.neg_()
    graph.replay()
    return result


def _probe_matmul(device: torch.device, dtype: torch.dtype, kind: str | None, mode: str) -> str:
    draw = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    # Rows of unlike sizes, so that a scale which is taken from the wrong row shows.
    x = (draw(1, _TOKENS, _WIDTH) * torch.linspace(0.5, 4, _TOKENS)[:, None]).to(dtype)
    weight = (draw(_WIDTH, _WIDTH) * torch.linspace(0.01, 0.08, _WIDTH)[:, None]).to(dtype)
    # From the host, because the GPU's own bfloat16 is on trial too.
    expected = (x.float() @ weight.float().T).to(device)
    layer = nn.Linear(_WIDTH, _WIDTH, device="meta")
    layer.weight = nn.Parameter(weight.to(device), requires_grad=False)
    layer.bias = nn.Parameter(layer.weight.new_zeros(_WIDTH), requires_grad=False)
    if kind:
        quantize(layer, layer.weight.data, kind)
    x = x.to(device)
    multiply = compile_like_a_block(_multiply, kind) if kind and mode != "none" else _multiply
    work = partial(multiply, layer, x)
    if not is_close(work(), expected, _TOLERANCES[kind]):
        return "gives wrong values on this GPU"
    if mode == "graphs" and not is_close(replayed(work, [x]), -expected, _TOLERANCES[kind]):
        return "gives wrong values in a CUDA graph on this GPU"
    return ""


def _multiply(layer: nn.Linear, x: Tensor) -> Tensor:
    return layer(x)


def _free_bytes() -> int:
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info()[0]
