"""Which times of a trial become rows of a data set, and the action of each."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dreamzero_ros.data.chunks import RecordedChunk
from dreamzero_ros.data.episode import Episode, Takeover, Trial
from dreamzero_ros.data.export.allowed import Allowance
from dreamzero_ros.data.export.takeovers import Piece, takeover_pieces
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
    by_operator: np.ndarray
    """Whether an operator had taken over."""
    cut: str = ""
    """Why they are not all of their trial."""


def input_times(episode: Episode) -> dict[str, np.ndarray]:
    """The times of each view's and joint's samples. Raises InputError if one has too few."""
    times = {view: camera.times for view, camera in episode.cameras.items()}
    for name in episode.profile.joint_names:
        times[name] = episode.measured.get(name, np.empty((2, 0)))[0]
    if absent := [name for name, own in times.items() if len(own) < 2]:
        raise InputError(f"it lacks {listing(absent)}; check --robot and --namespace")
    return times


def executed_rows(episode: Episode, trial: Trial, notify: Notify) -> Iterator[Rows]:
    """The rows that the arm executed for the policy or an operator, so without any waits."""
    _, start = episode.locate(trial.start)
    if not (trial.takeovers or any(len(chunk.executed_rows()) for chunk in trial.chunks)):
        notify(f"the trial at {start:.1f} s is left out, since no chunk was executed")
        return
    profile = episode.profile
    grippers = [gripper.joint for gripper in profile.driven_grippers]
    driven = [*profile.driven_joints, *grippers]
    if lacking := [n for n in driven for chunk in trial.chunks[:1] if n not in chunk.targets]:
        raise InputError(f"its chunks hold no positions of {listing(lacking)}")
    input_times(episode)  # It names a missing joint, which the allowance takes for granted.
    allowance = Allowance(episode)
    runs, cut = _unbroken_runs(episode, trial, allowance)
    if not runs:
        notify(f"the trial at {start:.1f} s is left out, since {cut or 'the arm did not move'}")
    for run in runs:
        times = np.concatenate([piece.times for piece in run])
        actions = {n: np.concatenate([p.actions[n] for p in run]) for n in profile.driven_joints}
        targets = {n: np.concatenate([p.targets[n] for p in run]) for n in grippers}
        by_operator = np.concatenate([np.full(len(p.times), p.by_operator) for p in run])
        actions |= allowance.other_actions(times, targets)
        yield Rows(times, actions, by_operator, trial.cut or cut)


def _unbroken_runs(
    episode: Episode, trial: Trial, allowance: Allowance
) -> tuple[list[list[Piece]], str]:
    """A trial's chunks and take-overs in runs that follow one another, and why any are apart."""
    runs: list[list[Piece]] = [[]]
    cut = ""
    before: RecordedChunk | None = None
    drivers: list[RecordedChunk | Takeover] = [*trial.chunks, *trial.takeovers]
    for each in sorted(drivers, key=lambda d: d.start if isinstance(d, Takeover) else d.observed):
        if isinstance(each, Takeover):
            for piece in takeover_pieces(episode, trial, each):
                if piece:
                    runs[-1].append(piece)
                else:
                    runs.append([])
                    cut = "the recording lacks the setpoints of a take-over"
            continue
        if before and before.episode_id != each.episode_id:
            # After a restart by arming, the scene may have been changed.
            runs.append([])
        elif before and each.sequence > before.sequence + 1:
            runs.append([])
            cut = "the recording lacks some of its chunks"
        before = each
        rows = each.executed_rows()
        rows = rows[each.times_of(rows) <= trial.end + ROUNDING]
        if not len(rows):
            continue
        if (actions := allowance.arm_actions(each, rows)) is None:
            runs.append([])
            cut = "a limit overrode the model's targets"
        else:
            targets = {name: values[rows] for name, values in each.targets.items()}
            runs[-1].append(Piece(each.times_of(rows), actions, targets))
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
            actions = _actions(episode, times, max_gap, notify)
            yield Rows(times, actions, np.zeros(len(times), bool), cut)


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
