"""Which times of a trial become rows of a data set, and the action of each."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dreamzero_ros.data.episode import Episode, Trial
from dreamzero_ros.data.series import ROUNDING, interpolate, nearest
from dreamzero_ros.data.source import Notify
from dreamzero_ros.schema.errors import InputError, listing


class Rows(NamedTuple):
    """Control steps that follow one another."""

    times: np.ndarray
    actions: dict[str, np.ndarray]
    """What each joint was told at those times, in the robot's units."""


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
    joints = episode.profile.joint_names
    executed = [(chunk, rows) for chunk in trial.chunks if len(rows := chunk.executed_rows())]
    if not executed:
        _, start = episode.locate(trial.start)
        notify(f"the trial at {start:.1f} s is left out, since no chunk was executed")
    elif lacking := [name for name in joints if name not in executed[0][0].targets]:
        raise InputError(f"its chunks hold no positions of {listing(lacking)}")
    # After a restart by arming, the scene may have been changed.
    for episode_id in dict.fromkeys(chunk.episode_id for chunk, _ in executed):
        own = [(chunk, rows) for chunk, rows in executed if chunk.episode_id == episode_id]
        times = np.concatenate([chunk.times_of(rows) for chunk, rows in own])
        actions = {
            name: np.concatenate([chunk.targets[name][rows] for chunk, rows in own])
            for name in joints
        }
        yield Rows(times, actions)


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
    inputs = input_times(episode).values()
    start = max(trial.start, *(times[0] for times in inputs))
    end = min(trial.end, max(times[-1] for times in inputs))
    times = np.arange(start, end + ROUNDING, 1 / profile.control_rate)
    if len(times):
        yield Rows(times, _actions(episode, times, max_gap, notify))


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
