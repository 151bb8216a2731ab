"""Giving each row its joint state and images, and cutting wherever an input has a gap."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from dreamzero_ros.data.reels import Reel, nearest
from dreamzero_ros.data.source import Notify
from dreamzero_ros.data.truth import sampled
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.errors import listing

_LEAST_ROWS = 2
ROUNDING = 1e-6
"""Seconds by which two times may differ and still be the same."""
_REPEATS_IGNORED = 0.2
"""Jitter alone makes up to this share of the rows repeat a sample."""

Series = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Take:
    """One episode, with a row for each control step. Values are in the robot's units."""

    profile: Profile
    instruction: str
    start: float
    """The second of its source at which it begins."""
    positions: Series
    actions: Series
    images: Mapping[str, Iterator[np.ndarray]]
    """Each view's image for every row. Use them up before asking for the next take."""
    verdict: str = ""


@dataclass(frozen=True)
class Cutter:
    """Makes takes of one source's joints and cameras."""

    profile: Profile
    measured: Series
    reels: Mapping[str, Reel]
    max_gap: float
    notify: Notify

    def stamps(self) -> dict[str, np.ndarray]:
        """The times of each input. Raises InputError if one has none."""
        stamps = {view: np.array(reel.times) for view, reel in self.reels.items()}
        for name in self.profile.joint_names:
            stamps[name] = self.measured.get(name, np.empty((2, 0)))[0]
        if absent := [name for name, own in stamps.items() if len(own) < 2]:
            raise InputError(f"it lacks {listing(absent)}; check --robot and --namespace")
        return stamps

    def takes(
        self, instruction: str, times: np.ndarray, actions: Series, verdict: str = ""
    ) -> Iterator[Take]:
        """Yield each stretch of these rows in which no input has a gap."""
        sound = self._sound_rows(times)
        for start, end in _runs(sound):
            if end - start < _LEAST_ROWS:
                continue
            own = times[start:end]
            positions = {name: self._nearest(name, own) for name in self.profile.joint_names}
            yield Take(
                profile=self.profile,
                instruction=instruction,
                start=float(own[0]),
                positions=positions,
                actions={name: values[start:end] for name, values in actions.items()},
                images={view: self._images(view, own) for view in self.reels},
                verdict=verdict,
            )

    def _sound_rows(self, times: np.ndarray) -> np.ndarray:
        sound = np.ones(len(times), bool)
        gaps: dict[tuple[int, int], list[str]] = {}
        for name, stamps in self.stamps().items():
            covered = _covered(stamps, times, self.max_gap, 1 / self.profile.control_rate)
            sound &= covered
            for run in _runs(~covered):
                gaps.setdefault(run, []).append(name)
        for (start, end), names in sorted(gaps.items()):
            self.notify(
                f"{listing(names)}: a gap from {times[start]:.1f} to {times[end - 1]:.1f} s. "
                f"Its {end - start} rows are left out, and the episode is cut there"
            )
        return sound

    def _nearest(self, joint: str, times: np.ndarray) -> np.ndarray:
        stamps, positions = self.measured[joint]
        indices = nearest(stamps, times)
        self._tell_repeats("the joint states", stamps, indices, times)
        return positions[indices]

    def _images(self, view: str, times: np.ndarray) -> Iterator[np.ndarray]:
        reel = self.reels[view]
        indices = nearest(reel.times, times)
        self._tell_repeats(view, np.array(reel.times), indices, times)
        return map(reel.image, indices.tolist())

    def _tell_repeats(
        self, name: str, stamps: np.ndarray, indices: np.ndarray, times: np.ndarray
    ) -> None:
        """Tell of an input that is slower than the rows, or that missed several of them."""
        repeats = int((np.diff(indices) == 0).sum())
        furthest = abs(stamps[indices] - times).max()
        if repeats > _REPEATS_IGNORED * len(times) or furthest > 1 / self.profile.control_rate:
            self.notify(
                f"{name}: from {times[0]:.1f} s on, {repeats} of {len(times)} rows repeat a "
                f"sample, and one is {furthest:.2f} s from its own"
            )


def _covered(stamps: np.ndarray, times: np.ndarray, max_gap: float, period: float) -> np.ndarray:
    """Whether each time is as near to a sample as is usual, or lies between two without a gap."""
    distance = abs(stamps[nearest(stamps, times)] - times)
    spacing = min(float(np.median(np.diff(stamps))), max_gap / 2)
    between = np.isfinite(sampled(np.array([stamps, stamps]), times, max_gap + ROUNDING))
    return between | (distance <= max(spacing, period / 2))


def _runs(flags: np.ndarray) -> list[tuple[int, int]]:
    """The start and the end of each stretch of true values."""
    edges = np.flatnonzero(np.diff(np.concatenate([[False], flags, [False]]))).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
