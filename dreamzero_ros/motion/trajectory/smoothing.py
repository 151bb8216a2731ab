"""Filters for a chunk's rows. Both work along the rows, so slowing the motion keeps its shape."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.signal import lfilter, savgol_filter

_WINDOW = 21
"""The length of the Savitzky-Golay filter, in half rows."""
_ORDER = 3
"""The degree of its polynomial."""


def smooth(rows: np.ndarray) -> np.ndarray:
    """Smooth rows × joints as the DreamZero paper does.

    That is cubic upsampling by 2, a Savitzky-Golay filter, and downsampling.
    """
    doubled = CubicSpline(np.arange(len(rows)), rows)(np.arange(2 * len(rows) - 1) / 2)
    window = min(_WINDOW, len(doubled))
    return savgol_filter(doubled, window, min(_ORDER, window - 1), axis=0)[::2]


def lagged(targets: np.ndarray, start: np.ndarray, spacing: float, lag: float) -> np.ndarray:
    """Where a soft arm would go from `start`, given targets that are `spacing` seconds apart.

    The arm is taken as a first-order lag with a time constant of `lag` seconds.
    """
    keep = np.exp(-spacing / lag)
    between = (targets[1:] + targets[:-1]) / 2 - start
    return np.vstack([start, start + lfilter([1 - keep], [1, -keep], between, axis=0)])
