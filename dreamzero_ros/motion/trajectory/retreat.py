"""The way back for a blocked arm, so that it does not keep pushing.

A sensor that lies looks just like a blocked arm. So the way back is short, lies on the path just
travelled, and is taken only if the reading lies there too.
"""

from collections import deque

import numpy as np

from dreamzero_ros.motion.limits import STEP, Limits
from dreamzero_ros.motion.trajectory.path import JointPath
from dreamzero_ros.schema.time import SECOND

_SPEED_SCALE = 0.25
"""The share of the velocity limits at which an arm is eased back."""
_FORGOTTEN_AFTER = SECOND
_MAX_POINTS = 4096
_SAMPLES = 512
"""At how many places the trail is compared with the measured position."""


class SetpointHistory:
    """The arm's setpoints since it last stood still for a second."""

    def __init__(self, limits: Limits, tracking_limits: np.ndarray) -> None:
        self._limits = limits
        self._slack = tracking_limits
        self._positions: deque[np.ndarray] = deque(maxlen=_MAX_POINTS)
        self._moved_at = 0

    def add(self, position: np.ndarray, steady: int) -> None:
        """Add the present setpoint. Call it on every tick of a motion."""
        if steady - self._moved_at > _FORGOTTEN_AFTER:
            self.clear()
        self._moved_at = steady
        positions = self._positions
        # The last point follows the arm, and is left behind once it is far enough from the rest.
        if len(positions) > 1 and (abs(positions[-1] - positions[-2]) < self._spacing).all():
            positions.pop()
        positions.append(position)

    def clear(self) -> None:
        self._positions.clear()

    def way_back(self, measured: np.ndarray, steady: int) -> JointPath | None:
        """The path from the trail's end to its point nearest `measured`, or None to hold."""
        if len(self._positions) < 2 or steady - self._moved_at > _FORGOTTEN_AFTER:
            return None
        limits = self._limits
        trail = np.array(self._positions)[::-1]
        # A share of 1 is the most that any joint may travel back.
        most = self._slack + limits.max_jump
        shares = np.append(0, (abs(np.diff(trail, axis=0)) / most).max(axis=1).cumsum())
        lowest = trail.min(axis=0) - self._slack
        highest = trail.max(axis=0) + self._slack
        if not ((lowest <= measured) & (measured <= highest)).all():
            return None

        def along(end: float, count: int) -> np.ndarray:
            places = np.linspace(0, end, count)
            return np.transpose([np.interp(places, shares, column) for column in trail.T])

        reach = min(shares[-1], 1.0)
        errors = (abs(along(reach, _SAMPLES) - measured) / self._slack).max(axis=1)
        if errors[0] <= 1 or errors.min() > errors[0] - 0.5:
            return None  # It has caught up by itself, or going back would not relieve it.
        end = reach * errors.argmin() / (_SAMPLES - 1)
        steps = end * (most / (limits.velocity * _SPEED_SCALE * STEP)).max()
        return JointPath(
            limits,
            along(end, min(int(steps) + 3, _SAMPLES)),
            first=0,
            start=trail[0],
            period=STEP * _SPEED_SCALE,
            lag=0,
            speed_scale=_SPEED_SCALE,
        )

    @property
    def _spacing(self) -> np.ndarray:
        return self._limits.tolerance / 10
