"""What the model returns."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Chunk:
    """Targets for the next control steps. Row j is meant for j steps after the state was read.

    A server is asked only for what a robot needs, so the fields after `surprise` are then unset.
    """

    absolute: np.ndarray
    """Rows × action values, keys in the checkpoint's order. Nothing bounds them."""
    anchor: np.ndarray
    """The observed state for each column, or 0 where a column has no state."""
    restarted: bool
    """Whether the KV cache was rebuilt from the newest frame alone."""
    outside_training: tuple[str, ...] = ()
    """State values beyond the range of the training data, as `key[index]`."""
    canvas: np.ndarray | None = None
    """The newest canvas that the model received, as H×W×3 uint8 RGB. Other servers send none."""
    surprise: float | None = None
    """How far its frames were from the video of the chunk before. A restart has none."""
    normalized: np.ndarray | None = None
    """The sampler's own output, unused columns included."""
    position: int | None = None
    """The index in the window of the first predicted latent frame. It is 1 after a restart."""
    steps_ran: tuple[int, ...] = ()
    """The solver steps at which the network ran."""
    video_latents: np.ndarray | None = None
    """Channels × frames × height × width, if `Sampling.video` asked for them."""
    instruction_id: int = 0
    """The id of the instruction that this chunk follows. Each change has a higher one."""
    trajectory: np.ndarray | None = None
    """`normalized` after each of `steps_ran`, if `Sampling.trajectory` asked for it."""
    video_trajectory: np.ndarray | None = None
    """The same for `video_latents`, if both were asked for."""

    @property
    def relative(self) -> np.ndarray:
        """Offsets from the observed state, not increments from row to row."""
        return self.absolute - self.anchor
