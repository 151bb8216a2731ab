"""Triton's values, a block of numbers and a block of pointers, on torch's CPU tensors."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from nullgpu_values.memory import DeviceError

TORCH_DTYPES = {
    tl.int1: torch.bool,
    tl.int8: torch.int8,
    tl.int16: torch.int16,
    tl.int32: torch.int32,
    tl.int64: torch.int64,
    tl.uint8: torch.uint8,
    tl.uint16: torch.uint16,
    tl.uint32: torch.uint32,
    tl.float8e4nv: torch.float8_e4m3fn,
    tl.float16: torch.float16,
    tl.bfloat16: torch.bfloat16,
    tl.float32: torch.float32,
    tl.float64: torch.float64,
}
_TRITON_DTYPES = {ours: theirs for theirs, ours in TORCH_DTYPES.items()}
_INTEGERS_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def tensor_of(value: Any) -> Tensor:
    """A block's numbers, or a Python number in the type that Triton gives it."""
    if isinstance(value, Block):
        return value.values
    is_int32 = type(value) is int and -(2**31) <= value < 2**31
    return torch.tensor(value, dtype=torch.int32 if is_int32 else None)


def promoted(a: Any, b: Any) -> tuple[Tensor, Tensor]:
    """Two operands in one type. Unlike torch, Triton heeds the type of a block without axes."""
    if isinstance(a, Block) and isinstance(b, Block):
        dtype = torch.promote_types(a.values.dtype, b.values.dtype)
    elif isinstance(a, Block) or isinstance(b, Block):
        dtype = torch.result_type(*(x.values if isinstance(x, Block) else x for x in (a, b)))
    else:
        dtype = torch.promote_types(tensor_of(a).dtype, tensor_of(b).dtype)
    return _as_dtype(a, dtype), _as_dtype(b, dtype)


def _as_dtype(value: Any, dtype: torch.dtype) -> Tensor:
    return value.values.to(dtype) if isinstance(value, Block) else torch.tensor(value, dtype=dtype)


def binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Any, Any], "Block"]:
    def apply(a, b):
        if isinstance(b, Pointers):
            return NotImplemented
        return Block(function(*promoted(a, b)))

    return apply


def _both_ways(function: Callable[[Tensor, Tensor], Tensor]) -> tuple[Callable[..., "Block"], ...]:
    """An operator's method, and its reflected one."""
    return binary(function), binary(lambda a, b: function(b, a))


class Block:
    """A `tl.tensor` of numbers."""

    __slots__ = ("values",)

    def __init__(self, values: Tensor) -> None:
        self.values = values

    @property
    def dtype(self) -> tl.dtype:
        return _TRITON_DTYPES[self.values.dtype]

    @property
    def shape(self) -> list[int]:
        return list(self.values.shape)

    def to(self, dtype: tl.dtype, bitcast: bool = False) -> "Block":
        target, values = TORCH_DTYPES[dtype], self.values
        if bitcast:
            return Block(values.view(target))
        if target == torch.float8_e4m3fn and values.dtype != target:
            largest = torch.finfo(target).max  # A GPU's conversion saturates.
            values = values.float().clamp(-largest, largest)
        return Block(values.to(target))

    def broadcast_to(self, *shape: Any) -> "Block":
        return Block(self.values.expand(*shape))

    def __getitem__(self, axes: Any) -> "Block":
        return Block(self.values[axes])

    def __bool__(self) -> bool:
        return bool(self.values)

    def __index__(self) -> int:
        return int(self.values)

    def __neg__(self) -> "Block":
        return Block(-self.values)

    def __invert__(self) -> "Block":
        return Block(~self.values)

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    # Triton divides integers as C does, towards zero.
    __floordiv__, __rfloordiv__ = _both_ways(partial(torch.div, rounding_mode="trunc"))
    __mod__, __rmod__ = _both_ways(torch.fmod)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __lt__, __gt__ = _both_ways(operator.lt)
    __le__, __ge__ = _both_ways(operator.le)
    __eq__ = binary(operator.eq)
    __ne__ = binary(operator.ne)


class Pointers:
    """A `tl.tensor` of pointers into one argument of a kernel. They may not leave it."""

    def __init__(self, name: str, elements: Tensor, offsets: Any = 0) -> None:
        self._name = name
        self._elements = elements
        self._offsets = offsets
        # Elements are moved as integers, because torch cannot index every float format.
        self._bits = elements.view(_INTEGERS_OF_SIZE[elements.itemsize])

    @property
    def dtype(self) -> tl.pointer_type:
        return tl.pointer_type(_TRITON_DTYPES[self._elements.dtype])

    type = dtype

    def __add__(self, offsets: Any) -> "Pointers":
        at_start = isinstance(self._offsets, int) and not self._offsets
        moved = offsets if at_start else self._offsets + offsets
        return Pointers(self._name, self._elements, moved)

    __radd__ = __add__

    def load(self, mask: Any = None, other: Any = None, **hints: Any) -> Block:
        """`tl.load`. Without `other`, a masked element is zero."""
        offsets = tensor_of(self._offsets)
        mask = tensor_of(True if mask is None else mask)
        if not self._holds(offsets):
            offsets = torch.where(mask, offsets, 0)
            self._check(offsets, "reads")
        bits = self._bits.index_select(0, offsets.flatten()).view(offsets.shape)
        if mask.all():
            bits = torch.broadcast_tensors(bits, mask)[0]
        else:
            bits = torch.where(mask, bits, self._bits_of(0 if other is None else other))
        return Block(bits.view(self._elements.dtype))

    def store(self, value: Any, mask: Any = None, **hints: Any) -> None:
        """`tl.store`."""
        mask = tensor_of(True if mask is None else mask)
        everywhere = mask.all()
        offsets, bits, mask = torch.broadcast_tensors(
            tensor_of(self._offsets), self._bits_of(value), mask
        )
        if not everywhere:
            offsets, bits = offsets.masked_select(mask), bits.masked_select(mask)
        self._check(offsets, "writes")
        self._bits.scatter_(0, offsets.flatten().long(), bits.flatten())

    def _bits_of(self, value: Any) -> Tensor:
        converted = Block(tensor_of(value)).to(_TRITON_DTYPES[self._elements.dtype])
        return converted.values.view(self._bits.dtype)

    def _holds(self, offsets: Tensor) -> bool:
        if not offsets.numel():
            return True
        lowest, highest = offsets.aminmax()
        return int(lowest) >= 0 and int(highest) < len(self._elements)

    def _check(self, offsets: Tensor, verb: str) -> None:
        if not self._holds(offsets):
            raise DeviceError(
                f"a kernel {verb} elements {offsets.min()} to {offsets.max()} of {self._name}, "
                f"which has {len(self._elements)}"
            )
