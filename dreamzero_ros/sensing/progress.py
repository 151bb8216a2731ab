"""Choosing the times of an observation's frames by how far the arm had moved."""

from collections import deque

import numpy as np

from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION

_MAX_POINTS = 8192
"""How many of the motion node's reports are kept."""


class Progress:
    """The number of rows that the arm has executed, as a function of time.

    The model's frames are evenly spaced in rows. With no reports from a motion node, they are
    evenly spaced in time.
    """

    def __init__(self) -> None:
        self._points: deque[tuple[int, float]] = deque(maxlen=_MAX_POINTS)

    def add(self, stamp: int, rows: float) -> None:
        """Note that `rows` had been executed by `stamp`. A report that goes back is ignored."""
        points = self._points
        if points and (stamp <= points[-1][0] or not rows >= points[-1][1]):
            return
        if len(points) > 1 and points[-2][1] == rows:  # A wait of any length takes two points.
            points.pop()
        points.append((stamp, rows))

    def at(self, stamp: int) -> float:
        return float(np.interp(0, *self._since(stamp)))

    def frame_times(self, start: int, end: int) -> list[int]:
        """Return nine times from `start` to `end`, evenly spaced in rows, which skips any wait."""
        offsets = np.linspace(0, end - start, FRAMES_PER_OBSERVATION)
        times, rows = self._since(start)
        first, last = np.interp(offsets[[0, -1]], times, rows)
        if last > first:
            offsets[1:-1] = np.interp(np.linspace(first, last, len(offsets))[1:-1], rows, times)
        return [start + round(offset) for offset in offsets]

    def frame_times_so_far(self, start: int, end_rows: float) -> list[int]:
        """Forecast `frame_times` for an end at the progress `end_rows`, as far as the arm is."""
        times, rows = self._since(start)
        first = np.interp(0, times, rows)
        if end_rows <= first:
            return [start]
        steps = np.linspace(first, end_rows, FRAMES_PER_OBSERVATION)[1:]
        offsets = np.interp(steps[steps < rows[-1]], rows, times)
        return [start, *(start + round(offset) for offset in offsets)]

    def _since(self, start: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the times (ns after `start`) and rows, from the last point not after `start`."""
        points = []
        for stamp, rows in reversed(self._points):
            points.append((stamp - start, rows))
            if stamp <= start:
                break
        times, rows_reached = np.array(points[::-1] or [(0, 0.0)]).T
        return times, rows_reached
