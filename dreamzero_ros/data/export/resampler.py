"""Giving each row its joint state and images, and cutting wherever an input has a gap."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from dreamzero_ros.data.episode import Episode, Trial
from dreamzero_ros.data.export.rows import demonstrated_rows, executed_rows, input_times
from dreamzero_ros.data.series import ROUNDING, around, interpolate, nearest
from dreamzero_ros.data.source import Notify
from dreamzero_ros.schema.errors import listing

_LEAST_ROWS = 2
_REPEATS_IGNORED = 0.2
"""Jitter alone makes up to this share of the rows repeat a sample."""


class Segment(NamedTuple):
    """Rows without a gap, which become one episode of a data set. Units are the robot's."""

    episode: Episode
    trial: Trial
    start: float
    rows: int
    cut: str
    """Why it is not all of its trial."""
    positions: Mapping[str, np.ndarray]
    actions: Mapping[str, np.ndarray]
    by_operator: np.ndarray
    images: Mapping[str, Iterator[np.ndarray]]
    """Each view's image for every row. Use them up before asking for the next segment."""


def segments(
    episode: Episode, trial: Trial, max_gap: float, only_corrections: bool, notify: Notify
) -> Iterator[Segment]:
    """Yield each stretch of a trial's rows in which no input is silent for over `max_gap` s."""
    if episode.is_recording:
        stretches = executed_rows(episode, trial, notify)
    else:
        stretches = demonstrated_rows(episode, trial, max_gap, notify)
    for rows in stretches:
        sound = _sound_rows(episode, rows.times, max_gap, notify)
        cut = rows.cut or ("" if sound.all() else "an input has a gap")
        for first, end in runs_of(sound & rows.by_operator if only_corrections else sound):
            if end - first < _LEAST_ROWS:
                continue
            times = rows.times[first:end]
            positions = {}
            for name in episode.profile.joint_names:
                stamps, values = episode.measured[name]
                positions[name] = values[
                    _nearest(episode, "the joint states", stamps, times, notify)
                ]
            images = {
                view: map(camera.image, _nearest(episode, view, camera.times, times, notify))
                for view, camera in episode.cameras.items()
            }
            actions = {name: values[first:end] for name, values in rows.actions.items()}
            start = float(times[0])
            by_operator = rows.by_operator[first:end]
            yield Segment(
                episode, trial, start, len(times), cut, positions, actions, by_operator, images
            )


def _sound_rows(episode: Episode, times: np.ndarray, max_gap: float, notify: Notify) -> np.ndarray:
    """Whether each input has a sample as near as is usual, or two around without a gap."""
    sound = np.ones(len(times), bool)
    gaps: dict[tuple[int, int], list[str]] = {}
    for name, known in input_times(episode).items():
        stamps = known[around(known, times.min() - max_gap, times.max() + max_gap)]
        stamps = stamps if len(stamps) > 1 else known
        spacing = min(np.median(np.diff(stamps)), max_gap / 2)
        usual = max(spacing, 0.5 / episode.profile.control_rate)
        near = abs(stamps[nearest(stamps, times)] - times) <= usual
        between = interpolate(np.array([stamps, stamps]), times, max_gap + ROUNDING)
        covered = near | np.isfinite(between)
        sound &= covered
        for run in runs_of(~covered):
            gaps.setdefault(run, []).append(name)
    for (first, end), names in sorted(gaps.items()):
        since, until = (episode.locate(times[row])[1] for row in (first, end - 1))
        notify(
            f"{listing(names)}: a gap from {since:.1f} to {until:.1f} s. "
            f"Its {end - first} rows are left out, and the episode is cut there"
        )
    return sound


def _nearest(
    episode: Episode, name: str, stamps: np.ndarray, times: np.ndarray, notify: Notify
) -> list[int]:
    """Also tells of an input that is slower than the rows, or that missed several of them."""
    indices = nearest(stamps, times)
    repeats = int((np.diff(indices) == 0).sum())
    furthest = abs(stamps[indices] - times).max()
    if repeats > _REPEATS_IGNORED * len(times) or furthest > 1 / episode.profile.control_rate:
        notify(
            f"{name}: from {episode.locate(times[0])[1]:.1f} s on, {repeats} of {len(times)} rows "
            f"repeat a sample, and one is {furthest:.2f} s from its own"
        )
    return indices.tolist()


def runs_of(flags: np.ndarray) -> list[tuple[int, int]]:
    """The start and the end of each stretch of true values."""
    edges = np.flatnonzero(np.diff(np.concatenate([[False], flags, [False]]))).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
