"""Both guidance branches in one pass, which pays where few tokens leave the device idle."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from dreamzero_ros.model.cache import Branch, KeysValues, LayerCache
from dreamzero_ros.model.transformer import Transformer
from dreamzero_ros.policy.branches import LocalRunner, Velocities


class BatchedRunner:
    """The instruction's branch. It does the work of `negative` too, which only says when."""

    def __init__(self, transformer: Transformer, caches: list[LayerCache], attention: str) -> None:
        """`caches` have a batch of two."""
        self._alone = LocalRunner(
            transformer, Branch([layer.first() for layer in caches]), attention
        )
        self._both = LocalRunner(transformer, Branch(caches), attention)
        self.negative = _Passenger(transformer)

    def begin(self, text: Tensor | None, image: Tensor) -> None:
        self._alone.begin(text, image)
        ours, caches = self._alone.branch, self._both.branch.video
        texts = [_stacked(*pair) for pair in zip(ours.text, self.negative.text, strict=True)]
        images = [KeysValues(_twice(layer.keys), _twice(layer.values)) for layer in ours.image]
        self._both.branch = Branch(caches, texts, images)

    def remember(self, video: Tensor, position: int) -> None:
        self._both.remember(_twice(video), position)

    def start(self, position: int, *inputs: Tensor) -> Callable[[], Velocities]:
        self.negative.aboard = False
        self.negative.both = both = cache(self._both.start(position, *map(_twice, inputs)))
        alone = self._alone.start(position, *inputs)
        return lambda: (both()[0][:1], both()[1][:1]) if self.negative.aboard else alone()


class _Passenger:
    def __init__(self, transformer: Transformer) -> None:
        self._transformer, self.aboard = transformer, False
        self.text: list[KeysValues] = []
        self.both: Callable[[], Velocities]

    def begin(self, text: Tensor | None, image: Tensor) -> None:
        if text is not None:
            self.text = self._transformer.read_text(text)

    def remember(self, video: Tensor, position: int) -> None:
        """Both branches see the same frames."""

    def start(self, position: int, *inputs: Tensor) -> Callable[[], Velocities]:
        self.aboard = True
        return lambda: (self.both()[0][1:], self.both()[1][1:])


def _twice(x: Tensor) -> Tensor:
    return x.expand(2, *x.shape[1:])


def _stacked(*texts: KeysValues) -> KeysValues:
    length = max(text.keys.shape[1] for text in texts)
    keys, values, biases = zip(*(text.padded(length) for text in texts), strict=True)
    return KeysValues(torch.cat(keys), torch.cat(values), torch.cat(biases))
