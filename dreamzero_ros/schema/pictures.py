"""Bringing a camera's picture to the size of the training data."""

import cv2
import numpy as np

_ASPECT_TOLERANCE = 0.02


def same_aspect(picture: np.ndarray, size: tuple[int, int]) -> bool:
    """Whether an H×W×3 picture has nearly the shape of `size`, a width and a height."""
    height, width = picture.shape[:2]
    return abs(width * size[1] / (height * size[0]) - 1) <= _ASPECT_TOLERANCE


def fit(picture: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize to `size`. Another aspect ratio is cropped to the centre, never stretched."""
    height, width = picture.shape[:2]
    if (width, height) == size:
        return picture
    if not same_aspect(picture, size):
        scale = min(width / size[0], height / size[1])
        columns, rows = max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
        top, left = (height - rows) // 2, (width - columns) // 2
        picture = picture[top : top + rows, left : left + columns]
    shrinking = picture.shape[1] >= size[0]
    return cv2.resize(
        picture, size, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
    )
