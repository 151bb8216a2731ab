"""Filters for a chunk's rows. Both work along the rows, so slowing the motion keeps its shape."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.signal import lfilter, savgol_filter

_WINDOW, _ORDER = 21, 3


def smooth(rows: np.ndarray) -> np.ndarray:
    """The DreamZero paper's: cubic upsampling by 2, a Savitzky-Golay filter, downsampling."""
    doubled = CubicSpline(np.arange(len(rows)), rows)(np.arange(2 * len(rows) - 1) / 2)
    window = min(_WINDOW, len(doubled))
    return savgol_filter(doubled, window, min(_ORDER, window - 1), axis=0)[::2]


def lagged(targets: np.ndarray, start: np.ndarray, spacing: float, lag: float) -> np.ndarray:
    """Where a soft arm would go from `start`, given targets that are `spacing` seconds apart."""
    keep = np.exp(-spacing / lag)
    between = (targets[1:] + targets[:-1]) / 2 - start
    return np.vstack([start, start + lfilter([1 - keep], [1, -keep], between, axis=0)])
