"""Running operations on the meta device, where torch is slow to derive the shape of a result."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves


class ShapeCache:
    """An operation that makes one new tensor is run once for each form of its arguments."""

    def __init__(self) -> None:
        self._layouts: dict[object, tuple[torch.Size, tuple[int, ...], torch.dtype]] = {}

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        leaves = tree_leaves((args, kwargs))
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        all_meta = tensors and all(map(_is_meta, tensors))
        if func.is_view or func._schema.is_mutable or not all_meta:
            return func(*args, **kwargs)
        key = (func, _signature(args), _signature(list(kwargs.items())))
        if layout := self._layouts.get(key):
            return torch.empty_strided(*layout[:2], dtype=layout[2], device="meta")
        result = func(*args, **kwargs)
        if _is_meta(result) and all(
            result.untyped_storage() is not x.untyped_storage() for x in tensors
        ):
            self._layouts[key] = (result.shape, result.stride(), result.dtype)
        return result


def _is_meta(value: Any) -> bool:
    return type(value) in (Tensor, torch.nn.Parameter) and value.is_meta


def _signature(value: Any) -> object:
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, list | tuple):
        return tuple(map(_signature, value))
    return type(value), value  # 1 equals 1.0, but gives another dtype.
