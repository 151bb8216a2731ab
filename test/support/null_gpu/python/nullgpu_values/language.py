"""The functions of `triton.language` and libdevice that the kernels here use, on `Block`s.

Triton's own interpreter runs one program at a time on NumPy, which has no bfloat16.
"""

from collections.abc import Callable
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from nullgpu_values.blocks import TORCH_DTYPES, Block, Pointers, binary, promoted, tensor_of
from nullgpu_values.memory import DeviceError


class Program(NamedTuple):
    """The program that is running: its place in the grid, and the grid."""

    index: tuple[int, ...]
    grid: tuple[int, ...]


program = ContextVar[Program]("program")


class Module(SimpleNamespace):
    """Stands in for one of Triton's modules."""

    def __getattr__(self, name: str) -> Any:
        raise NotImplementedError(f"null GPU: add Triton's `{name}` to {__file__}")


def elementwise(function: Callable[..., Tensor]) -> Callable[..., Block]:
    return lambda *blocks: Block(function(*map(tensor_of, blocks)))


def reduction(function: Callable[..., Tensor]) -> Callable[..., Block]:
    return lambda block, axis=None: Block(function(block.values, () if axis is None else axis))


def full(shape, value, dtype):
    if isinstance(value, Block):
        return Block(value.to(dtype).values.expand(shape))
    return Block(torch.full(shape, value, dtype=TORCH_DTYPES[dtype]))


def where(condition, a, b):
    return Block(torch.where(tensor_of(condition).bool(), *promoted(a, b)))


def maximum(a, b, propagate_nan=tl.PropagateNan.NONE):
    return binary(torch.maximum if propagate_nan == tl.PropagateNan.ALL else torch.fmax)(a, b)


def minimum(a, b, propagate_nan=tl.PropagateNan.NONE):
    return binary(torch.minimum if propagate_nan == tl.PropagateNan.ALL else torch.fmin)(a, b)


def reduce(blocks, axis, combine):
    """Combines the halves of the axis until one is left. Its length is a power of two."""
    several = isinstance(blocks, tuple)
    parts = blocks if several else (blocks,)
    while parts[0].shape[axis] > 1:
        lower, upper = zip(*(map(Block, part.values.chunk(2, axis)) for part in parts), strict=True)
        combined = combine(*lower, *upper)
        parts = combined if several else (combined,)
    results = tuple(Block(part.values.squeeze(axis)) for part in parts)
    return results if several else results[0]


def dot(a, b, out_dtype=tl.float32):
    if a.dtype.is_int():
        return Block(a.values.double() @ b.values.double()).to(tl.int32)
    return Block(a.values.float() @ b.values.float()).to(out_dtype)


def device_assert(condition, message=""):
    if not tensor_of(condition).all():
        raise DeviceError(f"a kernel's assertion fails: {message}")


_SAME_IN_TORCH = ("abs", "ceil", "cos", "erf", "exp", "exp2", "floor", "isinf", "isnan", "log")
_SAME_IN_TORCH += ("log2", "pow", "rsqrt", "sigmoid", "signbit", "sin", "sqrt", "tanh", "trunc")
_MATH = {name: elementwise(getattr(torch, name)) for name in _SAME_IN_TORCH} | {
    "div_rn": elementwise(torch.div),
    "fma": lambda a, b, c: a * b + c,
    "nearbyint": elementwise(torch.round),
    "sqrt_rn": elementwise(torch.sqrt),
}

MATH = Module(**_MATH)
"""Both `tl.math` and libdevice."""

LANGUAGE = Module(
    **_MATH,
    **{name: value for name, value in vars(tl).items() if isinstance(value, tl.dtype)},
    PropagateNan=tl.PropagateNan,
    arange=lambda start, end: Block(torch.arange(start, end, dtype=torch.int32)),
    broadcast_to=lambda block, shape: Block(tensor_of(block).expand(shape)),
    cast=lambda block, dtype, bitcast=False: Block(tensor_of(block)).to(dtype, bitcast),
    cdiv=lambda a, b: (a + b - 1) // b,
    constexpr=tl.constexpr,
    debug_barrier=lambda: None,
    device_assert=device_assert,
    dot=dot,
    full=full,
    load=Pointers.load,
    math=MATH,
    max=reduction(torch.amax),
    maximum=maximum,
    min=reduction(torch.amin),
    minimum=minimum,
    multiple_of=lambda block, factor: block,
    num_programs=lambda axis: Block(tensor_of(program.get().grid[axis])),
    program_id=lambda axis: Block(tensor_of(program.get().index[axis])),
    range=lambda *bounds, **hints: range(*bounds),
    reduce=reduce,
    reshape=lambda block, shape: Block(block.values.reshape(shape)),
    store=Pointers.store,
    sum=reduction(torch.sum),
    where=where,
    zeros=lambda shape, dtype: full(shape, 0, dtype),
    zeros_like=elementwise(torch.zeros_like),
)
