"""What the robot really did, at the times that a chunk's rows were meant for."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from dreamzero_ros.schema.reports import JointChunk
from dreamzero_ros.schema.time import SECOND


@dataclass(frozen=True)
class Truth:
    """The values of a chunk's columns over time. Times are seconds since `origin`."""

    origin: int
    series: Mapping[str, np.ndarray]
    """For each column that is known, its times and its values: the commands if there are any."""
    commanded: Collection[str]
    """The columns whose values are commands. The others' are measurements."""
    longest_gap: float
    """Nothing is known between two samples that are further apart than this."""
    armed_episodes: Collection[int] = ()
    """The episodes in which the policy itself drove the robot."""
    reached: Mapping[tuple[int, int], Sequence[tuple[float, float]]] = field(default_factory=dict)
    """For a chunk's episode and sequence number, rows with the times when the arm was at them."""

    def seconds(self, stamp: int) -> float:
        return (stamp - self.origin) / SECOND

    def row_times(self, chunk: JointChunk) -> np.ndarray:
        """The time of each row of a chunk.

        If the robot was armed, that is when the arm reached the row, and NaN if it never did.
        """
        rows = np.arange(len(chunk.absolute))
        if reached := self.reached.get((chunk.episode_id, chunk.sequence)):
            known, times = np.transpose(reached)
            return np.interp(rows, known, times, left=np.nan, right=np.nan)
        if chunk.episode_id in self.armed_episodes:
            return np.full(len(rows), np.nan)
        return self.seconds(chunk.stamp) + rows * chunk.step_period

    def at(self, column: str, times: np.ndarray) -> np.ndarray:
        """A column's values at these times. They are NaN beyond its samples and in their gaps."""
        if column not in self.series:
            return np.full(len(times), np.nan)
        return sampled(self.series[column], times, self.longest_gap)


def sampled(series: np.ndarray, times: np.ndarray, longest_gap: float) -> np.ndarray:
    """Interpolate a series of times and values, except across gaps and beyond its ends."""
    known, values = series
    after = np.searchsorted(known, times).clip(1, len(known) - 1)
    result = np.interp(times, known, values, left=np.nan, right=np.nan)
    return np.where(known[after] - known[after - 1] > longest_gap, np.nan, result)
