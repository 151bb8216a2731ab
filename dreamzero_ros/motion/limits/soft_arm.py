"""Where a soft arm goes. It trails its setpoint, and so cuts that one's corners."""

import math
from collections.abc import Sequence

import numpy as np

from dreamzero_ros.motion.limits.limit import STEP, Limit


class SoftArm:
    """A first-order lag behind the setpoint. Its trail is the setpoint less the arm's position."""

    def __init__(self, lag: float, velocity: np.ndarray, limits: Sequence[Limit]) -> None:
        """`lag` is in seconds, and `limits` are those with walls, which the arm must respect."""
        self.lag = lag
        self._kept = math.exp(-STEP / lag)
        """The share of the trail that is left after a step."""
        self._spacing = velocity * STEP
        self._limits = limits

    def trail_after(self, trail: np.ndarray, move: np.ndarray) -> np.ndarray:
        """The trail after a step in which the setpoint goes by `move`."""
        return self._kept * trail + (1 - self._kept) * self.lag / STEP * move

    def permits(self, trail: np.ndarray, path: np.ndarray) -> bool:
        """Whether the arm stays clear while its setpoint takes `path`, and until it has caught up.

        A stiffer arm stays between the two paths, on the lines along which this one catches up.
        """
        poses = [path[0] - trail]
        for setpoint, move in zip(path[1:], np.diff(path, axis=0), strict=True):
            trail = self.trail_after(trail, move)
            poses.append(setpoint - trail)
        count = math.ceil((abs(trail) / self._spacing).max())
        catching_up = np.linspace(poses.pop(), path[-1], count + 1)
        way = np.vstack([*poses, catching_up])
        return all(limit.permits(way) for limit in self._limits)
