"""The rows of a take-over. Its actions are those that would make the motion node repeat it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dreamzero_ros.data.episode import AFTER_RELEASE, Episode, Takeover, Trial
from dreamzero_ros.data.export.allowed import leading
from dreamzero_ros.data.series import interpolate
from dreamzero_ros.robot.profile import Gripper

_STILL_JOINT = 0.05
"""A joint that moves by less than this share of its tolerance in a row stands still."""
_STILL_GRIPPER = 0.01
"""The same for a share of a gripper's stroke."""


class Piece(NamedTuple):
    """Rows that follow one another, and that one driver made."""

    times: np.ndarray
    actions: dict[str, np.ndarray]
    """Of the driven joints."""
    targets: dict[str, np.ndarray]
    """Of the driven grippers. NaN leaves one as it is."""
    by_operator: bool = False


def takeover_pieces(episode: Episode, trial: Trial, takeover: Takeover) -> Iterator[Piece | None]:
    """The policy's braking, and then the operator's motion. None stands for what was not recorded.

    The time before the first move and after the last is left out, or a model would learn to wait.
    """
    later = [*(chunk.observed for chunk in trial.chunks), *(each.start for each in trial.takeovers)]
    end = min(takeover.end + AFTER_RELEASE, trial.end, *(t for t in later if t > takeover.start))
    edges = [takeover.start, *takeover.following, end]
    period = 1 / episode.profile.control_rate
    for index, start in enumerate(edges[:-1]):
        times = np.arange(start, edges[index + 1] + period, period)
        if not episode.profile.driven_joints.keys() <= episode.setpoints.keys():
            yield None
        elif len(times) > 1:
            yield from _moving_part(episode, times, by_operator=index > 0)


def _moving_part(episode: Episode, times: np.ndarray, by_operator: bool) -> Iterator[Piece | None]:
    """`times` has one more than the rows, for where the last of them leads."""
    profile = episode.profile
    joints = profile.driven_joints
    ways = {
        name: interpolate(episode.setpoints[name], times, episode.longest_gap) for name in joints
    }
    moves = [abs(np.diff(ways[n])) > _STILL_JOINT * joint.tolerance for n, joint in joints.items()]
    targets = {}
    for gripper in profile.driven_grippers:
        told = _told(episode, gripper, times)
        closure = gripper.closure(np.interp(times, *episode.measured[gripper.joint]))
        moves += [
            abs(np.diff(closure)) > _STILL_GRIPPER,
            (told[1:] != told[:-1]) & ~np.isnan(told[1:]),
        ]
        targets[gripper.joint] = told[1:]
    moving = np.flatnonzero(np.any(moves, axis=0))
    if not len(moving):
        return
    rows = slice(moving[0], moving[-1] + 1)
    lag = profile.added_lag * profile.control_rate
    actions = {
        name: leading(ways[name], lag)[rows].clip(*joint.range or (None, None))
        for name, joint in joints.items()
    }
    targets = {name: own[rows] for name, own in targets.items()}
    is_known = np.isfinite(list(actions.values())).all()
    yield Piece(times[rows], actions, targets, by_operator) if is_known else None


def _told(episode: Episode, gripper: Gripper, times: np.ndarray) -> np.ndarray:
    """The gripper's last goal before each time, as a target. None from before arming counts."""
    armed = max(
        (m.time for m in episode.marks if m.code == "armed" and m.time <= times[0]), default=0
    )
    goals = episode.setpoints.get(gripper.joint, np.empty((2, 0)))
    sent, positions = goals[:, goals[0] >= armed]
    closures = (np.append(np.nan, positions) - gripper.widest) / (gripper.closed - gripper.widest)
    return gripper.open + closures[np.searchsorted(sent, times)] * (gripper.closed - gripper.open)
