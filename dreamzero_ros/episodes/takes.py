"""Episodes for training, cut from a bag or a recording wherever an input has a gap."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dreamzero_ros.episodes.bag import Bag
from dreamzero_ros.episodes.bag_source import topics_in_colour
from dreamzero_ros.episodes.commands import JointHistory
from dreamzero_ros.episodes.playback import Playback
from dreamzero_ros.episodes.reels import BagReel, Reel, nearest
from dreamzero_ros.episodes.source import Notify
from dreamzero_ros.episodes.story import Story
from dreamzero_ros.episodes.trials import RecordedTrial
from dreamzero_ros.episodes.truth import sampled
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sensing.topics import INSTRUCTION, TEXT

_LEAST_ROWS = 2
_ROUNDING = 1e-6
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
    pictures: Mapping[str, Iterator[np.ndarray]]
    """Each view's picture for every row. Use them up before asking for the next take."""
    verdict: str = ""


@dataclass(frozen=True)
class _Cutter:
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
                pictures={view: self._pictures(view, own) for view in self.reels},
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

    def _pictures(self, view: str, times: np.ndarray) -> Iterator[np.ndarray]:
        reel = self.reels[view]
        indices = nearest(reel.times, times)
        self._tell_repeats(view, np.array(reel.times), indices, times)
        return map(reel.picture, indices.tolist())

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


def takes_of_recording(
    story: Story, trials: Sequence[RecordedTrial], max_gap: float, notify: Notify
) -> Iterator[Take]:
    """A row is one that the arm executed, so the waits for the model are left out."""
    profile = story.settings.profile
    cutter = _Cutter(profile, story.measured, story.reels, max_gap, notify)
    for trial in trials:
        executed = [(chunk, chunk.executed_rows()) for chunk in trial.chunks]
        executed = [(chunk, rows) for chunk, rows in executed if len(rows)]
        if not executed:
            notify(f"the trial at {trial.start:.1f} s is left out, since no chunk was executed")
            continue
        if lacking := [name for name in profile.joint_names if name not in executed[0][0].targets]:
            raise InputError(f"its chunks hold no positions of {listing(lacking)}")
        # After a restart by arming, the scene may have been changed.
        for episode in dict.fromkeys(chunk.episode_id for chunk, _ in executed):
            own = [(chunk, rows) for chunk, rows in executed if chunk.episode_id == episode]
            times = np.concatenate([chunk.times_of(rows) for chunk, rows in own])
            actions = {
                name: np.concatenate([chunk.targets[name][rows] for chunk, rows in own])
                for name in profile.joint_names
            }
            yield from cutter.takes(trial.instruction, times, actions, trial.verdict)


def takes_of_bag(
    bag: Bag,
    profile: Profile,
    instruction: str | None,
    commands: Sequence[str],
    max_gap: float,
    notify: Notify,
) -> Iterator[Take]:
    """Rows follow the control rate, and each instruction begins an episode."""
    playback = Playback(bag, profile)
    history = JointHistory(playback, profile, profile.joint_state_topics, commands, notify)
    cutter = _Cutter(profile, history.measured, _reels(playback, profile, notify), max_gap, notify)
    stamps = cutter.stamps()
    first = max(own[0] for own in stamps.values())
    last = max(own[-1] for own in stamps.values())
    if silent := [name for name in profile.joint_names if name not in history.commanded]:
        notify(
            f"there are no commands for {listing(silent)}, so the actions are the measured "
            "positions; name the topic of the commands with --commands"
        )
    changes = [(0.0, instruction)] if instruction else _instructions(playback)
    ends = [time - 2 * _ROUNDING for time, _ in changes[1:]] + [last]
    for (start, text), end in zip(changes, ends, strict=True):
        times = np.arange(max(start, first), min(end, last) + _ROUNDING, 1 / profile.control_rate)
        if text and len(times):
            actions = _actions(history, profile, times, max_gap, notify)
            yield from cutter.takes(text, times, actions)


def _reels(playback: Playback, profile: Profile, notify: Notify) -> dict[str, Reel]:
    bag = playback.bag
    usable = [topic for topic in topics_in_colour(bag, profile, notify) if bag.has(topic)]
    reels: dict[str, Reel] = {}
    for view, camera in profile.camera_topics.items():
        topic = next((name for name in (camera, f"{camera}/compressed") if name in usable), None)
        if topic is None:
            raise InputError(
                f"it has no {camera}; check --robot and --namespace. Its topics: "
                f"{listing(bag.topics, 20)}"
            )
        reels[view] = reel = BagReel(playback, profile, view, topic)
        if reel.dropped:
            notify(f"{topic}: {len(reel.dropped)} pictures are left out ({reel.dropped[0]})")
    return reels


def _instructions(playback: Playback) -> list[tuple[float, str]]:
    """Each change of the instruction, with its time."""
    changes: list[tuple[float, str]] = []
    for _, message, time in playback.messages({INSTRUCTION: TEXT}):
        text = message.data.strip()
        if not changes or text != changes[-1][1]:
            changes.append(((time - playback.span[0]) / SECOND, text))
    if not any(text for _, text in changes):
        raise InputError(f"it has no {INSTRUCTION}; give --instruction, or --namespace")
    return changes


def _actions(
    history: JointHistory, profile: Profile, times: np.ndarray, max_gap: float, notify: Notify
) -> dict[str, np.ndarray]:
    """What each joint was told. Between two commands that are far apart, the first one stands."""
    grippers = {gripper.joint for gripper in profile.grippers}
    actions = {}
    remarks: dict[str, list[str]] = {}
    for name in profile.joint_names:
        stamps, positions = history.measured[name]
        actions[name] = positions[nearest(stamps, times)]
        if name not in history.commanded:
            continue
        series = history.commanded[name]
        latest = np.searchsorted(series[0], times + _ROUNDING) - 1
        standing = np.where(latest < 0, actions[name], series[1, latest])
        # A gripper is told only of changes, and does not move towards one before it is told.
        between = (
            np.full(len(times), np.nan) if name in grippers else sampled(series, times, max_gap)
        )
        actions[name] = np.where(np.isnan(between), standing, between)
        waited = np.where(latest < 0, 0, times - series[0, latest])
        if series[0, 0] - times[0] > 1 / profile.control_rate:
            remark = (
                f"until the first command, at {series[0, 0]:.1f} s, actions are the measurements"
            )
            remarks.setdefault(remark, []).append(name)
        if name not in grippers and waited.max() > max_gap:
            remark = (
                f"no command came for up to {waited.max():.1f} s, at {times[waited.argmax()]:.1f} "
                "s, so the last one stands"
            )
            remarks.setdefault(remark, []).append(name)
    for remark, names in remarks.items():
        notify(f"{listing(names)}: {remark}")
    return actions


def _covered(stamps: np.ndarray, times: np.ndarray, max_gap: float, period: float) -> np.ndarray:
    """Whether each time is as near to a sample as is usual, or lies between two without a gap."""
    distance = abs(stamps[nearest(stamps, times)] - times)
    spacing = min(float(np.median(np.diff(stamps))), max_gap / 2)
    between = np.isfinite(sampled(np.array([stamps, stamps]), times, max_gap + _ROUNDING))
    return between | (distance <= max(spacing, period / 2))


def _runs(flags: np.ndarray) -> list[tuple[int, int]]:
    """The start and the end of each stretch of true values."""
    edges = np.flatnonzero(np.diff(np.concatenate([[False], flags, [False]]))).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
