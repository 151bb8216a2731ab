"""Keeping the curve's clock in step with controllers that may scale their speed."""

import statistics
from collections import deque
from collections.abc import Sequence

from dreamzero_ros.motion.controller.delivery import (
    LONGEST_DELAY,
    SAME_STAMP,
    ControllerTracker,
    SentTrajectory,
)
from dreamzero_ros.motion.controller.state import ControllerState, CurveClock, scaling_problem
from dreamzero_ros.schema.events import Reason
from dreamzero_ros.schema.time import nanoseconds

USUAL_DELAY = nanoseconds(0.003)
"""The time that a message is assumed to take until that has been measured."""

_MISSED_STATES = nanoseconds(0.06)
"""A controller that has been silent for longer has missed a state, even at 25 Hz."""
_MISMEASURED_FOR = nanoseconds(0.3)
"""Jitter may falsify a measured speed scaling for this long, so only a longer one is a fault."""


class ClockSync:
    """Sets the clock's time and rate from the controllers' states. `now` is ROS time."""

    def __init__(self, clock: CurveClock, controllers: Sequence[ControllerTracker]) -> None:
        self._clock = clock
        self._controllers = controllers
        self._delays = deque([USUAL_DELAY], maxlen=5)
        self._sound_at = 0
        self.bad_scaling: Reason | None = None
        """What is wrong with the speed scalings at this moment."""
        self.in_doubt = False
        """Whether a controller's speed seems to have changed. Nothing is sent until it is known."""
        self.paused = False
        """Whether any controller's speed scaling is 0."""

    @property
    def delay(self) -> int:
        """How long the last messages took to arrive."""
        return statistics.median_low(self._delays)

    def synchronize(
        self, controller: ControllerTracker, message: SentTrajectory, is_new: bool
    ) -> None:
        """Put our clock where the controller says that it is on the curve."""
        state = controller.state
        assert state is not None
        if state.paused and any(not c.state.paused for c in self._controllers if c.state):
            return  # The clock stays with the arm that still moves.
        clock = self._clock
        time = message.start + (state.trajectory_time or 0)
        if is_new and abs(state.factor - clock.rate) < 0.01 and state.factor < 0.9:
            # Its time began at the arrival, and has run at the factor since.
            elapsed = state.factor * (state.stamp - message.stamp)
            arrival = message.stamp + (time - message.start - elapsed) / (1 - state.factor)
            delay = round(arrival) - message.sent_at
            self._delays.append(min(max(delay, -LONGEST_DELAY), LONGEST_DELAY))
        if state.factor == clock.rate == 1:
            # At full speed, small differences are only the jitter of its cycle.
            if abs(time - clock.at(state.stamp)) <= SAME_STAMP:
                return
            unscaled = message.time_on_arrival(state.stamp)
            if abs(time - unscaled) <= SAME_STAMP:
                time = unscaled
            else:  # It may be one late cycle, which the next state would undo.
                controller.state = state._replace(in_doubt=True)
        clock.set_time(time, state.stamp)

    def follow_scaling(self, states: list[ControllerState], now: int) -> Reason | None:
        """Run the clock as the slowest controller that is not paused. Returns any fault."""
        running = [state.factor for state in states if not state.paused]
        self.paused = len(running) < len(states)
        # A controller that has fallen silent most likely goes on as it did.
        rate = min(running, default=0.0 if states else self._clock.rate or 1.0)
        if rate != self._clock.rate:
            self._clock.set_rate(rate, min((state.stamp for state in states), default=now))
        self.bad_scaling = scaling_problem(running, self.paused) if running else None
        self.in_doubt = bool(self.bad_scaling) or any(state.in_doubt for state in states)
        if rate != 1:  # A slider that is in use may have moved while states were lost.
            self.in_doubt |= any(now - c.heard_at > _MISSED_STATES for c in self._controllers)
        if not self.bad_scaling:
            self._sound_at = now
        return self.bad_scaling if now - self._sound_at > _MISMEASURED_FOR else None
