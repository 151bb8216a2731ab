"""When to ask for the next chunk, and how far the arm has moved since."""

from collections import deque
from collections.abc import Callable

import numpy as np

from dreamzero_ros.motion.limits import STEP
from dreamzero_ros.motion.trajectory.path import JointPath
from dreamzero_ros.motion.trajectory.timeline import FROZEN_STEPS
from dreamzero_ros.schema.time import SECOND

_LATENCIES_KEPT = 8
"""The chunks of two windows, so that the slow chunk of a restart is always among them."""
_TRACK_POINTS = 8192


class Pacing:
    """The open request for a chunk, and the choice between continuous motion and stop-and-go."""

    def __init__(self, continuous: bool, notify: Callable[[str], None]) -> None:
        self._may_overlap = continuous
        self._notify = notify
        self.continuous = continuous
        """Whether the next chunk is asked for while the arm still moves."""
        self.wanted_since = 0
        """The ROS time at which a chunk was asked for, or 0 while none is wanted."""
        self._latencies: deque[float] = deque(maxlen=_LATENCIES_KEPT)
        self._opening = 0.0
        """The latency of the last chunk that opened a task."""
        self._track: deque[tuple[int, float]] = deque(maxlen=_TRACK_POINTS)
        """The nanoseconds since the request and the progress, at each change of progress."""

    def want(self, now: int) -> None:
        """Ask for a chunk at this ROS time."""
        self.wanted_since = now
        self._track.clear()

    def withdraw(self) -> None:
        """Stop wanting a chunk."""
        self.wanted_since = 0

    def note_answer(self, now: int, clock_rate: float, opens_task: bool) -> float:
        """Note a chunk that has come, on a curve that runs at `clock_rate`. Returns its latency.

        A task's first chunk also has to read the instruction, so it says little about the others.
        """
        latency = (now - self.wanted_since) / SECOND
        if opens_task:
            self._opening = clock_rate * latency
        else:
            self._latencies.append(clock_rate * latency)
        return latency

    def note_progress(self, now: int, progress: float) -> None:
        unchanged = self._track and self._track[-1][1] == progress
        if self.wanted_since and not unchanged:
            self._track.append((now - self.wanted_since, progress))

    def progress_at(self, stamp: int) -> float:
        """The arm's progress at a ROS time since the chunk was asked for."""
        times, progress = np.array(self._track).T
        return float(np.interp(stamp - self.wanted_since, times, progress))

    def row_to_ask_at(self, path: JointPath, delay: float) -> float | None:
        """The row at which to ask, so that the next chunk arrives before `path` brakes.

        None means to ask once at rest. `delay` is the seconds by which the curve trails its steps.
        """
        if not self._may_overlap:
            return None
        duration = path.last_row / path.rate
        braking = path.braking_rows / path.rate + delay + FROZEN_STEPS * STEP
        longest = (duration - braking) / 2
        latency = max(self._latencies, default=self._opening)
        if not self._latencies and latency <= 2 * longest:
            latency = min(latency, longest)  # The next one is given the chance to be quicker.
        fits = bool(latency <= longest)
        if fits != self.continuous:
            fallback = (
                f"falling back to stop-and-go: twice the worst latency of {latency:.2f} s plus "
                f"{braking:.2f} s of braking does not fit in a chunk of {duration:.2f} s"
            )
            self._notify("latency allows continuous motion again" if fits else fallback)
        self.continuous = fits
        # Early by two more steps, because latency varies.
        return path.last_row - (latency + braking + 2 * STEP) * path.rate if fits else None
