"""Following an operator, through the same limits as a chunk."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from dreamzero_ros.motion.limits import STEP, Limits
from dreamzero_ros.motion.trajectory.plan import LimitLog, towards
from dreamzero_ros.motion.trajectory.timeline import Step
from dreamzero_ros.motion.trajectory.velocity_filter import VelocityFilter
from dreamzero_ros.robot.urdf.kinematics import Chain
from dreamzero_ros.schema.events import Reason

_LEASH = 0.5
"""A leader's target is at most so many seconds of motion ahead, so both rest nearly together."""
_LOOK_AHEAD = 0.1
"""A twist aims at where it would take the hand in so many seconds."""
_LEAST_GAIN = 0.05
"""In metres a radian. Where the joints move the hand less, it slows down in that direction."""
_LEVER = 0.3
"""Turning the hand by a radian counts as a move by so many metres."""
_STILL = 1e-3
"""An arm rests once it would move by less than this share of a tolerance in a step."""


class HandVelocity(NamedTuple):
    """What a twist asks of one arm."""

    columns: slice
    tip: Chain
    frame: Chain
    """To the link along whose axes `twist` is."""
    twist: np.ndarray


class OperatorPlan:
    """A planner that takes some joints to a leader's target, and moves hands by twists."""

    def __init__(self, limits: Limits, start: np.ndarray, fastest: np.ndarray) -> None:
        """`fastest` is each joint's highest speed."""
        self._limits = limits
        self._fastest = fastest
        self._leash = np.minimum(limits.max_jump, _LEASH * self._fastest)
        self._target = start.copy()
        self.hands: list[HandVelocity] = []
        self.log = LimitLog()

    def shift(self, travel: np.ndarray, position: np.ndarray) -> None:
        """Move the target. What a leader gains on an arm at `position` beyond the leash is lost."""
        self._target = (self._target + travel).clip(position - self._leash, position + self._leash)

    def __call__(self, step: Step) -> Step | None:
        limits = self._limits
        aim = self._target.copy()
        for hand in self.hands:
            aim[hand.columns] = self._aim_of(hand, step.position)
        reachable = limits.position_limit.nearest_reachable(aim, step.position)
        self._note_ranges(abs(aim - reachable) > limits.tolerance / 10)
        velocity_filter = VelocityFilter(limits, step)
        error = velocity_filter.deflect(reachable) - step.position
        wanted = towards(error, limits)
        for hand in self.hands:
            wanted[hand.columns] = error[hand.columns] / _LOOK_AHEAD
        wanted /= max(1, (abs(wanted) / self._fastest).max())
        for hand in self.hands:
            wanted[hand.columns] = self._together(hand.columns, wanted, step.velocity)
        velocity, braking = velocity_filter.step(wanted)
        self.log.note(velocity_filter.met)
        if (abs(velocity) * STEP < _STILL * limits.tolerance).all():
            return None
        return step.followed_by(velocity, braking, limits)

    def _aim_of(self, hand: HandVelocity, position: np.ndarray) -> np.ndarray:
        """If one joint would leave its range all stop, so that the hand keeps its direction."""
        columns = hand.columns
        axes = hand.frame.poses(position[None])[0, :3, :3]
        jacobian = hand.tip.tip_and_jacobian(position)[1][:, columns]
        way = np.zeros_like(position)
        way[columns] = _LOOK_AHEAD * _joint_velocity(jacobian, *hand.twist.reshape(2, 3) @ axes.T)
        way /= max(1, (abs(way) / (_LOOK_AHEAD * self._fastest)).max())
        room = self._limits.position_limit.nearest_reachable(position + way, position) - position
        short = abs(way - room) > _STILL * self._limits.tolerance
        self._note_ranges(short)
        return (position + way * (room[short] / way[short]).min(initial=1))[columns]

    def _together(self, columns: slice, wanted: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        """As much of a change as all of an arm's joints can make, or its hand would swerve."""
        change = (wanted - velocity)[columns]
        most = self._limits.acceleration[columns] * STEP
        return velocity[columns] + change / max(1, (abs(change) / most).max())

    def _note_ranges(self, binds: np.ndarray) -> None:
        for name in compress(self._limits.names, binds):
            reason = Reason("position", f"{name} is at the end of its range", name)
            if reason not in self.log.limited:
                self.log.limited.append(reason)


def _joint_velocity(jacobian: np.ndarray, linear: np.ndarray, angular: np.ndarray) -> np.ndarray:
    """The tip's velocity comes first, since an arm of under six joints cannot make every turn."""
    moving, turning = jacobian[:3], _LEVER * jacobian[3:]
    velocity = _damped_inverse(moving) @ linear
    keeps_tip = np.eye(len(velocity)) - np.linalg.pinv(moving) @ moving
    return velocity + _damped_inverse(turning @ keeps_tip) @ (_LEVER * angular - turning @ velocity)


def _damped_inverse(matrix: np.ndarray) -> np.ndarray:
    """It is exact, except near a singularity, where it fades out."""
    left, gains, right = np.linalg.svd(matrix, full_matrices=False)
    return right.T * (gains / np.maximum(gains, _LEAST_GAIN) ** 2) @ left.T
