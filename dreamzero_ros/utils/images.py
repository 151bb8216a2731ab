"""Bringing a camera's image to the orientation and the size of the training data."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

_ASPECT_TOLERANCE = 0.02
_ROTATIONS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


class Orientation(NamedTuple):
    """How a camera's image is turned before the model sees it."""

    rotate: int = 0
    """Degrees clockwise: 0, 90, 180 or 270."""
    mirror: bool = False
    """Whether left and right then change places."""

    def apply(self, image: np.ndarray) -> np.ndarray:
        if self.rotate:
            image = cv2.rotate(image, _ROTATIONS[self.rotate])
        return cv2.flip(image, 1) if self.mirror else image

    def size_of(self, size: tuple[int, int]) -> tuple[int, int]:
        """The width and height that an image of this width and height will have."""
        return (size[1], size[0]) if self.rotate in (90, 270) else size


def same_aspect(size: Sequence[int], other: Sequence[int]) -> bool:
    """Whether two sizes, each a width and a height, have about the same aspect ratio."""
    return abs(size[0] * other[1] / (size[1] * other[0]) - 1) <= _ASPECT_TOLERANCE


def fit(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize to `size`. Another aspect ratio is cropped to the centre, never stretched."""
    height, width = image.shape[:2]
    if (width, height) == size:
        return image
    if not same_aspect((width, height), size):
        scale = min(width / size[0], height / size[1])
        columns, rows = max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
        top, left = (height - rows) // 2, (width - columns) // 2
        image = image[top : top + rows, left : left + columns]
    shrinking = image.shape[1] >= size[0]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)
