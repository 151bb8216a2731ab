"""Running one guidance branch: as it is, or replayed as CUDA graphs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from dreamzero_ros.model.cache import Branch, KeysValues
from dreamzero_ros.model.kernels import attention_kernel
from dreamzero_ros.model.transformer import TEXT_ROWS, Place, Transformer

Velocities = tuple[Tensor, Tensor]


class Runner(Protocol):
    def begin(self, text: Tensor | None, image: Tensor) -> None:
        """Start a window. None keeps the text."""

    def remember(self, video: Tensor, position: int) -> None: ...

    def start(self, position: int, *inputs: Tensor) -> Callable[[], Velocities]:
        """Begin a denoising pass. What it returns must be called before anything else is."""


class LocalRunner:
    def __init__(self, transformer: Transformer, branch: Branch, attention: str = "auto") -> None:
        self._transformer, self.branch, self._attention = transformer, branch, attention

    def begin(self, text: Tensor | None, image: Tensor) -> None:
        self.branch = replace(self.branch, image=())  # Frees the old before the new is made.
        if text is not None:
            self.branch = replace(self.branch, text=self._transformer.read_text(text))
        self.branch = replace(self.branch, image=self._transformer.read_image(image))

    def remember(self, video: Tensor, position: int) -> None:
        self._run(self._transformer.remember, position, video)

    def start(self, position: int, *inputs: Tensor) -> Callable[[], Velocities]:
        return partial(self._run, self._transformer, position, *inputs)

    def _run(self, work: Callable[..., Any], position: int, *inputs: Tensor) -> Any:
        with attention_kernel(self._attention):
            return work(*inputs, [Place(self.branch, position)])


class PinnedRunner(LocalRunner):
    """Keeps the text and the image at one address and one length, as a recorded graph needs."""

    def begin(self, text: Tensor | None, image: Tensor) -> None:
        old = self.branch
        texts = (
            [] if text is None else [t.padded(TEXT_ROWS) for t in self._transformer.read_text(text)]
        )
        images = self._transformer.read_image(image)
        if not old.image:
            self.branch = replace(old, text=texts, image=images)
            return
        pairs: list[tuple[KeysValues, KeysValues]] = [
            *zip(old.text, texts, strict=False),
            *zip(old.image, images, strict=True),
        ]
        for places, values in pairs:
            for place, value in zip(places, values, strict=True):
                if place is not None and value is not None:
                    place.copy_(value)


class GraphRunner(PinnedRunner):
    """Each kind of pass is recorded once for each position in the window."""

    def __init__(self, transformer: Transformer, branch: Branch, attention: str) -> None:
        super().__init__(transformer, branch, attention)
        self._graphs: dict[object, tuple[torch.cuda.CUDAGraph, list[Tensor], Any]] = {}
        self._pool = torch.cuda.graph_pool_handle()

    def _run(self, work: Callable[..., Any], position: int, *inputs: Tensor) -> Any:
        key = (position, *(x.shape for x in inputs))
        with torch.cuda.device(inputs[0].device):
            if key not in self._graphs:
                self._graphs[key] = self._record(work, position, [x.clone() for x in inputs])
            graph, places, outputs = self._graphs[key]
            for place, value in zip(places, inputs, strict=True):
                place.copy_(value)
            graph.replay()
        return outputs and tuple(x.clone() for x in outputs)  # The graphs share their memory.

    def _record(
        self, work: Callable[..., Any], position: int, places: list[Tensor]
    ) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Any]:
        super()._run(work, position, *places)  # Compiles, and makes the tables. A pass may repeat.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            outputs = super()._run(work, position, *places)
        return graph, places, outputs
