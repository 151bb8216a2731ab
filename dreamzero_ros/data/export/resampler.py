"""Giving each row its joint state and images, and cutting wherever an input has a gap."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from dreamzero_ros.data.episode import Episode, Trial
from dreamzero_ros.data.export.rows import Rows, input_times
from dreamzero_ros.data.series import ROUNDING, is_covered, nearest
from dreamzero_ros.data.source import Notify
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema.errors import listing

_LEAST_ROWS = 2
_REPEATS_IGNORED = 0.2
"""Jitter alone makes up to this share of the rows repeat a sample."""


@dataclass(frozen=True)
class Segment:
    """Rows without a gap, which become one episode of a data set. Units are the robot's."""

    profile: Profile
    instruction: str
    verdict: str
    source: str
    start: float
    """The second of its source at which it begins."""
    positions: Mapping[str, np.ndarray]
    actions: Mapping[str, np.ndarray]
    images: Mapping[str, Iterator[np.ndarray]]
    """Each view's image for every row. Use them up before asking for the next segment."""


class Resampler:
    """Finds the samples of an episode's joints and cameras that are nearest to given rows."""

    def __init__(self, episode: Episode, max_gap: float) -> None:
        self._episode = episode
        self._max_gap = max_gap
        self._period = 1 / episode.profile.control_rate
        self._stamps = input_times(episode)
        self._usual_distances = {
            name: max(min(float(np.median(np.diff(stamps))), max_gap / 2), self._period / 2)
            for name, stamps in self._stamps.items()
        }

    def segments(self, trial: Trial, rows: Rows, notify: Notify) -> Iterator[Segment]:
        """Yield each stretch of a trial's rows in which no input has a gap."""
        episode = self._episode
        for first, end in _runs(self._sound_rows(rows.times, notify)):
            if end - first < _LEAST_ROWS:
                continue
            times = rows.times[first:end]
            source, start = episode.locate(float(times[0]))
            positions = {
                name: episode.measured[name][1, self._nearest(name, times, notify)]
                for name in episode.profile.joint_names
            }
            images = {
                view: map(camera.image, self._nearest(view, times, notify).tolist())
                for view, camera in episode.cameras.items()
            }
            yield Segment(
                profile=episode.profile,
                instruction=trial.instruction,
                verdict=trial.verdict,
                source=source,
                start=start,
                positions=positions,
                actions={name: values[first:end] for name, values in rows.actions.items()},
                images=images,
            )

    def _sound_rows(self, times: np.ndarray, notify: Notify) -> np.ndarray:
        """Whether each input has a sample as near as is usual, or two around without a gap."""
        sound = np.ones(len(times), bool)
        gaps: dict[tuple[int, int], list[str]] = {}
        for name, stamps in self._stamps.items():
            near = abs(stamps[nearest(stamps, times)] - times) <= self._usual_distances[name]
            covered = near | is_covered(stamps, times, self._max_gap + ROUNDING)
            sound &= covered
            for run in _runs(~covered):
                gaps.setdefault(run, []).append(name)
        for (first, end), names in sorted(gaps.items()):
            notify(
                f"{listing(names)}: a gap from {self._second(times[first])} to "
                f"{self._second(times[end - 1])} s. Its {end - first} rows are left out, and the "
                "episode is cut there"
            )
        return sound

    def _nearest(self, name: str, times: np.ndarray, notify: Notify) -> np.ndarray:
        """Also tells of an input that is slower than the rows, or that missed several of them."""
        stamps = self._stamps[name]
        indices = nearest(stamps, times)
        repeats = int((np.diff(indices) == 0).sum())
        furthest = abs(stamps[indices] - times).max()
        if repeats > _REPEATS_IGNORED * len(times) or furthest > self._period:
            subject = name if name in self._episode.cameras else "the joint states"
            notify(
                f"{subject}: from {self._second(times[0])} s on, {repeats} of {len(times)} rows "
                f"repeat a sample, and one is {furthest:.2f} s from its own"
            )
        return indices

    def _second(self, time: float) -> str:
        return f"{self._episode.locate(time)[1]:.1f}"


def _runs(flags: np.ndarray) -> list[tuple[int, int]]:
    """The start and the end of each stretch of true values."""
    edges = np.flatnonzero(np.diff(np.concatenate([[False], flags, [False]]))).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
