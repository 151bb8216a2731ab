"""Running Triton kernels from their source: Inductor's, and those that a program launches."""

import dis
import inspect
import itertools
import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from types import FunctionType, ModuleType
from typing import Any

import torch
import triton
import triton.language as tl
from nullgpu import _count
from torch import Tensor

from nullgpu_values.blocks import Block, Pointers, tensor_of
from nullgpu_values.language import LANGUAGE, MATH, Program, program
from nullgpu_values.memory import DeviceError, Span
from nullgpu_values.streams import launch

_TILED_GRIDS = ("Grid1D", "Grid2D", "Grid2DWithYZOverflow", "Grid3D")
_MOST_LANES = 1 << 17
"""About how many elements a merged program works on, which bounds the host's memory."""


@cache
def interpreted(kernel: triton.JITFunction) -> Callable[..., Any]:
    """The kernel's Python function, with our modules in place of Triton's."""
    source = kernel.fn
    used = {step.argval for step in dis.get_instructions(source) if step.opname == "LOAD_GLOBAL"}
    scope = {name: _stand_in(value) for name, value in source.__globals__.items() if name in used}
    return FunctionType(source.__code__, scope, argdefs=source.__defaults__)


def _stand_in(value: Any) -> Any:
    if isinstance(value, triton.JITFunction):
        return interpreted(value)
    if isinstance(value, tl.constexpr):
        return value.value
    if not isinstance(value, ModuleType) or "triton" not in value.__name__:
        return value
    if value is tl:
        return LANGUAGE
    return MATH if value.__name__.endswith(("libdevice", "math")) else _Helpers(value)


class _Helpers:
    """Stands in for a module of Triton functions, such as Inductor's helpers."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return _stand_in(getattr(self._module, name))


class InductorKernel:
    """Takes the place of a compiled kernel in Inductor's generated code.

    It has the block sizes that Inductor would launch it with, so its loops and masks are the real
    ones. Neighbouring programs are merged into one with a larger block, which covers the same
    elements in far fewer steps.
    """

    def __init__(self, name: str, source: str) -> None:
        from torch._inductor.codecache import PyCodeCache

        tuner = getattr(PyCodeCache.load(source), name)
        if (grid := tuner.inductor_meta["grid_type"]) not in _TILED_GRIDS:
            raise NotImplementedError(f"null GPU: no values for {name}, which has a {grid}")
        self._function = interpreted(tuner.fn)
        self._types = tuner.triton_meta["signature"]
        sizes = tuner.configs[0].kwargs
        self._block_sizes = {key: size for key, size in sizes.items() if key in self._types}
        self._reduction_lanes = sizes.get("R0_BLOCK") or tuner.size_hints.get("r0_", 1)

    def run(self, *arguments: Any, stream: int) -> None:
        _launch(self._compute, dict(zip(self._types, arguments, strict=False)))

    def _compute(self, arguments: dict[str, Any]) -> None:
        values = {name: self._value(name, given) for name, given in arguments.items()}
        for index, sizes in self._merged_programs(arguments):
            program.set(Program(index, grid=(1, 1, 1)))
            self._function(**values, **sizes)

    def _value(self, name: str, given: Any) -> Any:
        dtype = {"i64": torch.int64, "fp64": torch.float64}.get(self._types[name])
        return Block(torch.tensor(given, dtype=dtype)) if dtype else _value(name, given)

    def _merged_programs(self, arguments: dict[str, Any]) -> Iterator[tuple[Any, dict[str, int]]]:
        """Each one's index and block sizes. The axis with the most programs is cut into runs."""
        axes = [axis for axis in "XYZ" if f"{axis}BLOCK" in self._block_sizes]
        blocks = {axis: self._block_sizes[f"{axis}BLOCK"] for axis in axes}
        counts = {a: triton.cdiv(arguments[f"{a.lower()}numel"], blocks[a]) for a in axes}
        whole = {f"{axis}BLOCK": counts[axis] * blocks[axis] for axis in axes}
        lanes = math.prod(whole.values()) * self._reduction_lanes
        if not lanes:
            return
        cut = max(axes, key=counts.__getitem__)
        for place, length in _runs(counts[cut], _MOST_LANES * counts[cut] // lanes):
            index = tuple(place if axis == cut else 0 for axis in "XYZ")
            yield index, self._block_sizes | whole | {f"{cut}BLOCK": length * blocks[cut]}


def _runs(count: int, longest: int) -> Iterator[tuple[int, int]]:
    """Cut `count` programs into runs. Each is a place and a length, and starts at their product."""
    length = count if count <= longest else triton.next_power_of_2(max(1, longest))
    start = 0
    while start < count:
        while start + length > count:
            length //= 2
        yield start // length, length
        start += length


def launch_directly(kernel: triton.JITFunction, *arguments: Any, grid: Any, warmup: bool, **named):
    """Takes the place of `JITFunction.run`. Its programs may be anything, so none are merged."""
    if warmup:
        return
    signature = inspect.signature(kernel.fn)
    given = {name: value for name, value in named.items() if name in signature.parameters}
    bound = signature.bind(*arguments, **given)
    bound.apply_defaults()
    counts = (*(grid(bound.arguments) if callable(grid) else grid), 1, 1)[:3]
    _launch(partial(_compute_programs, kernel, counts), bound.arguments)


def _compute_programs(kernel: triton.JITFunction, grid: tuple[int, ...], arguments: dict[str, Any]):
    constants = {parameter.name for parameter in kernel.params if parameter.is_constexpr}
    values = {name: x if name in constants else _value(name, x) for name, x in arguments.items()}
    for index in itertools.product(*map(range, grid)):
        program.set(Program(index, grid))
        interpreted(kernel)(**values)


def _launch(compute: Callable[[dict[str, Any]], None], arguments: dict[str, Any]) -> None:
    for name, value in arguments.items():
        if isinstance(value, Tensor) and not (value.is_cuda or value.is_pinned()):
            raise DeviceError(f"a kernel is given {name} in pageable memory")
    _count("launches")
    launch(compute, arguments)


def _value(name: str, given: Any) -> Any:
    """An argument as the kernel sees it."""
    if isinstance(given, Tensor):
        return Pointers(name, Span.of(given).elements(given.dtype))
    return None if given is None else Block(tensor_of(given))
