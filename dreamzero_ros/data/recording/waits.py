"""When the arm stood still in a recording, and what for."""

from typing import Any

from dreamzero_ros.data.episode import Wait
from dreamzero_ros.schema.reports import MotionState
from dreamzero_ros.schema.time import stamp_of

_SHORTEST_HOLD = 0.1
_SHORTEST_STALL = 1.0
"""A chunk's row also rests for a moment whenever the arm brakes."""


class WaitTracker:
    """Joins the motion node's statuses into waits."""

    def __init__(self) -> None:
        self.waits: list[Wait] = []
        self._open: tuple[float, float, str] | None = None
        """The start, the least length and the label of the wait that may be under way."""
        self._progress = 0.0

    def add(self, status: Any, time: float) -> None:
        label, shortest = self._label(status)
        self._progress = status.progress
        if self._open and self._open[2] != label:
            self.end(time)
        if label and not self._open:
            self._open = time, shortest, label

    def end(self, time: float) -> None:
        if self._open:
            start, shortest, label = self._open
            self.waits += [Wait(start, time, label)] if time - start >= shortest else []
        self._open = None

    def _label(self, status: Any) -> tuple[str, float]:
        state = MotionState(status.state)
        if not state.armed:
            return "disarmed", _SHORTEST_HOLD
        if not status.episode_id:  # An operator has the arm.
            return "", 0
        if state == MotionState.HOLDING:
            is_asking = stamp_of(status.wanted_since)
            return "waiting for the model" if is_asking else status.reason, _SHORTEST_HOLD
        is_stalled = status.progress == self._progress
        return f"no headway: {status.reason}" if is_stalled else "", _SHORTEST_STALL
