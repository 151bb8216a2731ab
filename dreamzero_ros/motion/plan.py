"""Following a chunk's path as fast as the limits allow, and never faster than was meant."""

import numpy as np
from scipy.interpolate import CubicSpline

from dreamzero_ros.motion.limits import STEP, Limits, stoppable_speed
from dreamzero_ros.motion.smoothing import lagged, smooth
from dreamzero_ros.motion.timeline import Step

_SAMPLES_A_ROW = 4
_PATH_SHARE = 0.8
"""Of the acceleration limit, for the path. The rest is left for catching up with it."""
_CATCH_UP_TIME = 0.05
_SLOWEST = 0.02
_EASING_SPEED = 0.25


def _towards(limits: Limits, error: np.ndarray) -> np.ndarray:
    """A velocity that closes `error` without overshoot."""
    speed = stoppable_speed(abs(error), limits.acceleration / 2)
    return np.sign(error) * np.minimum(abs(error) / _CATCH_UP_TIME, speed)


def _arrived(limits: Limits, step: Step, goal: np.ndarray) -> bool:
    slow = abs(step.velocity) <= limits.acceleration * STEP
    return bool((slow & (abs(goal - step.position) < limits.tolerance / 10)).all())


def ease_to(limits: Limits, goal: np.ndarray, step: Step) -> Step | None:
    """A planner for a slow move to one place."""
    goal = goal.clip(limits.lower, limits.upper)
    if _arrived(limits, step, goal):
        return None
    slow = _EASING_SPEED * limits.velocity
    wanted = _towards(limits, goal - step.position).clip(-slow, slow)
    velocity = limits.allowed(step.position, step.velocity, wanted)
    if not limits.stays_in_workspace(step.position, velocity):
        return None
    return Step(step.position + velocity * STEP, velocity, step.progress, planned=True)


class Plan:
    """A planner for one chunk. Arm and grippers share its row, so grasps keep their place."""

    def __init__(
        self,
        limits: Limits,
        rows: np.ndarray,
        grips: np.ndarray,
        *,
        origin: float,
        start: Step,
        period: float,
        lag: float,
        speed_scale: float,
    ) -> None:
        """`origin` is the progress at row 0, and `start` the step after which it takes over."""
        self._limits, self._grips, self._scale = limits, grips, speed_scale
        self.origin, self.last_row = origin, len(rows) - 1
        self.limited: set[str] = set()
        """The limits that clipped or slowed the chunk."""
        self.rate = speed_scale / period
        """Rows a second, where no limit binds."""
        first = min(start.progress - origin, self.last_row - 1 / _SAMPLES_A_ROW)
        count = max(3, round((self.last_row - first) * _SAMPLES_A_ROW) + 1)
        self._rows, spacing = np.linspace(first, self.last_row, count, retstep=True)
        path = CubicSpline(np.arange(len(rows)), smooth(rows))(self._rows)
        if lag:
            path = lagged(path, start.position, spacing * period, lag)
        self._path = path.clip(limits.lower, limits.upper)
        if (abs(path - self._path) > limits.tolerance / 10).any():
            self.limited.add("position")
        self._squared_rates, self.braking_rows = self._fastest_rates(float(spacing))

    def __call__(self, step: Step) -> Step | None:
        limits, row = self._limits, step.progress - self.origin
        target, at_end = self._target(row), row >= self.last_row - 1e-9
        if at_end and _arrived(limits, step, target):
            return None
        rate = max(np.sqrt(np.interp(row, self._rows, self._squared_rates)), _SLOWEST * self.rate)
        # The row waits for an arm that is behind, so that nothing is skipped.
        behind = (abs(target - step.position) / limits.tolerance).max()
        following = self._later(row, rate * np.clip(2 - behind / 3, 0, 1))
        wanted = (self._target(following) - target) / STEP + _towards(
            limits, target - step.position
        )
        fastest = self._scale * limits.velocity
        velocity = limits.allowed(step.position, step.velocity, wanted.clip(-fastest, fastest))
        if not limits.stays_in_workspace(step.position, velocity):
            self.limited.add("workspace")
            if at_end:
                return None
            velocity, following = limits.braking(step.velocity)[0], self._later(row, rate)
        grip = self._grips[min(int(following + 1e-9), self.last_row)]
        progress = max(step.progress, self.origin + following)
        return Step(step.position + velocity * STEP, velocity, progress, grip, planned=True)

    def _later(self, row: float, rate: float) -> float:
        return min(row + rate * STEP, self.last_row)

    def _target(self, row: float) -> np.ndarray:
        index, share = divmod(np.interp(row, self._rows, np.arange(len(self._rows))), 1)
        pair = self._path[int(index) : int(index) + 2]
        return pair[0] + share * (pair[-1] - pair[0])

    def _fastest_rates(self, spacing: float) -> tuple[np.ndarray, float]:
        """The squared rows a second at each sample, and the rows that the last braking takes."""
        limits, tiny = self._limits, 1e-12
        slope = np.gradient(self._path, spacing, axis=0)
        bend, slope = abs(np.gradient(slope, spacing, axis=0)) + tiny, abs(slope) + tiny
        acceleration = _PATH_SHARE * limits.acceleration
        caps = {
            "velocity": (self._scale * limits.velocity / slope).min(axis=1) ** 2,
            "acceleration": (acceleration / bend).min(axis=1),
        }
        self.limited.update(name for name, cap in caps.items() if cap.min() < self.rate**2)
        squared = np.minimum(np.minimum(*caps.values()), self.rate**2)
        gain = 2 * spacing * (acceleration / slope).min(axis=1)
        squared[-1] = 0
        for index in reversed(range(len(squared) - 1)):
            squared[index] = min(squared[index], squared[index + 1] + gain[index])
        return squared, spacing * float((gain[::-1].cumsum() < self.rate**2).sum())
