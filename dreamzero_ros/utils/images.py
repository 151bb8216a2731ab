"""Bringing a camera's picture to the orientation and the size of the training data."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

_ASPECT_TOLERANCE = 0.02
_ROTATIONS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


class Orientation(NamedTuple):
    """How a camera's picture is turned before the model sees it."""

    rotate: int = 0
    """Degrees clockwise: 0, 90, 180 or 270."""
    mirror: bool = False
    """Whether left and right then change places."""

    def apply(self, picture: np.ndarray) -> np.ndarray:
        if self.rotate:
            picture = cv2.rotate(picture, _ROTATIONS[self.rotate])
        return cv2.flip(picture, 1) if self.mirror else picture

    def size_of(self, size: tuple[int, int]) -> tuple[int, int]:
        """The width and height that a picture of this width and height will have."""
        return (size[1], size[0]) if self.rotate in (90, 270) else size


def same_aspect(size: Sequence[int], other: Sequence[int]) -> bool:
    """Whether two sizes, each a width and a height, have about the same aspect ratio."""
    return abs(size[0] * other[1] / (size[1] * other[0]) - 1) <= _ASPECT_TOLERANCE


def fit(picture: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize to `size`. Another aspect ratio is cropped to the centre, never stretched."""
    height, width = picture.shape[:2]
    if (width, height) == size:
        return picture
    if not same_aspect((width, height), size):
        scale = min(width / size[0], height / size[1])
        columns, rows = max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
        top, left = (height - rows) // 2, (width - columns) // 2
        picture = picture[top : top + rows, left : left + columns]
    shrinking = picture.shape[1] >= size[0]
    return cv2.resize(
        picture, size, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
    )
