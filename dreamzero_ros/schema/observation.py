"""What the model is given."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dreamzero_ros.schema.embodiment import Embodiment
from dreamzero_ros.schema.errors import InputError

FRAMES_PER_OBSERVATION = 9
MAX_FRAMES = 64
MAX_IMAGE_SIDE = 8192
MAX_INSTRUCTION_LENGTH = 4096
MAX_KEPT_INSTRUCTIONS = 64


@dataclass(frozen=True)
class Observation:
    """Recent images, the present state and the task."""

    images: Mapping[str, ArrayLike]
    """uint8 RGB for each view: H×W×3, or T×H×W×3 with the oldest frame first."""
    state: Mapping[str, ArrayLike]
    """Values for each state key, in the units of the training data."""
    instruction: str | ArrayLike | None = None
    """Text, the whole prompt's token ids, or the text encoder's output for it (tokens × width).

    None follows `Session.instruct`.
    """


def blank_observation(
    embodiment: Embodiment, instruction: str | ArrayLike = "warm up"
) -> Observation:
    """Grey images and a zero state, for warming up and timing. Its chunk is never executed."""
    images = {
        view: np.full((FRAMES_PER_OBSERVATION, height, width, 3), 128, np.uint8)
        for view, (width, height) in embodiment.resolutions.items()
    }
    state = {key: np.zeros(size) for key, size in embodiment.state_keys.items()}
    return Observation(images, state, instruction)


def checked_numbers(given: object, name: str, most: float) -> np.ndarray:
    """An array of finite numbers within ±`most`. Any other input is refused under its `name`."""
    try:
        values = np.asarray(given)
    except (TypeError, ValueError):
        values = np.array(None)
    if values.dtype.kind not in "fiu" or not (abs(values.astype(float)) <= most).all():
        raise InputError(f"{name} must be an array of finite numbers within ±{most:g}")
    return values
