"""Where chunks are computed, behind the one interface that the node and the commands use."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np

from dreamzero_ros.schema import Chunk, Embodiment, Observation
from dreamzero_ros.schema.options import SamplingOptions
from dreamzero_ros.schema.runtime import PlanSummary


class Engine(Protocol):
    """One robot's connection to a model. One thread uses it at a time."""

    embodiment: Embodiment
    plan: PlanSummary
    fingerprint: str
    """It differs between any two models. It is "" for a server that does not tell."""

    def warm_up(self, instructions: Sequence[str] = ()) -> float:
        """Run every shape of a window, and read these texts, so that no chunk pays for that.

        Returns the seconds that the slowest chunk then took, or 0 if that is not known.
        """
        ...

    def set_sampling(self, options: SamplingOptions) -> None:
        """Sample otherwise from the next chunk on, which must restart."""

    def prepare(
        self,
        expected: Mapping[str, np.ndarray] | None = None,
        wanted: Callable[[], bool] = lambda: True,
    ) -> None:
        """Use a pause to shorten the next chunk, whose images may begin with `expected`.

        It never changes that chunk, and returns within one step of `wanted` turning false.
        """
        return

    def infer(
        self, observation: Observation, restart: bool, wanted: Callable[[], bool] = lambda: True
    ) -> Chunk | None:
        """Compute the next chunk. With `restart`, the model first forgets all earlier ones.

        Returns None within one denoising step of `wanted` turning false.
        """
        ...

    def video_decoder(self) -> Callable[[], np.ndarray] | None:
        """A function that decodes the last chunk's predicted video in any thread, or None."""
        return None

    def video_latents(self) -> Callable[[], np.ndarray] | None:
        """A function that gives the latent frames which the last chunk added, or None."""
        return None

    def stitch(self, images: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """The canvas for one image of each view, or None if only a server knows the layout."""
        return None

    def close(self) -> None: ...
