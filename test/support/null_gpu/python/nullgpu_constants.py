"""Keeping the constants of compiled code true, although the device holds no values.

Inductor folds a constant by computing it on its device, and writes what it reads back into the
kernel's source. Here it computes on the host instead.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map


class OnHost(TorchDispatchMode):
    """Makes on the host every tensor that is asked for on a device."""

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        arguments, options = tree_map(_to_host, (arguments, options or {}))
        return operator(*arguments, **options)


def fold_on_host(joint_graph: Any) -> None:
    """Adapts Inductor's folder. It takes each constant's device from the graph, not its value."""
    folder = joint_graph.UniformValueConstantFolder
    folder.__init__ = _on_host(folder.__init__)
    folder.run = _on_host(folder.run)


def refuse_inlining(graph: Any) -> None:
    """Adapts Inductor's lowering, which would write a small device tensor into the source."""
    lowering = graph.GraphLowering
    get_attr = lowering.get_attr

    @wraps(get_attr)
    def checked_get_attr(self, target, *arguments):
        value = graph.getattr_recursive(self.module, target)
        if isinstance(value, torch.Tensor) and (not value.ndim or self.can_inline_constant(value)):
            _refuse_device_tensor(value)
        return get_attr(self, target, *arguments)

    lowering.get_attr = checked_get_attr


def _on_host(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def method_on_host(*arguments, **options):
        with OnHost():
            return method(*arguments, **options)

    return method_on_host


def _to_host(argument: Any) -> Any:
    if isinstance(argument, torch.Tensor):
        _refuse_device_tensor(argument)
    return torch.device("cpu") if isinstance(argument, torch.device) else argument


def _refuse_device_tensor(tensor: torch.Tensor) -> None:
    if tensor.is_cuda:
        raise RuntimeError("null GPU: compiling needs the value of a tensor that is on the device")
