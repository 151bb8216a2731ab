"""Values over time. A series is 2 × samples: times in seconds, which rise, and then values."""

from array import array
from collections.abc import Mapping, Sequence

import numpy as np

ROUNDING = 1e-6
"""Seconds by which two times may differ and still be the same."""


class Samples:
    """Collects a series, at 16 bytes a sample."""

    def __init__(self) -> None:
        self.times = array("d")
        self.values = array("d")

    def add(self, time: float, value: float) -> None:
        self.times.append(time)
        self.values.append(value)

    def drop_after(self, time: float) -> None:
        while self.times and self.times[-1] > time:
            del self.times[-1], self.values[-1]

    def keep(self, kept: np.ndarray) -> None:
        """Drop the samples that are false in `kept`."""
        self.times = array("d", np.array(self.times)[kept])
        self.values = array("d", np.array(self.values)[kept])

    def series(self) -> np.ndarray:
        """Sort the samples by time. Of two at one time, the later counts."""
        times, places = np.unique(self.times[::-1], return_index=True)
        return np.array([times, np.array(self.values[::-1])[places]])


def nearest(known: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For each of `times`, the index of the nearest in `known`, which is sorted and not empty."""
    after = np.searchsorted(known, times).clip(max=len(known) - 1)
    before = (after - 1).clip(min=0)
    return np.where(times <= (known[before] + known[after]) / 2, before, after)


def around(known: np.ndarray, start: float, end: float) -> slice:
    """The sorted times from `start` to `end`, and one more on either side."""
    first, last = np.searchsorted(known, [start, end]).tolist()
    return slice(max(first - 1, 0), last + 1)


def common_rows(
    series: Mapping[str, np.ndarray], names: Sequence[str]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The times of the first of these series, and each one's values then. None if any is absent."""
    if not all(name in series and series[name].size for name in names):
        return np.empty(0), {name: np.empty(0) for name in names}
    times = series[names[0]][0]
    return times, {name: np.interp(times, *series[name]) for name in names}


def interpolate(series: np.ndarray, times: np.ndarray, longest_gap: float) -> np.ndarray:
    """A series' values at these times. They are NaN in its gaps and beyond its ends."""
    known, values = series
    after = np.searchsorted(known, times).clip(1, len(known) - 1)
    result = np.interp(times, known, values, left=np.nan, right=np.nan)
    return np.where(known[after] - known[after - 1] > longest_gap, np.nan, result)
