"""Which times of a trial become rows of a data set, and the action of each."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dreamzero_ros.data.chunks import RecordedChunk
from dreamzero_ros.data.episode import Episode, Trial
from dreamzero_ros.data.export.allowed import Allowance
from dreamzero_ros.data.series import ROUNDING, interpolate, nearest
from dreamzero_ros.data.source import Notify
from dreamzero_ros.schema.errors import InputError, listing

_LONGEST_SILENCE = 60.0
"""No rows are laid out over a longer gap, since it may be years."""


class Rows(NamedTuple):
    """Control steps that follow one another."""

    times: np.ndarray
    actions: dict[str, np.ndarray]
    """What each joint was told at those times, in the robot's units."""
    cut: str = ""
    """Why they are not all of their trial."""


class _Executed(NamedTuple):
    """The rows of one chunk that the arm executed, with the driven joints' actions."""

    chunk: RecordedChunk
    rows: np.ndarray
    actions: dict[str, np.ndarray]


def input_times(episode: Episode) -> dict[str, np.ndarray]:
    """The times of each view's and joint's samples. Raises InputError if one has too few."""
    times = {view: camera.times for view, camera in episode.cameras.items()}
    for name in episode.profile.joint_names:
        times[name] = episode.measured.get(name, np.empty((2, 0)))[0]
    if absent := [name for name, own in times.items() if len(own) < 2]:
        raise InputError(f"it lacks {listing(absent)}; check --robot and --namespace")
    return times


def executed_rows(episode: Episode, trial: Trial, notify: Notify) -> Iterator[Rows]:
    """The rows of the policy's chunks that the arm executed, so without the waits for the model."""
    _, start = episode.locate(trial.start)
    if not any(len(chunk.executed_rows()) for chunk in trial.chunks):
        notify(f"the trial at {start:.1f} s is left out, since no chunk was executed")
        return
    profile = episode.profile
    driven = [*profile.driven_joints, *(gripper.joint for gripper in profile.driven_grippers)]
    if lacking := [name for name in driven if name not in trial.chunks[0].targets]:
        raise InputError(f"its chunks hold no positions of {listing(lacking)}")
    input_times(episode)  # It names a missing joint, which the allowance takes for granted.
    allowance = Allowance(episode)
    runs, cut = _unbroken_runs(trial, allowance)
    if not runs:
        notify(f"the trial at {start:.1f} s is left out, since {cut}")
    for run in runs:
        times = np.concatenate([chunk.times_of(rows) for chunk, rows, _ in run])
        actions = {n: np.concatenate([own[n] for *_, own in run]) for n in profile.driven_joints}
        targets = {n: np.concatenate([c.targets[n][rows] for c, rows, _ in run]) for n in driven}
        yield Rows(times, actions | allowance.other_actions(times, targets), trial.cut or cut)


def _unbroken_runs(trial: Trial, allowance: Allowance) -> tuple[list[list[_Executed]], str]:
    """A trial's executed chunks in runs that follow one another, and why any are apart."""
    runs: list[list[_Executed]] = [[]]
    cut = ""
    for before, chunk in zip([None, *trial.chunks], trial.chunks, strict=False):
        rows = chunk.executed_rows()
        rows = rows[chunk.times_of(rows) <= trial.end + ROUNDING]
        if before and before.episode_id != chunk.episode_id:
            # After a restart by arming, the scene may have been changed.
            runs.append([])
        elif before and chunk.sequence > before.sequence + 1:
            runs.append([])
            cut = "the recording lacks some of its chunks"
        if not len(rows):
            continue
        if (actions := allowance.arm_actions(chunk, rows)) is None:
            runs.append([])
            cut = "a limit overrode the model's targets"
        else:
            runs[-1].append(_Executed(chunk, rows, actions))
    runs = [run for run in runs if run]
    return runs, cut or ("the policy started over" if runs[1:] else trial.cut)


def demonstrated_rows(
    episode: Episode, trial: Trial, max_gap: float, notify: Notify
) -> Iterator[Rows]:
    """A row for each control step of a robot that was commanded by something else."""
    profile = episode.profile
    if silent := [name for name in profile.joint_names if name not in episode.commanded]:
        notify(
            f"there are no commands for {listing(silent)}, so the actions are the measured "
            "positions; name the topic of the commands with --commands"
        )
    inputs = input_times(episode)
    start = max(trial.start, *(times[0] for times in inputs.values()))
    end = min(trial.end, max(times[-1] for times in inputs.values()))
    known = inputs[profile.joint_names[0]]
    gaps = np.flatnonzero(np.diff(known) > _LONGEST_SILENCE)
    gaps = gaps[(start < known[gaps + 1]) & (known[gaps] < end)]
    cut = trial.cut or ("its joints fell silent" if len(gaps) else "")
    for first, last in zip([start, *known[gaps + 1]], [*known[gaps], end], strict=True):
        times = np.arange(first, last + ROUNDING, 1 / profile.control_rate)
        if len(times):
            yield Rows(times, _actions(episode, times, max_gap, notify), cut)


def _actions(
    episode: Episode, times: np.ndarray, max_gap: float, notify: Notify
) -> dict[str, np.ndarray]:
    """What each joint was told. Between two commands that are far apart, the first one stands."""
    profile = episode.profile
    grippers = {gripper.joint for gripper in profile.grippers}
    actions = {}
    remarks: dict[str, list[str]] = {}
    for name in profile.joint_names:
        stamps, positions = episode.measured[name]
        actions[name] = positions[nearest(stamps, times)]
        if name not in episode.commanded:
            continue
        series = episode.commanded[name]
        latest = np.searchsorted(series[0], times + ROUNDING) - 1
        actions[name] = np.where(latest < 0, actions[name], series[1, latest])
        if series[0, 0] - times[0] > 1 / profile.control_rate:
            remark = (
                f"until the first command, at {series[0, 0]:.1f} s, actions are the measurements"
            )
            remarks.setdefault(remark, []).append(name)
        # A gripper is told only of changes, and does not move towards one before it is told.
        if name in grippers:
            continue
        smooth = interpolate(series, times, max_gap)
        actions[name] = np.where(np.isnan(smooth), actions[name], smooth)
        waited = np.where(latest < 0, 0, times - series[0, latest])
        if waited.max() > max_gap:
            remark = (
                f"no command came for up to {waited.max():.1f} s, at {times[waited.argmax()]:.1f} "
                "s, so the last one stands"
            )
            remarks.setdefault(remark, []).append(name)
    for remark, names in remarks.items():
        notify(f"{listing(names)}: {remark}")
    return actions
