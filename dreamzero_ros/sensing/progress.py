"""How far the motion had come at each time. The model's frames are evenly spaced in that."""

from collections import deque

import numpy as np

from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION

_MAX_POINTS = 8192


class Progress:
    """With no reports from a motion node, progress is the clock."""

    def __init__(self) -> None:
        self._points: deque[tuple[int, float]] = deque(maxlen=_MAX_POINTS)

    def add(self, stamp: int, rows: float) -> None:
        points = self._points
        if points and (stamp <= points[-1][0] or not rows >= points[-1][1]):
            return
        if len(points) > 1 and points[-2][1] == rows:  # A wait of any length takes two points.
            points.pop()
        points.append((stamp, rows))

    def frame_times(self, start: int, end: int) -> list[int]:
        """Nine times from `start` to `end`, which leave out the time spent waiting."""
        offsets = np.linspace(0, end - start, FRAMES_PER_OBSERVATION)
        if self._points:
            times, rows = np.array([(stamp - start, rows) for stamp, rows in self._points]).T
            first, last = np.interp(offsets[[0, -1]], times, rows)
            steps = np.linspace(first, last, len(offsets))
            if steps[-1] > steps[0]:
                offsets[1:-1] = np.interp(steps[1:-1], rows, times)
        return [start + round(offset) for offset in offsets]
