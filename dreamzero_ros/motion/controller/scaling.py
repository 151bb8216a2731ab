"""Learning a controller's speed scaling from what it does, because what it reports may be false.

UR's controller reports a constant on Jazzy, and nothing on Humble. Times are in nanoseconds.
"""

import math
import statistics
from collections import deque

import numpy as np

from dreamzero_ros.motion.controller.state import ControllerState
from dreamzero_ros.motion.trajectory.timeline import Timeline
from dreamzero_ros.schema.events import Reason
from dreamzero_ros.schema.time import nanoseconds

_LEAST_SLACK = nanoseconds(0.0005)
"""However steady a controller's cycle is, it may be this far from where it was expected."""
_ASSUMED_JITTER = nanoseconds(0.002)
_SLACK_PER_JITTER = 4
_FEWEST_SPANS = 3
"""So many spans must show another factor. Two late cycles in a row can falsify two."""

_SAME_PLACE = 1e-5
_SUSPICIOUS_LAG = nanoseconds(0.002)
_CERTAIN_LAG = nanoseconds(0.005)
_LONGEST_DOUBT = nanoseconds(0.06)


class ScalingEstimator:
    """Measures the factor by how a controller's time within its trajectory advances.

    Each new trajectory resets that time, so only two states on one trajectory make a span.
    """

    def __init__(self) -> None:
        self._last: ControllerState | None = None
        self._factor = 1.0
        self._in_doubt = False
        self._spans: deque[tuple[int, int]] = deque(maxlen=32)
        """Since the factor last changed: how much time passed, and how much of it was used."""
        self._jitters: deque[float] = deque([_ASSUMED_JITTER] * 2, maxlen=32)
        """How far each span was from the speed of the one before."""

    def read(self, state: ControllerState) -> ControllerState:
        """The state with the measured factor in place of the reported one."""
        last, self._last = self._last, state
        if state.trajectory_time is None:
            return state
        if last and state.speed_scaling != last.speed_scaling:
            # A report that changes is no constant, and comes before its effect can be measured.
            self._factor = state.factor
            self._in_doubt = False
            self._spans.clear()
        elif last is None and state.factor:
            self._factor = state.factor
        elif last and last.trajectory_stamp == state.trajectory_stamp and last.stamp < state.stamp:
            used = state.trajectory_time - (last.trajectory_time or 0)
            self._add(state.stamp - last.stamp, used, state.factor)
        return state._replace(speed_scaling=self._factor, in_doubt=self._in_doubt)

    def _add(self, passed: int, used: int, reported: float) -> None:
        spans = self._spans
        slack = max(_SLACK_PER_JITTER * statistics.median_low(self._jitters), _LEAST_SLACK)
        if spans:
            self._jitters.append(abs(used - passed * spans[-1][1] / spans[-1][0]))
        spans.append((passed, used))
        surprising = abs(used - self._factor * passed) > slack
        if count := self._spans_since_change(slack):
            for _ in range(len(spans) - count + 1):  # The change may lie within the first of them.
                spans.popleft()
            self._factor = self._measured(slack, reported)
            surprising = False
        elif not surprising and self._factor not in (1, reported):
            self._factor = self._measured(slack, reported)
        self._in_doubt = surprising

    def _spans_since_change(self, slack: float) -> int:
        """How many of the newest spans show another factor, or 0. A few late cycles show none."""
        misses = []
        total = 0.0
        for count, (passed, used) in enumerate(reversed(self._spans), 1):
            misses.append(used - self._factor * passed)
            total += misses[-1]
            if count >= _FEWEST_SPANS and total**2 > slack**2 * count:
                most = sorted(miss if total > 0 else -miss for miss in misses)[count // 4]
                if most * math.sqrt(count) > slack:
                    return count
        return 0

    def _measured(self, slack: float, reported: float) -> float:
        """The spans' factor. The report, or full speed, is preferred where they allow it."""
        passed, used = map(sum, zip(*self._spans, strict=True))
        slack *= math.sqrt(len(self._spans))
        for likely in (reported, 1.0):
            if likely and used and abs(used - likely * passed) <= slack:
                return likely
        return used / passed


class SlowdownCheck:
    """Notices that a controller which does not tell its scaled time falls behind its trajectory.

    Its factor shows only while it moves, so a pause's end would go unseen. It cannot be followed.
    """

    def __init__(self) -> None:
        self.found = False
        self.in_doubt = False
        """Whether it has just begun to lag. A new trajectory would wipe out the evidence."""
        self.has_way_left = False
        """Whether the setpoint is on its trajectory, and short of the last point."""
        self.stands = False
        """Whether it was found to lag, and now stands still with way left."""
        self._behind_since: int | None = None
        self._last = np.empty(0)

    def add(self, setpoint: np.ndarray, timeline: Timeline, columns: slice, time: int) -> None:
        """Take the setpoint of a controller that at full speed would be at the curve's `time`."""

        def is_among(positions: list[np.ndarray]) -> bool:
            own = np.array(positions)[:, columns]
            return bool(
                np.maximum(own.min(0) - setpoint, setpoint - own.max(0)).max() < _SAME_PLACE
            )

        def lags(by: int) -> bool:
            return not is_among([timeline.position(time + offset) for offset in (-by, 0, by)])

        is_off = lags(_SUSPICIOUS_LAG)
        # A setpoint that has left the trajectory altogether is another fault.
        is_astray = is_off and not is_among([step.position for step in timeline.steps])
        if is_astray or not is_off:
            self._behind_since = None
        elif self._behind_since is None:
            self._behind_since = time  # Once may be a late cycle.
        else:
            self.found |= lags(_CERTAIN_LAG)
        since = self._behind_since
        self.in_doubt = not self.found and since is not None and time - since < _LONGEST_DOUBT
        way_left = abs(setpoint - timeline.steps[-1].position[columns]).max()
        self.has_way_left = bool(way_left > 1e-12) and not is_astray
        self.stands = self.found and self.has_way_left and np.array_equal(setpoint, self._last)
        self._last = setpoint


def unknown_scaling_problem(name: str) -> Reason:
    """What to say once a `SlowdownCheck` has found a controller to lag."""
    text = (
        f"{name} is slowed or paused, and on Humble does not tell by how much; resume it with the "
        "speed slider at 100 %, and slow the arm with speed_scale"
    )
    return Reason("speed_scaling", text, name)
