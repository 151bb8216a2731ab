"""The way that a chunk means the arm to go, and how fast each part of it can be taken."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from scipy.interpolate import CubicSpline

from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.motion.trajectory.smoothing import lagged, smooth
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.events import Code, Reason

_SAMPLES_A_ROW = 4
_PATH_SHARE = 0.8
"""The share of the acceleration limit that the path may use. The rest is for catching up."""
_SLOWEST = 0.02
"""The lowest rate anywhere, as a share of the full one, so that a path always ends."""
_BRAKING_TIME = 0.3
"""How many seconds ahead on the path to look for an arm that has braked."""


class JointPath:
    """A chunk's smoothed rows, with a speed limit along them. Places are fractional rows."""

    def __init__(
        self,
        limits: Limits,
        rows: np.ndarray,
        *,
        first: float,
        start: np.ndarray,
        period: float,
        lag: float,
        speed_scale: float,
        halts: Sequence[float] = (),
    ) -> None:
        """An arm at `start` takes it up at the row `first`, and rests at each of `halts`.

        `rows` is rows × joints, `period` seconds apart. `lag` is in seconds, and 0 for none.
        """
        self.first_row = first
        self.last_row = len(rows) - 1
        self._tolerance = limits.tolerance
        self.rate = speed_scale / period
        """The rows a second where no limit binds."""
        self.fastest = speed_scale * limits.velocity
        """Each joint's velocity limit, with `speed_scale` applied."""
        self.limited: list[Reason] = []
        """The joint limits that clipped or slowed it."""
        first = min(first, self.last_row - 1 / _SAMPLES_A_ROW)
        count = max(3, round((self.last_row - first) * _SAMPLES_A_ROW) + 1)
        self._rows, spacing = np.linspace(first, self.last_row, count, retstep=True)
        self._spacing = float(spacing)
        self._intended = CubicSpline(np.arange(len(rows)), smooth(rows))(self._rows)
        if lag:
            self._intended = lagged(self._intended, start, self._spacing * period, lag)
        self._clipped = limits.position_limit.nearest_reachable(self._intended, start)
        self._note("position", limits, abs(self._intended - self._clipped) > limits.tolerance / 10)
        self._squared_rates, self.braking_rows = self._fastest_rates(limits, halts)

    def intended(self, row: float) -> np.ndarray:
        """Where the model put the arm."""
        return self._interpolate(self._intended, row)

    def target(self, row: float) -> np.ndarray:
        """Where the model put the arm, clipped to the joints' ranges."""
        return self._interpolate(self._clipped, row)

    def overtaken_row(self, position: np.ndarray, row: float, furthest: float) -> float:
        """The row of an arm that began to brake at `row` and is at `position`, up to `furthest`."""
        ahead = (row < self._rows) & (self._rows <= min(furthest, row + _BRAKING_TIME * self.rate))
        rows = np.append(row, self._rows[ahead])
        places = np.vstack([self.target(row), self._clipped[ahead]])
        errors = (abs(places - position) / self._tolerance).max(axis=1)
        return float(rows[errors.argmin()]) if errors[0] - errors.min() > 0.5 else row

    def rate_at(self, row: float) -> float:
        """The rows a second that the limits allow at `row`."""
        return max(float(self._interpolate(self._squared_rates, row)) ** 0.5, _SLOWEST * self.rate)

    def _note(self, limit: Code, limits: Limits, binds: np.ndarray) -> None:
        """Note a limit for each joint at which it `binds`, which is samples × joints."""
        if joints := list(compress(limits.names, np.atleast_1d(binds.any(axis=0)))):
            text = f"a chunk was limited in {limit}, at {listing(joints)}"
            self.limited.append(Reason(limit, text, *joints))

    def _interpolate(self, samples: np.ndarray, row: float) -> np.ndarray:
        place = min(max((row - self._rows[0]) / self._spacing, 0), len(samples) - 1)
        index = min(int(place), len(samples) - 2)
        return samples[index] + (place - index) * (samples[index + 1] - samples[index])

    def _fastest_rates(self, limits: Limits, halts: Sequence[float]) -> tuple[np.ndarray, float]:
        """The squared rows a second at each sample, and the rows that the last braking takes."""
        spacing = self._spacing
        tiny = 1e-12
        slope = np.gradient(self._clipped, spacing, axis=0)
        bend = abs(np.gradient(slope, spacing, axis=0)) + tiny
        slope = abs(slope) + tiny
        acceleration = _PATH_SHARE * limits.acceleration
        velocity_cap = (self.fastest / slope) ** 2
        acceleration_cap = acceleration / bend
        self._note("velocity", limits, velocity_cap < self.rate**2)
        self._note("acceleration", limits, acceleration_cap < self.rate**2)
        squared = np.minimum(np.minimum(velocity_cap, acceleration_cap).min(axis=1), self.rate**2)
        gain = 2 * spacing * (acceleration / slope).min(axis=1)
        for row in (*halts, self.last_row):
            squared[abs(self._rows - row).argmin()] = 0
        for index in reversed(range(len(squared) - 1)):
            squared[index] = min(squared[index], squared[index + 1] + gain[index])
        return squared, spacing * float((gain[::-1].cumsum() < self.rate**2).sum())
