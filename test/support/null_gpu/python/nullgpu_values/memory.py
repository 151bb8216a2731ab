"""Device memory as the host sees it. With values, a device address is an ordinary one."""

import ctypes
from typing import NamedTuple

import torch
from torch import Tensor

_library = ctypes.CDLL(None)
_library.null_is_allocated.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_library.null_is_allocated.restype = ctypes.c_bool


class DeviceError(RuntimeError):
    """A fault that would corrupt memory on a card, or stop a kernel."""


class Span(NamedTuple):
    """The bytes from a tensor's first element to its last."""

    address: int
    size: int

    @classmethod
    def of(cls, tensor: Tensor) -> "Span":
        if not tensor.numel():
            return cls(tensor.data_ptr(), 0)
        axes = zip(tensor.shape, tensor.stride(), strict=True)
        last = sum((length - 1) * stride for length, stride in axes)
        return cls(tensor.data_ptr(), (last + 1) * tensor.itemsize)

    def is_allocated(self) -> bool:
        return not self.size or _library.null_is_allocated(self.address, self.size)

    def elements(self, dtype: torch.dtype) -> Tensor:
        """A flat host tensor on these bytes. It does not keep them allocated."""
        if not self.size:
            return torch.empty(0, dtype=dtype)
        buffer = (ctypes.c_char * self.size).from_address(self.address)
        return torch.frombuffer(buffer, dtype=dtype)


def on_host(tensor: Tensor) -> Tensor:
    """A host tensor with the memory, shape and strides of a device tensor."""
    return Span.of(tensor).elements(tensor.dtype).as_strided(tensor.shape, tensor.stride())


def poison(tensor: Tensor) -> None:
    """Set every bit of a host view. That is NaN in every float format, and -1 in integers."""
    address, size = Span.of(tensor)
    ctypes.memset(address, 0xFF, size)
