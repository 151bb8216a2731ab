"""What a recording tells of each trial. Times are seconds since the recording began."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from dreamzero_ros.schema.trial import TrialNotice


class Mark(NamedTuple):
    """Something that happened, and that a reviewer may want to go to."""

    time: float
    kind: Literal["grasp", "release", "limit", "restart", "stop", "fault"]
    text: str


@dataclass
class RecordedChunk:
    """A chunk, with when the arm was at its rows and where its predicted video is kept."""

    episode_id: int
    observed: float
    period: float
    targets: Mapping[str, np.ndarray]
    """Each column's rows, in the robot's units."""
    restarted: bool
    plan: str = ""
    image_age: float | None = None
    latency: float | None = None
    """None unless the motion node accepted it. These three came with format version 3."""
    reached: list[tuple[float, float]] = field(default_factory=list)
    """Fractional rows in rising order, each with the time at which the arm was there."""
    images: list[int] = field(default_factory=list)
    """The keys of its predicted images in the recording's spool."""
    latents: tuple[int, tuple[int, ...]] | None = None
    """The key of its latents there, and their shape."""

    @property
    def rows(self) -> int:
        return len(next(iter(self.targets.values())))

    def executed_rows(self) -> np.ndarray:
        """The rows from which the arm moved on. Where it ended, the next chunk begins."""
        if not self.reached:
            return np.empty(0, int)
        first, last = np.ceil(np.array([self.reached[0][0], self.reached[-1][0]]) - 1e-3)
        return np.arange(first, min(last, self.rows)).astype(int)

    def times_of(self, rows: np.ndarray) -> np.ndarray:
        """When the arm was at these rows. Those that it was not at follow the chunk's own rate."""
        known, times = np.transpose(self.reached or [(0, self.observed)])
        return np.interp(rows, known, times) + self.period * (rows - rows.clip(*known[[0, -1]]))


@dataclass
class RecordedTrial:
    """The time for which the policy had one instruction, whoever gave it."""

    instruction: str
    start: float
    end: float
    episode_ids: set[int] = field(default_factory=set)
    chunks: list[RecordedChunk] = field(default_factory=list)
    settings: Mapping[str, object] = field(default_factory=dict)
    """The changeable parameters that were not at their defaults."""
    notice: TrialNotice | None = None
    """The last that `dreamzero trials` said about it."""

    @property
    def verdict(self) -> str:
        return (self.notice and self.notice.verdict) or ""
