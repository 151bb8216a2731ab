"""Bringing a camera's picture to the size of the training data."""

from collections.abc import Sequence

import cv2
import numpy as np

_ASPECT_TOLERANCE = 0.02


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
