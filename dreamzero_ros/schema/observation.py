"""What the model is given."""

from collections.abc import Mapping
from dataclasses import dataclass

from numpy.typing import ArrayLike

FRAMES_PER_OBSERVATION = 9
MAX_FRAMES = 64
MAX_PICTURE_SIDE = 8192
MAX_INSTRUCTION_LENGTH = 4096
MAX_KEPT_INSTRUCTIONS = 64


@dataclass(frozen=True)
class Observation:
    """Recent pictures, the present state and the task."""

    images: Mapping[str, ArrayLike]
    """uint8 RGB for each view: H×W×3, or T×H×W×3 with the oldest frame first."""
    state: Mapping[str, ArrayLike]
    """Values for each state key, in the units of the training data."""
    instruction: str | ArrayLike | None = None
    """Text, the whole prompt's token ids, or the text encoder's output for it (tokens × width).

    None follows `Session.instruct`.
    """
