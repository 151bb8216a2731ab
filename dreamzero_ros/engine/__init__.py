"""Where chunks are computed, behind the one interface that the node and the commands use."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np

from dreamzero_ros.schema import Embodiment, Observation
from dreamzero_ros.schema.chunk import Targets


class Engine(Protocol):
    """One robot's connection to a model. One thread uses it at a time."""

    @property
    def embodiment(self) -> Embodiment: ...

    def warm_up(self, instructions: Sequence[str] = ()) -> float:
        """Meet every shape of a window, and read these texts, so that no chunk pays for that.

        Returns the seconds that the slowest chunk then took, or 0 if that is not known.
        """
        ...

    def prepare(self, expected: Mapping[str, np.ndarray] | None = None) -> None:
        """Use a pause to shorten the next chunk, whose images may begin with `expected`."""

    def infer(
        self, observation: Observation, restart: bool, wanted: Callable[[], bool] = lambda: True
    ) -> Targets | None:
        """The next chunk, or None within one denoising step of `wanted` turning false."""
        ...

    def video_decoder(self) -> Callable[[], np.ndarray] | None:
        """What decodes the last chunk's predicted pictures in any thread, if anything can."""
        ...

    def stitch(self, pictures: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """One picture of each view as the model would see them, if that is known here."""
        ...

    def close(self) -> None: ...
