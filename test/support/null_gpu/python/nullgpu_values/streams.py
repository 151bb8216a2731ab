"""Running work at once, or recording it while its stream is captured into a CUDA graph.

As on a card, a graph holds addresses and no tensors, and capturing computes nothing.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from nullgpu_values.memory import DeviceError, Span, on_host


class Work(NamedTuple):
    """A call whose arguments are on the host, and the device memory that they stand for."""

    compute: Callable[..., Any]
    arguments: Any
    spans: list[Span]

    def run(self) -> Any:
        with plain_host():
            return self.compute(*self.arguments)


_recordings = WeakKeyDictionary[torch.cuda.CUDAGraph, list[Work]]()
_capturing: list[torch.cuda.CUDAGraph] = []


@contextmanager
def plain_host() -> Iterator[None]:
    """Hides the host's work from the program's modes, such as a default device or autocast."""
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch._C._DisableAutocast(),
        torch.inference_mode(),
    ):
        yield


def prepare(compute: Callable[..., Any], *arguments: Any) -> Work:
    """The call of `compute` with host views in place of the device tensors in `arguments`."""
    spans = []

    def translate(value: Any) -> Any:
        if isinstance(value, Tensor) and value.is_cuda:
            spans.append(Span.of(value))
            return on_host(value)
        if isinstance(value, torch.device):
            return torch.device("cpu")
        if isinstance(value, list | tuple):
            return [translate(item) for item in value]
        if isinstance(value, dict):
            return {key: translate(item) for key, item in value.items()}
        return value

    with plain_host():
        return Work(compute, translate(arguments), spans)


def launch(compute: Callable[..., Any], *arguments: Any) -> None:
    """Send work to the current stream."""
    work = prepare(compute, *arguments)
    if _capturing and torch.cuda.is_current_stream_capturing():
        _recordings[_capturing[0]].append(work)
    else:
        work.run()


def record_graphs() -> None:
    """Have each `torch.cuda.CUDAGraph` keep the work that it captures, and replay it."""
    kind = torch.cuda.CUDAGraph
    kind.capture_begin = _followed_by(kind.capture_begin, _begin)
    kind.capture_end = _followed_by(kind.capture_end, lambda graph: _capturing.clear())
    kind.replay = _followed_by(kind.replay, _replay)


def _followed_by(method: Callable[..., None], then: Callable[[Any], None]) -> Callable[..., None]:
    @wraps(method)
    def extended(graph, *arguments, **options):
        method(graph, *arguments, **options)
        then(graph)

    return extended


def _begin(graph: torch.cuda.CUDAGraph) -> None:
    _recordings[graph] = []
    _capturing[:] = [graph]


def _replay(graph: torch.cuda.CUDAGraph) -> None:
    for work in _recordings[graph]:
        if not all(span.is_allocated() for span in work.spans):
            raise DeviceError("a CUDA graph uses memory that has been given back to the driver")
        work.run()
