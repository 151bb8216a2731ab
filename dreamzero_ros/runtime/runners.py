"""Running the passes of one CFG branch: directly, or replayed as CUDA graphs."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol

from torch import Tensor

from dreamzero_ros.model.cache import BranchCache, KeysValues
from dreamzero_ros.model.transformer import TEXT_ROWS, BatchPart, Transformer, token_grid
from dreamzero_ros.runtime.attention import preferring_kernel
from dreamzero_ros.runtime.graphs import CapturedGraph, GraphPool

TEXT_LENGTHS = (128, 192, TEXT_ROWS)
"""On a GPU, text is padded to one of these. Each needs its own cuDNN plans and CUDA graphs."""

Velocities = tuple[Tensor, Tensor]
"""The result of a denoising pass, for the video and for the actions."""

Stage = Callable[[str], AbstractContextManager[object]]
"""Wraps each named stage of a chunk. `dreamzero bench` passes one that measures them."""


@dataclass(eq=False)
class PassInput:
    """What all CFG branches of one job are given for one pass."""

    start_frame: int
    tensors: tuple[Tensor, ...]
    """The video, and for a denoising pass also the actions, the state and the timesteps."""
    _stem: Sequence[Tensor] | None = field(default=None, init=False)

    def shared_stem(self, compute: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
        """The pass's `Stem`. The first branch that asks computes it, and the other reuses it."""
        if self._stem is None:
            self._stem = compute()
        return self._stem


@dataclass(eq=False)
class ImageFeatures:
    """The CLIP features of a window's first frame."""

    features: Tensor
    transformer: Transformer
    stage: Stage = nullcontext

    @cached_property
    def layers(self) -> list[KeysValues]:
        """Each block's cross-attention keys and values, which serve both CFG branches."""
        with self.stage("image"):
            return self.transformer.project_image(self.features)


class Runner(Protocol):
    """Runs the passes of one CFG branch, and owns its KV cache."""

    def begin(self, text: Tensor | None, image: ImageFeatures) -> None:
        """Start a window with this encoded prompt and first frame. None keeps the prompt."""

    def prefill(self, video: Tensor, start_frame: int) -> None:
        """Store the keys and values of observed latents in the KV cache."""

    def start(self, given: PassInput) -> Callable[[], Velocities]:
        """Begin a denoising pass. Call what it returns, for the result, before anything else."""

    def buffers(self) -> list[Tensor]:
        """The KV cache's memory, as far as it is in this process."""


class LocalRunner:
    """A `Runner` that calls the DiT directly, in this process."""

    def __init__(
        self, transformer: Transformer, cache: BranchCache, attention: str = "auto"
    ) -> None:
        self._transformer = transformer
        self._attention = attention
        self.cache = cache
        self.shares_cache = False
        """Whether its KV cache is another runner's, so that the two cannot be in one batch."""

    @cached_property
    def cache_reader(self) -> "LocalRunner":
        """A runner for another prompt, on this one's KV cache and image. Call `begin` first.

        It is kept, because its CUDA graphs would hold this cache's addresses.
        """
        reader = self._like(replace(self.cache, text=()))
        reader.shares_cache = True
        return reader

    def buffers(self) -> list[Tensor]:
        return [buffer for layer in self.cache.video for buffer in (layer.keys, layer.values)]

    def begin(self, text: Tensor | None, image: ImageFeatures) -> None:
        # The old keys and values are freed before the new ones are made.
        self.cache = replace(self.cache, image=())
        if text is not None:
            self.cache = replace(self.cache, text=())
            rows = padded_length(text) if text.is_cuda else None
            self.cache = replace(self.cache, text=self._transformer.project_text(text, rows))
        self.cache = replace(self.cache, image=image.layers)

    def prefill(self, video: Tensor, start_frame: int) -> None:
        self._run("prefill", self._transformer.prefill, start_frame, [video])

    def start(self, given: PassInput) -> Callable[[], Velocities]:
        return partial(self._denoise, given)

    def _like(self, cache: BranchCache) -> "LocalRunner":
        return LocalRunner(self._transformer, cache, self._attention)

    def _denoise(self, given: PassInput) -> Velocities:
        video, actions, state, timesteps = given.tensors
        if self._transformer.always_two_timesteps:  # One graph then serves decoupled noise too.
            timesteps = timesteps.expand(-1, 2).contiguous()
        inputs = [video, actions, state, timesteps]
        stem = given.shared_stem(
            lambda: self._run("stem", self._transformer.stem, given.start_frame, inputs)
        )
        trunk = partial(self._transformer.trunk, grid=token_grid(video))
        return self._run("trunk", trunk, given.start_frame, stem)

    def _run(
        self, name: str, part: Callable[..., Any], start_frame: int, inputs: Sequence[Tensor]
    ) -> Any:
        with preferring_kernel(self._attention):
            return part(*inputs, [BatchPart(self.cache, start_frame)])


class GraphRunner(LocalRunner):
    """A runner with a CUDA graph for each part of a pass, start frame and length of text.

    It keeps the prompt and the image at fixed addresses, as a graph needs. The last pass runs the
    last block for the video too: leaving that out would save 0.1 %, and change the prediction.
    """

    def __init__(
        self, transformer: Transformer, cache: BranchCache, attention: str, pool: GraphPool
    ) -> None:
        super().__init__(transformer, cache, attention)
        self._pool = pool
        self._graphs: dict[object, CapturedGraph] = {}
        self._text_memory: Sequence[KeysValues] = ()
        """Room for the longest text so far. A shorter one takes its beginning."""

    def begin(self, text: Tensor | None, image: ImageFeatures) -> None:
        if text is not None:
            rows = padded_length(text)
            layers = self._transformer.project_text(text, rows)
            if not self._text_memory or rows > self._text_memory[0].keys.shape[1]:
                self._text_memory = layers
                self._graphs.clear()  # They would read the old addresses.
            self.cache = replace(self.cache, text=[x.first(rows) for x in self._text_memory])
            _overwrite(self.cache.text, layers)
        if not self.cache.image:
            own = [KeysValues(x.keys.clone(), x.values.clone()) for x in image.layers]
            self.cache = replace(self.cache, image=own)
        _overwrite(self.cache.image, image.layers)

    def _like(self, cache: BranchCache) -> "LocalRunner":
        return GraphRunner(self._transformer, cache, self._attention, self._pool)

    def _run(
        self, name: str, part: Callable[..., Any], start_frame: int, inputs: Sequence[Tensor]
    ) -> Any:
        text_rows = 0 if name == "stem" else self.cache.text[0].keys.shape[1]
        key = (name, start_frame, text_rows)
        if key not in self._graphs:
            directly = super()._run
            self._graphs[key] = self._pool.capture(
                lambda *fixed: directly(name, part, start_frame, fixed), inputs
            )
        return self._graphs[key].replay(inputs)


def padded_length(text: Tensor) -> int:
    """The length to pad batch × tokens × width to. One more row stands for all the padding."""
    return next((rows for rows in TEXT_LENGTHS if rows > text.shape[1]), TEXT_ROWS)


def _overwrite(targets: Sequence[KeysValues], sources: Sequence[KeysValues]) -> None:
    for target, source in zip(targets, sources, strict=True):
        for fixed, value in zip(target, source, strict=True):
            if fixed is not None and value is not None:
                fixed.copy_(value)
