"""Capturing work as CUDA graphs, and replaying it for new inputs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")

Outputs = Sequence[Tensor] | None


def capture(
    work: Callable[[], T], stream: torch.cuda.Stream, pool: Any = None
) -> tuple[torch.cuda.CUDAGraph, T]:
    """Capture `work`, which must have run once. Returns the graph, and what each replay fills."""
    graph = torch.cuda.CUDAGraph()
    # Another thread may be decoding video meanwhile.
    with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
        result = work()
    return graph, result


class CapturedGraph(NamedTuple):
    """A CUDA graph, with the fixed tensors that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Outputs

    def replay(self, inputs: Sequence[Tensor]) -> Outputs:
        """Run the graph on `inputs`, and return copies of its outputs."""
        for fixed, value in zip(self.inputs, inputs, strict=True):
            fixed.copy_(value)
        self.graph.replay()
        # Any other graph of the pool may write over these.
        return self.outputs and tuple(x.clone() for x in self.outputs)


class GraphPool:
    """The scratch memory and the input buffers that all of a model's graphs share.

    That is sound because one graph runs at a time, and its outputs are copied out at once.
    """

    def __init__(self) -> None:
        self._inputs: dict[object, Tensor] = {}
        self._stream: torch.cuda.Stream | None = None
        self._first: torch.cuda.CUDAGraph | None = None
        """Kept, because torch frees a pool with its last graph."""

    def capture(self, work: Callable[..., Outputs], inputs: Sequence[Tensor]) -> CapturedGraph:
        """Capture `work` for inputs of these shapes.

        It is also run once, to compile and to make its tables, so it must bear repeating.
        """
        fixed = [self._buffer(index, x).copy_(x) for index, x in enumerate(inputs)]
        work(*fixed)
        self._stream = self._stream or torch.cuda.Stream()
        pool = self._first.pool() if self._first else None
        graph, outputs = capture(lambda: work(*fixed), self._stream, pool)
        self._first = self._first or graph
        return CapturedGraph(graph, fixed, outputs)

    def _buffer(self, index: int, like: Tensor) -> Tensor:
        key = (index, like.shape, like.dtype)
        if key not in self._inputs:
            self._inputs[key] = torch.empty_like(like)
        return self._inputs[key]
