"""What a robot was allowed to do of a chunk, which is what a model should learn."""

from bisect import bisect

import numpy as np

from dreamzero_ros.data.chunks import RecordedChunk
from dreamzero_ros.data.episode import Episode
from dreamzero_ros.data.series import interpolate, nearest
from dreamzero_ros.motion.gripper import next_closure
from dreamzero_ros.robot.profile import Gripper

_ONLY_SLOWING = ("velocity", "acceleration", "unreachable")
"""The codes of the limits that leave a chunk's path as it is."""
_ONE_STATUS = 0.05
"""The seconds by which an event and the status of the same chunk may be apart."""
_TOLERANCES = 3
"""Smoothing alone takes a setpoint no more than so many tolerances from its target."""
_CATCHING_UP = 3
"""In so many rows an arm comes from where it was onto its chunk."""


class Allowance:
    """Puts in place of the model's targets what limits and grippers made of them."""

    def __init__(self, episode: Episode) -> None:
        self._episode = episode
        self._profile = episode.profile
        self._limits = [
            m for m in episode.marks if m.kind == "limit" and m.code not in _ONLY_SLOWING
        ]

    def arm_actions(self, chunk: RecordedChunk, rows: np.ndarray) -> dict[str, np.ndarray] | None:
        """Those of the driven joints, or None if a limit changed them in a way that is unknown."""
        episode = self._episode
        joints = self._profile.driven_joints
        targets = {
            n: chunk.targets[n][rows].clip(*j.range or (None, None)) for n, j in joints.items()
        }
        times = chunk.times_of(np.append(rows, rows[-1] + 1))
        span = (chunk.accepted or times[0]) - _ONE_STATUS, times[-1] + _ONE_STATUS
        first, end = (bisect(self._limits, time, key=lambda mark: mark.time) for time in span)
        if first == end:
            return targets
        has_setpoints = joints.keys() <= episode.setpoints.keys()
        known = episode.setpoints if has_setpoints else episode.measured
        went = {name: interpolate(known[name], times, episode.longest_gap) for name in joints}
        if not np.isfinite(list(went.values())).all():
            return None
        # A soft arm trails its setpoints, and those of a stiff one trail the actions.
        lag = 0 if has_setpoints and self._profile.controller == "soft" else self._profile.lag
        allowed = {n: leading(way, lag / chunk.period) for n, way in went.items()}
        is_exact = has_setpoints and not lag
        # Before format 3, a limit has no code, and may have only slowed the chunk.
        if is_exact and any(mark.code for mark in self._limits[first:end]):
            return allowed
        errors = [abs(allowed[n] - targets[n]) / joint.tolerance for n, joint in joints.items()]
        if np.array(errors)[:, _CATCHING_UP:].max(initial=0) <= _TOLERANCES:
            return targets
        return allowed if is_exact else None

    def other_actions(
        self, times: np.ndarray, targets: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Those of grippers, and of joints that nothing drives, in rows that follow each other."""
        actions = {}
        for name in self._profile.joint_names:
            if name not in self._profile.driven_joints:
                known, positions = self._episode.measured[name]
                actions[name] = positions[nearest(known, times)]
        for gripper in self._profile.driven_grippers:
            start = actions[gripper.joint][0]
            actions[gripper.joint] = _grips(gripper, start, targets[gripper.joint])
        return actions


def leading(way: np.ndarray, lag: float) -> np.ndarray:
    """The targets that take an arm along `way` if it trails by `lag` rows. They are one fewer."""
    return way[:-1] + lag * np.diff(way)


def _grips(gripper: Gripper, start: float, targets: np.ndarray) -> np.ndarray:
    """The position that a gripper was told in each row, by the motion node's own rule."""
    closures = gripper.closure(targets).clip(0, 1)
    if gripper.mode == "binary":
        closure = float(gripper.closure(start) > 0.5)
        for row, target in enumerate(targets.tolist()):
            wanted = next_closure(gripper, closure, target)
            closures[row] = closure = closure if wanted is None else wanted
    for row in np.flatnonzero(np.isnan(closures)).tolist():  # A withheld grip changed nothing.
        closures[row] = closures[row - 1] if row else np.clip(gripper.closure(start), 0, 1)
    return (1 - closures) * gripper.widest + closures * gripper.closed
