"""Guarding the positions that are streamed to forward controllers, which report nothing.

Such a controller steps to whatever it gets, so the first command after a dropout would make the
arm leap. Only the joint states can show a dropout. The stream therefore never runs further ahead
of them than the tracking limit, and goes on only from a command that the arm has reached.
"""

import statistics
from collections import deque

import numpy as np

from dreamzero_ros.motion.ticks import Now
from dreamzero_ros.motion.watchdog import Watchdog
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema.events import Reason
from dreamzero_ros.schema.time import SECOND, nanoseconds

_TICK = nanoseconds(0.01)
_MISSED_READINGS = 2.5
"""An arm is silent after so many of its joint states' usual periods."""
_REACHED = 0.25
"""An arm has reached a command once it is within this share of the tracking limit."""
_OVERRUN = 1.5
"""An arm that trails by this multiple of the limit was seen too late to prevent a step."""
_PATIENCE = SECOND
"""How long the last command may take to arrive, and to be reached."""


class StreamGuard:
    """Keeps the streamed setpoint near the arms. Arrays are of the driven joints."""

    def __init__(self, profile: Profile, position: np.ndarray) -> None:
        self._names = list(profile.driven_joints)
        self._limits = np.array(profile.tracking_limits)
        self._sent = deque([(Now(0, 0), position)], maxlen=256)
        self._heard = 0
        """The steady time by which every arm had last reported."""
        self._periods = deque([_TICK], maxlen=9)
        self._held_at = 0
        self.holding = False
        """Whether nothing may be sent, because the arms are not known to have the last command."""
        self._problem: Reason | None = None

    def add(self, position: np.ndarray, now: Now) -> None:
        """Note a command that is being sent."""
        self._sent.append((now, position))

    def has_drained(self, now: Now) -> bool:
        """Whether the last command can no longer be on its way."""
        return now.steady - self._sent[-1][0].steady > _PATIENCE

    def listen(self, watchdog: Watchdog) -> None:
        """Learn how often the arms report. Call it on every tick."""
        heard = min(watchdog.arms_heard.values())
        if self._heard and heard != self._heard:
            self._periods.append(heard - self._heard)
        self._heard = heard

    def check(self, setpoint: np.ndarray, watchdog: Watchdog, now: Now) -> Reason | None:
        """Decide whether `setpoint` may be sent next. Returns a fault that lasts."""
        heard = self._heard
        silent = now.steady - heard > _MISSED_READINGS * statistics.median_low(self._periods)
        if self._problem:
            return self._problem
        if silent:
            self._held_at = now.steady
            known = next((p for at, p in reversed(self._sent) if at.steady < heard), setpoint)
            self.holding |= bool((abs(setpoint - known) > self._limits).any())
        elif not watchdog.readings.problem(now):
            self._compare(setpoint, watchdog, now)
        return self._problem

    def _compare(self, setpoint: np.ndarray, watchdog: Watchdog, now: Now) -> None:
        stamp = min(watchdog.readings.stamps())
        commands = [(now, setpoint), *reversed(self._sent)]
        due = next((p for at, p in commands if at.ros < stamp + _TICK), commands[-1][1])
        shares = abs(watchdog.readings.measured_near(due) - due) / self._limits
        worst = shares.argmax()
        if not self.holding:
            self._held_at = now.steady
            self.holding = bool(shares[worst] > 1)
        elif shares[worst] <= _REACHED and stamp > self._sent[-1][0].ros:
            self.holding = False
        if shares[worst] > _OVERRUN or now.steady - self._held_at > _PATIENCE:
            text = (
                f"tracking error: {self._names[worst]} is "
                f"{shares[worst] * self._limits[worst]:.3f} from its command, so no more are sent; "
                "is the arm blocked or its controller soft, or are commands lost on the way?"
            )
            self._problem = Reason("tracking_error", text, self._names[worst])
