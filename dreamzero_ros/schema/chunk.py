"""What the model returns."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass(frozen=True)
class Chunk:
    """Targets for the next control steps. Row j is meant for j steps after the state was read."""

    absolute: np.ndarray
    """Rows × action values, keys in the checkpoint's order. Nothing bounds them."""
    anchor: np.ndarray
    """The observed state for each column, or 0 where a column has no state."""
    normalized: np.ndarray
    """The sampler's own output, unused columns included."""
    position: int
    """Index in the cache window of the first predicted latent frame."""
    steps_ran: tuple[int, ...]
    """The solver steps at which the network ran."""
    picture: np.ndarray
    """The newest stitched uint8 RGB picture that the model received."""
    outside_training: tuple[str, ...]
    """State values beyond the range of the training data, as `key[index]`."""
    video_latents: np.ndarray | None = None
    """Channels × frames × height × width, if `Sampling.video` asked for them."""
    instruction_id: int = 0
    """Of the instruction that this chunk follows. Each change has a higher one."""
    trajectory: np.ndarray | None = None
    """`normalized` after each of `steps_ran`, if `Sampling.trajectory` asked for it."""
    video_trajectory: np.ndarray | None = None
    """The same for `video_latents`, if both were asked for."""

    @property
    def relative(self) -> np.ndarray:
        """Offsets from the observed state, not increments from row to row."""
        return self.absolute - self.anchor

    @property
    def restarted(self) -> bool:
        """Whether the cache was rebuilt from the newest frame alone."""
        return self.position == 1


class Targets(Protocol):
    """The part of a chunk that a robot needs, and that a remote server gives too."""

    @property
    def absolute(self) -> np.ndarray: ...

    @property
    def restarted(self) -> bool: ...

    @property
    def outside_training(self) -> tuple[str, ...]: ...

    @property
    def picture(self) -> np.ndarray | None: ...
