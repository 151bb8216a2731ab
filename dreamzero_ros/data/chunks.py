"""A chunk that the policy sent, and the one rule for when the arm reached its rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dreamzero_ros.schema.reports import MotionState

_NEARLY = 1e-3
"""An arm that is within this share of a row is at that row."""


def chunk_name(about: Any) -> str:
    """Names the chunk that a message or a capture is about. Predicted images have it as frame."""
    return f"{about.episode_id}:{about.sequence}"


@dataclass
class RecordedChunk:
    """A chunk with what became of it. Times are those of its episode."""

    episode_id: int
    observed: float
    period: float
    targets: Mapping[str, np.ndarray]
    """Each column's rows, in the robot's units."""
    restarted: bool
    sequence: int = 0
    accepted: float | None = None
    """When the motion node first named it."""
    plan: str = ""
    image_age: float | None = None
    latency: float | None = None
    """None unless the motion node accepted it. These three came with format version 3."""
    surprise: float | None = None
    """How far the next chunk's frames were from this one's prediction."""
    received: Callable[[], list[np.ndarray]] | None = None
    """Gives its newest canvas, or if none was recorded each view's newest image. It may raise."""
    no_prediction: str = ""
    """Why it has no predicted video, if it has none."""
    predicted: list[Callable[[], np.ndarray]] = field(default_factory=list)
    """Each gives one image of its predicted video, or raises InputError if that is corrupt."""
    latents: Callable[[], np.ndarray] | None = None
    is_interrupted: bool = False
    """Whether an operator took over. The motion node names it again afterwards, at a later row."""
    _progress: list[tuple[float, float]] = field(default_factory=list)
    """Fractional rows in rising order, each with the time at which the arm was there."""

    @property
    def rows(self) -> int:
        return len(next(iter(self.targets.values())))

    def add_progress(self, state: MotionState, row: float, time: float) -> bool:
        """Take a status of the motion node that names this chunk, and say if the arm advanced.

        The chunk begins when the arm is first moving. From then on, the arm reached a row when
        that was first reported while armed. So the row at which it came to rest counts too.
        """
        self.accepted = time if self.accepted is None else self.accepted
        if self._progress:
            advanced = state.armed and not self.is_interrupted and row > self._progress[-1][0]
        else:
            advanced = state == MotionState.MOVING
        if advanced:
            self._progress.append((row, time))
        return advanced

    def reached_rows(self) -> np.ndarray:
        """The rows at which the arm has been."""
        rows = np.arange(self.rows)
        known = [row for row, _ in self._progress] or [np.nan]
        return rows[(known[0] - _NEARLY <= rows) & (rows <= known[-1] + _NEARLY)]

    def executed_rows(self) -> np.ndarray:
        """The reached rows from which the arm moved on. Where it ended, the next chunk begins."""
        rows = self.reached_rows()
        return rows[rows < self._progress[-1][0] - _NEARLY] if self._progress else rows

    def times_of(self, rows: np.ndarray) -> np.ndarray:
        """When the arm was at these rows. Those that it was not at follow the chunk's own rate."""
        known, times = np.transpose(self._progress or [(0, self.observed)])
        return np.interp(rows, known, times) + self.period * (rows - rows.clip(*known[[0, -1]]))
