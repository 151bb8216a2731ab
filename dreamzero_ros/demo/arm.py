"""A simulated arm behind a controller with joint_trajectory_controller's rules."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicHermiteSpline, PPoly

from dreamzero_ros.robot.profile import DROID_LAG
from dreamzero_ros.schema.time import SECOND, nanoseconds

LAGS = {"soft": DROID_LAG, "stiff": 0.005}
"""Seconds by which the arm trails the controller's reference."""

_FLOAT_EPSILON = 1.2e-7


class Rejected(ValueError):
    """The real controller only logs this, and carries on with what it had."""


class SimulatedArm:
    def __init__(
        self,
        names: Sequence[str],
        position: ArrayLike,
        now: int,
        controller: str = "stiff",
        from_desired_state: bool = True,
    ) -> None:
        self.names = list(names)
        self.from_desired_state = from_desired_state
        self.position = np.array(position, float)
        self.velocity = np.zeros_like(self.position)
        self.blocked = False
        self.speed_scaling = 1.0
        self.largest_step = 0.0
        """The most by which a new trajectory has made the reference jump."""
        self._lag = LAGS[controller]
        self._time = now
        self.hold(self.position, now)

    def hold(self, position: ArrayLike, now: int) -> None:
        """What a forward controller does with a command."""
        self._follow(PPoly(np.array(position, float)[None, None], [0, 1]), now, now)

    def scale_speed(self, factor: float, now: int) -> None:
        """Slow the time within a trajectory, as a UR's slider does. 0 is a pause."""
        self.advance(now)
        self._seconds = float(self._seconds_at(now))
        self._start = now
        self.speed_scaling = factor

    def trajectory_time(self, now: int) -> int:
        """How far into its trajectory the controller is, counted from `trajectory_stamp`."""
        return self._received - self.trajectory_stamp + nanoseconds(float(self._seconds_at(now)))

    def receive(
        self,
        names: Sequence[str],
        stamp: int,
        offsets: ArrayLike,
        positions: ArrayLike,
        velocities: ArrayLike | None,
        now: int,
    ) -> None:
        """Take a trajectory. `offsets` are in seconds from `stamp`, and a stamp of 0 means now."""
        times = np.array(offsets, float) + (stamp - now if stamp else 0) / SECOND
        if sorted(names) != sorted(self.names):
            raise Rejected(f"the joints must be exactly {self.names}")
        if not len(times):
            raise Rejected("the trajectory is empty")
        if (np.diff(times) <= 0).any():
            raise Rejected("times must strictly increase")
        if times[-1] < 0:
            raise Rejected("the trajectory ends in the past")
        order = [list(names).index(name) for name in self.names]
        places = _complete(positions, len(times), order)
        speeds = None if velocities is None else _complete(velocities, len(times), order)
        if speeds is not None and (abs(speeds[-1]) > _FLOAT_EPSILON).any():
            raise Rejected("the last point's velocity must be zero")
        if times[0] > 0:  # Otherwise the reference jumps onto the new curve.
            self.advance(now)
            desired = self.reference(now), self.reference(now, 1)
            place, speed = desired if self.from_desired_state else (self.position, self.velocity)
            times, places = np.append(0, times), np.vstack([place, places])
            speeds = None if speeds is None else np.vstack([speed, speeds])
        if len(times) == 1:
            curve = PPoly(places[None], [0, 1])
        elif speeds is None:
            slopes = np.diff(places, axis=0) / np.diff(times)[:, None]
            curve = PPoly(np.stack([slopes, places[:-1]]), times)
        else:
            curve = CubicHermiteSpline(times, places, speeds)
        before = self.reference(now)
        self._follow(curve, stamp or now, now)
        self.largest_step = max(self.largest_step, abs(self.reference(now) - before).max())

    def reference(self, time: int | np.ndarray, derivative: int = 0) -> np.ndarray:
        """What the controller follows, at one time or at many."""
        seconds, end = self._seconds_at(time), self._curve.x[-1]
        values = self._curve(np.minimum(seconds, end), derivative)
        return values * (seconds < end)[..., None] if derivative else values

    def advance(self, now: int) -> None:
        """Move the arm. Call it about every 10 ms."""
        if now <= self._time:
            return
        seconds, before = (now - self._time) / SECOND, self.position
        if not self.blocked:
            # The exact response of a first-order lag to a reference that moves in a line.
            old, new = self.reference(np.array([max(self._time, self._start), now]))
            trail = (new - old) / seconds * self._lag
            self.position = new - trail + (before - old + trail) * math.exp(-seconds / self._lag)
        self.velocity = (self.position - before) / seconds
        self._time = now

    def _follow(self, curve: PPoly, stamp: int, now: int) -> None:
        """Each trajectory starts at the true time, however far scaling had slowed the last."""
        self._curve = curve
        self.trajectory_stamp = stamp
        self._received = self._start = now
        self._seconds = 0.0

    def _seconds_at(self, time: int | np.ndarray) -> np.ndarray:
        """The curve's time, which is 0 when it was received."""
        return self._seconds + self.speed_scaling * (np.asarray(time) - self._start) / SECOND


def _complete(values: ArrayLike, points: int, order: list[int]) -> np.ndarray:
    try:
        return np.array(values, float).reshape(points, len(order))[:, order]
    except ValueError as error:
        raise Rejected("every point needs a value for every joint") from error
