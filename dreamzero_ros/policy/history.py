"""A session's state from one chunk to the next, which is also what an export holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from dreamzero_ros.policy.predicted_video import KEPT_WINDOWS, WindowLatents
from dreamzero_ros.policy.prompt import Instructions
from dreamzero_ros.policy.window import Window


@dataclass(frozen=True)
class History:
    """What a session has been told, has seen and has predicted. The KV caches follow from it."""

    instructions: Instructions = field(default_factory=Instructions)
    canvases: Sequence[np.ndarray] = ()
    """The newest four, from which a call that gives other than nine frames is filled up."""
    window: Window | None = None
    """None when the next chunk must restart."""
    predicted: tuple[WindowLatents, ...] = ()
    """The predicted video of the last windows, oldest first."""

    def extended(self, canvases: Sequence[np.ndarray], window: Window, video: Tensor) -> "History":
        """The history after a chunk that observed `window`, and predicted the latents `video`."""
        if len(window.observed) == 1:
            first_frame = window.observed[0].float()
            predicted = (*self.predicted, (first_frame, video))[-KEPT_WINDOWS:]
        else:
            predicted = (*self.predicted[:-1], (*self.predicted[-1], video))
        return History(self.instructions, canvases, window, predicted)
