"""All that a session has learnt since its last reset."""

from dataclasses import dataclass, field

import numpy as np

from dreamzero_ros.policy.instructions import Instructions
from dreamzero_ros.policy.predicted_video import PredictedVideo
from dreamzero_ros.policy.window import Window


@dataclass
class Episode:
    rollout: PredictedVideo
    instructions: Instructions
    buffer: list[np.ndarray] = field(default_factory=list)
    """The newest stitched pictures."""
    window: Window | None = None
    """None when the next chunk must restart."""
