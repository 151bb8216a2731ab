"""Running the passes of one CFG branch: directly, or replayed as CUDA graphs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol

from torch import Tensor

from dreamzero_ros.model.cache import Branch, KeysValues
from dreamzero_ros.model.transformer import TEXT_ROWS, Place, Transformer, token_grid
from dreamzero_ros.runtime.attention import preferring
from dreamzero_ros.runtime.graphs import GraphPool, Recording

TEXT_LENGTHS = (128, 192, TEXT_ROWS)
"""On a GPU, text is padded to one of these. Each needs its own cuDNN plans and CUDA graphs."""

Velocities = tuple[Tensor, Tensor]


@dataclass(eq=False)
class PassInput:
    """What the branches of one request are all given for one pass."""

    position: int
    tensors: tuple[Tensor, ...]
    """The video, and for a denoising pass also the actions, the state and the timesteps."""
    stem: Sequence[Tensor] | None = None
    """The first branch that runs leaves its `Stem` here for the other."""


@dataclass(eq=False)
class AnchorImage:
    """The CLIP features of a window's first picture. Its keys and values serve both branches."""

    features: Tensor
    transformer: Transformer

    @cached_property
    def layers(self) -> list[KeysValues]:
        return self.transformer.read_image(self.features)


class Runner(Protocol):
    def begin(self, text: Tensor | None, image: AnchorImage) -> None:
        """Start a window. None keeps the text."""

    def prefill(self, video: Tensor, position: int) -> None: ...

    def start(self, given: PassInput) -> Callable[[], Velocities]:
        """Begin a denoising pass. What it returns must be called before anything else is."""


class LocalRunner:
    def __init__(self, transformer: Transformer, branch: Branch, attention: str = "auto") -> None:
        self._transformer = transformer
        self._attention = attention
        self.branch = branch

    def begin(self, text: Tensor | None, image: AnchorImage) -> None:
        # Each of the old is freed before the new is made.
        self.branch = replace(self.branch, image=())
        if text is not None:
            self.branch = replace(self.branch, text=())
            rows = padded_length(text) if text.is_cuda else None
            self.branch = replace(self.branch, text=self._transformer.read_text(text, rows))
        self.branch = replace(self.branch, image=image.layers)

    def prefill(self, video: Tensor, position: int) -> None:
        self._run("prefill", self._transformer.prefill, position, [video])

    def start(self, given: PassInput) -> Callable[[], Velocities]:
        return partial(self._denoise, given)

    def _denoise(self, given: PassInput) -> Velocities:
        video, actions, state, timesteps = given.tensors
        if self._transformer.compiled:  # So that one graph serves with decoupled noise too.
            timesteps = timesteps.expand(-1, 2).contiguous()
        if given.stem is None:
            inputs = [video, actions, state, timesteps]
            given.stem = self._run("stem", self._transformer.stem, given.position, inputs)
        trunk = partial(self._transformer.trunk, grid=token_grid(video))
        return self._run("trunk", trunk, given.position, given.stem)

    def _run(
        self, name: str, part: Callable[..., Any], position: int, inputs: Sequence[Tensor]
    ) -> Any:
        with preferring(self._attention):
            return part(*inputs, [Place(self.branch, position)])


class FixedRunner(LocalRunner):
    """Keeps the text and the image at fixed addresses, as a recorded graph needs."""

    _text_memory: Sequence[KeysValues] = ()
    """For the longest text so far. A shorter one takes its beginning."""

    def begin(self, text: Tensor | None, image: AnchorImage) -> None:
        if text is not None:
            rows = padded_length(text)
            layers = self._transformer.read_text(text, rows)
            if not self._text_memory or rows > self._text_memory[0].keys.shape[1]:
                self._move_text(layers)
            self.branch = replace(self.branch, text=[x.first(rows) for x in self._text_memory])
            _overwrite(self.branch.text, layers)
        if not self.branch.image:
            own = [KeysValues(x.keys.clone(), x.values.clone()) for x in image.layers]
            self.branch = replace(self.branch, image=own)
        _overwrite(self.branch.image, image.layers)

    def _move_text(self, memory: Sequence[KeysValues]) -> None:
        self._text_memory = memory


class GraphRunner(FixedRunner):
    """Each part of a pass is recorded once for each position and each length of text."""

    def __init__(
        self, transformer: Transformer, branch: Branch, attention: str, pool: GraphPool
    ) -> None:
        super().__init__(transformer, branch, attention)
        self._pool = pool
        self._recordings: dict[object, Recording] = {}

    def _move_text(self, memory: Sequence[KeysValues]) -> None:
        super()._move_text(memory)
        self._recordings.clear()  # They would read the old addresses.

    def _run(
        self, name: str, part: Callable[..., Any], position: int, inputs: Sequence[Tensor]
    ) -> Any:
        text_rows = 0 if name == "stem" else self.branch.text[0].keys.shape[1]
        key = (name, position, text_rows)
        if key not in self._recordings:
            directly = super()._run
            self._recordings[key] = self._pool.record(
                lambda *fixed: directly(name, part, position, fixed), inputs
            )
        return self._recordings[key].replay(inputs)


def padded_length(text: Tensor) -> int:
    """For batch × tokens × width. It leaves a row for the one that stands for the padding."""
    return next((rows for rows in TEXT_LENGTHS if rows > text.shape[1]), TEXT_ROWS)


def _overwrite(targets: Sequence[KeysValues], sources: Sequence[KeysValues]) -> None:
    for target, source in zip(targets, sources, strict=True):
        for fixed, value in zip(target, source, strict=True):
            if fixed is not None and value is not None:
                fixed.copy_(value)
