"""Which trajectories were sent, and which of them each controller is known to have.

Times are nanoseconds, on the ROS clock unless they are said to be on the curve (`CurveClock`).
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from dreamzero_ros.motion.controller import ControllerState, CurveClock
from dreamzero_ros.motion.timeline import FROZEN_STEPS, STEP_NS, Points, Timeline
from dreamzero_ros.schema.time import nanoseconds

TRANSIT = (FROZEN_STEPS - 1) * STEP_NS
"""The longest that a message may take to reach a controller without making it jump."""
LONGEST_DELAY = nanoseconds(0.1)
"""A message that has not arrived after this long counts as lost."""
USUAL_PAST_STEPS = 5
"""How many steps in the past a trajectory usually begins."""

_UNBROKEN_GAP = nanoseconds(0.07)
"""A longer gap between two states of a controller counts as a dropout."""
_TIME_SLACK = nanoseconds(0.02)
"""How far a controller's time within a trajectory may be off its stamps."""
_HOLD_POINTS = 25
"""The length of a trajectory that keeps a paused controller in place."""


@dataclass(frozen=True)
class SentTrajectory:
    """One message to all controllers. A timeline at rest that was never sent has a stamp of 0."""

    number: int
    timeline: Timeline
    sent_at: int = 0
    stamp: int = 0
    start: int = 0
    """The curve's time at its first point."""
    forks_at: float = np.inf
    """The curve's time from which it differs from the message before."""


class Outbox:
    """The messages from the oldest that a controller may be following to the newest."""

    def __init__(self, timeline: Timeline) -> None:
        self.messages = [SentTrajectory(0, timeline)]

    @property
    def newest(self) -> SentTrajectory:
        return self.messages[-1]

    @property
    def timelines(self) -> list[Timeline]:
        """The messages' timelines, the newest first."""
        return [message.timeline for message in reversed(self.messages)]

    def at_rest(self, time: int) -> bool:
        """Whether every message has come to rest by this time on the curve."""
        return all(timeline.at_rest(time) for timeline in self.timelines)

    def with_stamp(self, stamp: int, slack: int) -> SentTrajectory | None:
        """Find the oldest message whose stamp is within `slack` of `stamp`."""
        sent = (message for message in self.messages if message.stamp)
        return next((message for message in sent if abs(message.stamp - stamp) <= slack), None)

    def add(self, message: SentTrajectory) -> None:
        self.messages.append(message)

    def drop_newest(self) -> None:
        self.messages.pop()

    def drop_before(self, number: int) -> None:
        self.messages = [message for message in self.messages if message.number >= number]

    def start_afresh(self, timeline: Timeline) -> None:
        """Replace all messages with a timeline that is at rest where the controllers are."""
        self.messages = [SentTrajectory(self.newest.number + 1, timeline)]


class Recipient:
    """What is known about one trajectory controller, from the states that it publishes."""

    def __init__(self, name: str, columns: slice, outbox: Outbox, clock: CurveClock) -> None:
        """`columns` says which of the driven joints are this controller's."""
        self.name = name
        self.columns = columns
        self._outbox = outbox
        self._clock = clock
        limits = outbox.newest.timeline.limits
        self._joints = limits.names[columns]
        self._tolerance = limits.tolerance[columns]
        self.state: ControllerState | None = None
        """Its newest state. Only a simulator's controller may report none."""
        self.confirmed = 0
        """The number of the newest message that it is known to have."""
        self._unbroken_since = 0
        """The stamp since which its states have come without a dropout."""
        self._holds: deque[int] = deque(maxlen=16)
        """The stamps of the messages that told it to stay where it paused."""

    @property
    def setpoint(self) -> np.ndarray:
        """The setpoint of each of its joints, in its newest state."""
        assert self.state is not None
        return np.array([self.state.reference[name] for name in self._joints])

    def has_switched(self, state: ControllerState) -> bool:
        """Whether `state` shows another trajectory than the last state did, and not a hold."""
        if self.state is None:
            return False
        return state.trajectory_stamp not in (self.state.trajectory_stamp, *self._holds)

    def update(self, state: ControllerState) -> None:
        if self.state is None or state.stamp - self.state.stamp > _UNBROKEN_GAP:
            self._unbroken_since = state.stamp
        self.state = state

    def confirm(self, number: int) -> None:
        """Note that the controller has the message with this number."""
        self.confirmed = number

    def has_probably_received(self, message: SentTrajectory) -> bool:
        """Whether a message was sent while the controller's states kept coming.

        That is the only evidence from a controller that does not say what it follows.
        """
        assert self.state is not None
        return self._unbroken_since <= message.sent_at <= self.state.stamp - STEP_NS

    def setpoint_problem(self) -> str:
        """Describe a setpoint that is on none of the curves that were sent, or return ""."""
        assert self.state is not None
        columns = self.columns
        setpoint = self.setpoint
        time = self._clock.at(self.state.stamp)
        for timeline in self._outbox.timelines:
            error = abs(timeline.position(time)[columns] - setpoint)
            if (error <= self._tolerance).all():
                return ""
            times = time - _TIME_SLACK, time + _TIME_SLACK
            ends = np.array([timeline.position(end)[columns] for end in times])
            error = np.maximum(ends.min(axis=0) - setpoint, setpoint - ends.max(axis=0))
            if (error <= self._tolerance).all():
                return ""
        worst = (error > self._tolerance).argmax()
        return (
            f"the controller's reference for {self._joints[worst]} is "
            f"{setpoint[worst]:.3f} and ours {ends[:, worst].mean():.3f}; is something else "
            f"commanding {self.name}, or is it rejecting our trajectories?"
        )

    def has_settled(self, now: int) -> bool:
        """Whether its setpoint will stay where its newest state has it, even after a pause ends."""
        state = self.state
        outbox = self._outbox
        if state is None:
            return outbox.at_rest(self._clock.at(now))
        if state.trajectory_stamp in self._holds:
            return True
        if not state.paused:
            return outbox.at_rest(self._clock.at(state.stamp))
        message = outbox.with_stamp(state.trajectory_stamp or 0, 0)
        if message is None:  # It has none of ours, unless one is on its way.
            newest = outbox.newest
            return self.confirmed == newest.number or state.stamp > newest.sent_at + LONGEST_DELAY
        return outbox.at_rest(message.start + (state.trajectory_time or 0))

    def nearest_timeline(self, position: np.ndarray, time: int) -> Timeline:
        """The timeline that has this controller's joints nearest to `position` at a curve time."""

        def distance(timeline: Timeline) -> float:
            return abs(timeline.position(time) - position)[self.columns].max()

        return min(self._outbox.timelines, key=distance)

    def next_hold(self) -> Points | None:
        """If it is paused in mid-motion, make a trajectory that keeps it there when it resumes."""
        state = self.state
        if not (state and state.paused) or self.has_settled(state.stamp):
            return None
        # A message that is still on its way would move the place at which it paused.
        newest = self._outbox.newest
        if self.confirmed < newest.number and state.stamp < newest.sent_at + TRANSIT:
            return None
        stamp = state.stamp - USUAL_PAST_STEPS * STEP_NS
        if self._holds and stamp <= self._holds[-1] + TRANSIT:
            return None  # The last hold may still arrive.
        self._holds.append(stamp)
        positions = np.tile(self.setpoint, (_HOLD_POINTS, 1))
        return Points(stamp, positions, np.zeros_like(positions))

    def forget_holds(self) -> None:
        self._holds.clear()
