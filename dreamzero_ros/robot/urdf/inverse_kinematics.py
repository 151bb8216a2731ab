"""Following poses of the hand with the joints, on the branch where the arm already is."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dreamzero_ros.robot.urdf.kinematics import Chain

_METRES = 1e-5
_RADIANS = 1e-4
"""A pose is reached once the hand is within these."""
_LEVER_SHARE = 0.3
"""A turn of one radian counts as much as a move by this share of the arm's length."""
_LEAST_DEXTERITY = 0.03
"""Below this the arm is singular. A UR is then about 3° from a straight wrist."""
_MOST_ITERATIONS = 30
_ROUNDING = 1e-6


class Unreachable(Exception):
    """A pose cannot be reached safely from the one before."""


class JointLimits(NamedTuple):
    """Of the joints that the solver moves."""

    names: Sequence[str]
    lower: np.ndarray
    upper: np.ndarray
    max_jump: np.ndarray


class _Place(NamedTuple):
    """Joint positions, with what Newton's method needs to know of them."""

    position: np.ndarray
    pose: np.ndarray
    jacobian: np.ndarray
    inverse: np.ndarray
    dexterity: float
    """The Jacobian's smallest singular value."""


class Follower:
    """Solves poses one after another by Newton's method, each from the solution before.

    The elbow or the wrist can flip only by way of a singularity. No step is longer than the
    dexterity, which falls to 0 more slowly than the joints move, so none gets across one.
    """

    def __init__(
        self, chain: Chain, columns: Sequence[int], limits: JointLimits, start: np.ndarray
    ) -> None:
        """`start` has all of the chain's joints, of which those in `columns` may be moved."""
        self._chain = chain
        self._columns = list(columns)
        self._limits = limits
        self._weights = np.repeat([1 / (_LEVER_SHARE * chain.length or 1), 1], 3)
        # An arm that begins beyond a bound may stay, or move away from it.
        self._lower = np.minimum(limits.lower, start[self._columns])
        self._upper = np.maximum(limits.upper, start[self._columns])
        self._place = self._place_at(start)
        self._least_dexterity = min(_LEAST_DEXTERITY, self._place.dexterity) - _ROUNDING

    @property
    def is_singular(self) -> bool:
        return self._place.dexterity < _LEAST_DEXTERITY

    def reach(self, target: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The moved joints' positions at `target`, with the rest as in `others`. Or raise."""
        columns = self._columns
        before = self._place.position[columns]
        position = others.copy()
        position[columns] = before
        is_same = np.array_equal(position, self._place.position)
        place = self._place if is_same else self._place_at(position)
        blocked = np.zeros(len(columns), bool)
        for _ in range(_MOST_ITERATIONS):
            error = _error(place.pose, target)
            if math.hypot(*error[:3]) < _METRES and math.hypot(*error[3:]) < _RADIANS:
                if place.dexterity < self._least_dexterity:
                    break
                self._place = place
                return place.position[columns]
            own = place.position[columns]
            step, blocked = self._step(place, own, self._weights * error)
            position = place.position.copy()
            position[columns] = (own + step).clip(self._lower, self._upper)
            place = self._place_at(position)
            if (abs(position[columns] - before) > self._limits.max_jump).any():
                break
        raise Unreachable(self._obstacle(place, before, blocked))

    def _step(
        self, place: _Place, own: np.ndarray, error: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The shortest step towards the pose, and which joints are held by their ranges."""
        step = place.inverse @ error
        blocked = np.zeros(len(own), bool)
        while (outward := np.where(step < 0, own <= self._lower, own >= self._upper)).any():
            if not (outward & ~blocked).any():
                break
            blocked |= outward
            step = np.linalg.lstsq(place.jacobian * ~blocked, error, rcond=None)[0] * ~blocked
        length = math.hypot(*step)
        return step * (place.dexterity / length) if length > place.dexterity else step, blocked

    def _place_at(self, position: np.ndarray) -> _Place:
        pose, jacobian = self._chain.pose_and_jacobian(position)
        jacobian = self._weights[:, None] * jacobian[:, self._columns]
        left, gains, right = np.linalg.svd(jacobian, full_matrices=False)
        inverse = right.T / np.maximum(gains, _ROUNDING) @ left.T
        return _Place(position, pose, jacobian, inverse, float(gains[-1]))

    def _obstacle(self, place: _Place, before: np.ndarray, blocked: np.ndarray) -> str:
        limits = self._limits
        if place.dexterity < _LEAST_DEXTERITY:
            return "the arm would be stretched out or at another singularity"
        if blocked.any():
            return f"{limits.names[int(blocked.argmax())]} would leave its range"
        name = limits.names[
            int((abs(place.position[self._columns] - before) / limits.max_jump).argmax())
        ]
        return f"{name} would leap; if that is usual, check the convention with `doctor --data`"


def _error(pose: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The move and the rotation vector from `pose` to `target`, along the root's axes."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = (target[:3, :3] @ pose[:3, :3].T).tolist()
    axis = zy - yz, xz - zx, yx - xy
    sine = math.hypot(*axis)
    angle = math.atan2(sine, xx + yy + zz - 1)
    # Without a sine it is no turn or half a turn, and the latter is too far about any axis.
    turn = [angle * each / sine for each in axis] if sine else [angle, 0, 0]
    return np.array([*(target[:3, 3] - pose[:3, 3]), *turn])
