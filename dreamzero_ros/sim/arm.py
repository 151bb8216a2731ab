"""A simulated arm behind a controller with joint_trajectory_controller's rules."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicHermiteSpline, PPoly

from dreamzero_ros.robot.profile import DROID_LAG
from dreamzero_ros.schema.time import SECOND, nanoseconds

LAGS = {"soft": DROID_LAG, "stiff": 0.005}
"""Seconds by which the arm trails the controller's setpoint."""

_FLOAT_EPSILON = 1.2e-7
"""The largest velocity that the controller takes for zero at a trajectory's end."""


class Rejected(ValueError):
    """A trajectory is invalid. The real controller only logs that, and keeps the one it had."""


class SimulatedArm:
    """A controller that turns trajectories into a setpoint, and joints that follow it with a lag.

    Times are in nanoseconds. `controller` is a key of `LAGS`.
    """

    def __init__(
        self, names: Sequence[str], position: ArrayLike, now: int, controller: str = "stiff"
    ) -> None:
        self.names = list(names)
        self.from_desired_state = True
        """Whether a new trajectory starts at the setpoint, or at the measured state."""
        self.position = np.array(position, float)
        self.velocity = np.zeros_like(self.position)
        self.blocked = False
        """While this is true the joints stay where they are, as if against an obstacle."""
        self.speed_scaling = 1.0
        self.largest_step = 0.0
        """The most by which a new trajectory has made the setpoint jump."""
        self._lag = LAGS[controller]
        self._time = now
        self.hold(self.position, now)

    def hold(self, position: ArrayLike, now: int) -> None:
        """Put the setpoint at `position` at once, as a forward position controller does."""
        self._follow(_constant(position), now, now)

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
        """Follow a new trajectory, or raise `Rejected`.

        `offsets` are in seconds from `stamp`, and a stamp of 0 means now. `positions` and
        `velocities` are points × joints, in the order of `names`.
        """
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
        places = _in_order(positions, len(times), order)
        speeds = None if velocities is None else _in_order(velocities, len(times), order)
        if speeds is not None and (abs(speeds[-1]) > _FLOAT_EPSILON).any():
            raise Rejected("the last point's velocity must be zero")
        if times[0] > 0:  # Otherwise the setpoint jumps onto the new curve.
            self.advance(now)
            place, speed = self._starting_state(now)
            times = np.append(0, times)
            places = np.vstack([place, places])
            speeds = None if speeds is None else np.vstack([speed, speeds])
        curve = _interpolate(times, places, speeds)
        before = self.setpoint(now)
        self._follow(curve, stamp or now, now)
        self.largest_step = max(self.largest_step, abs(self.setpoint(now) - before).max())

    def setpoint(self, time: int | np.ndarray, derivative: int = 0) -> np.ndarray:
        """Return the setpoint or a derivative of it: one row of joints, or one for each time."""
        seconds = self._seconds_at(time)
        end = self._curve.x[-1]
        values = self._curve(np.minimum(seconds, end), derivative)
        return values * (seconds < end)[..., None] if derivative else values

    def advance(self, now: int) -> None:
        """Move the arm. Call it about every 10 ms."""
        if now <= self._time:
            return
        seconds = (now - self._time) / SECOND
        before = self.position
        if not self.blocked:
            # The exact response of a first-order lag to a setpoint that moves in a line.
            old, new = self.setpoint(np.array([max(self._time, self._start), now]))
            trail = (new - old) / seconds * self._lag
            self.position = new - trail + (before - old + trail) * math.exp(-seconds / self._lag)
        self.velocity = (self.position - before) / seconds
        self._time = now

    def _starting_state(self, now: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions and velocities from which a new trajectory sets out."""
        if self.from_desired_state:
            return self.setpoint(now), self.setpoint(now, 1)
        return self.position, self.velocity

    def _follow(self, curve: PPoly, stamp: int, now: int) -> None:
        """Switch to `curve`. It starts at the true time, however far scaling slowed the last."""
        self._curve = curve
        self.trajectory_stamp = stamp
        self._received = now
        # The curve's time was `_seconds` at `_start`. Both move when the speed scaling changes.
        self._start = now
        self._seconds = 0.0

    def _seconds_at(self, time: int | np.ndarray) -> np.ndarray:
        """Convert ROS time to seconds along the curve, which are 0 when it was received."""
        return self._seconds + self.speed_scaling * (np.asarray(time) - self._start) / SECOND


def _constant(position: ArrayLike) -> PPoly:
    return PPoly(np.array(position, float)[None, None], [0, 1])


def _interpolate(times: np.ndarray, positions: np.ndarray, velocities: np.ndarray | None) -> PPoly:
    """Join the points by cubics if they have velocities, and otherwise by straight lines."""
    if len(times) == 1:
        return _constant(positions[0])
    if velocities is None:
        slopes = np.diff(positions, axis=0) / np.diff(times)[:, None]
        return PPoly(np.stack([slopes, positions[:-1]]), times)
    return CubicHermiteSpline(times, positions, velocities)


def _in_order(values: ArrayLike, points: int, order: list[int]) -> np.ndarray:
    """Return points × joints with the columns in the arm's order, or raise `Rejected`."""
    try:
        return np.array(values, float).reshape(points, len(order))[:, order]
    except ValueError as error:
        raise Rejected("every point needs a value for every joint") from error
