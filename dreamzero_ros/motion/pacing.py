"""When to ask for the next chunk, and how far the arm has moved since."""

from collections import deque
from collections.abc import Callable

import numpy as np

from dreamzero_ros.motion.limits import STEP
from dreamzero_ros.motion.path import JointPath
from dreamzero_ros.motion.timeline import FROZEN_STEPS

_LATENCIES_KEPT = 8
"""Two cache windows, so that the slow chunk of a restart is always among them."""
_TRACK_POINTS = 8192


class Pacing:
    def __init__(self, continuous: bool, notify: Callable[[str], None]) -> None:
        self._may_overlap = continuous
        self._notify = notify
        self.continuous = continuous
        self.wanted_since = 0
        """0 while no chunk is wanted."""
        self.latencies: deque[float] = deque(maxlen=_LATENCIES_KEPT)
        self._track: deque[tuple[int, float]] = deque(maxlen=_TRACK_POINTS)

    def want(self, now: int) -> None:
        self.wanted_since = now
        self._track.clear()

    def note(self, now: int, progress: float) -> None:
        if self.wanted_since and not (self._track and self._track[-1][1] == progress):
            self._track.append((now - self.wanted_since, progress))

    def progress_at(self, stamp: int) -> float:
        """For a time since the chunk was asked for."""
        times, progress = np.array(self._track).T
        return float(np.interp(stamp - self.wanted_since, times, progress))

    def row_to_ask_at(self, path: JointPath, delay: float) -> float | None:
        """So that the next chunk arrives before `path` brakes. None means: once at rest."""
        if not self._may_overlap:
            return None
        latency, duration = max(self.latencies), path.last_row / path.rate
        braking = path.braking_rows / path.rate + delay + FROZEN_STEPS * STEP
        fits = bool(2 * latency + braking <= duration)
        if fits != self.continuous:
            fallback = (
                f"falling back to stop-and-go: twice the worst latency of {latency:.2f} s plus "
                f"{braking:.2f} s of braking does not fit in a chunk of {duration:.2f} s"
            )
            self._notify("latency allows continuous motion again" if fits else fallback)
        self.continuous = fits
        # Early by two more steps, because latency varies.
        return path.last_row - (latency + braking + 2 * STEP) * path.rate if fits else None
