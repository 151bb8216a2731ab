"""Which trajectories were sent, and which of them each controller is known to have.

Times are nanoseconds, on the ROS clock unless they are said to be on the curve (`CurveClock`).
"""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from dreamzero_ros.motion.controller.scaling import SlowdownCheck
from dreamzero_ros.motion.controller.state import ControllerState, CurveClock
from dreamzero_ros.motion.trajectory.timeline import FROZEN_STEPS, STEP_NS, Points, Timeline
from dreamzero_ros.schema.events import Reason
from dreamzero_ros.schema.time import nanoseconds

TRANSIT = (FROZEN_STEPS - 1) * STEP_NS
"""The longest that a message may take to reach a controller without making it jump."""
LONGEST_DELAY = nanoseconds(0.1)
"""A message that has not arrived after this long counts as lost."""
SAME_STAMP = nanoseconds(0.005)
"""Times that are this close count as the same, because a controller's cycle jitters."""
USUAL_PAST_STEPS = 5
"""How many steps in the past a trajectory usually begins."""

_JUMP = 0.05
"""A step of the setpoint by this share of a joint's tolerance is a fault: 0.001 rad by default."""
_ARRIVAL_JITTER = nanoseconds(0.01)
"""A controller that scales its speed slips along the curve by this much without a fault."""
_TIME_SLACK = nanoseconds(0.02)
"""How far a controller's time within a trajectory may be off its stamps."""
_HOLD_POINTS = 50
"""The length of a trajectory that keeps a paused controller in place. It may come that late."""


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
    expires: int = 0
    """The time of its last point, after which a controller rejects it."""

    def time_on_arrival(self, arrival: int) -> int:
        """The curve's time at which a controller takes it up, whatever its speed scaling."""
        return self.start + arrival - self.stamp


class SentHistory:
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


def stamp_slack(state: ControllerState) -> int:
    """How far a state's `trajectory_stamp` may be off. Humble's stamps are not its cycle's time."""
    return SAME_STAMP if state.trajectory_time is None else 0


class ControllerTracker:
    """What is known about one trajectory controller, from the states that it publishes."""

    def __init__(self, name: str, columns: slice, history: SentHistory, clock: CurveClock) -> None:
        """`columns` says which of the driven joints are this controller's."""
        self.name = name
        self.columns = columns
        self._history = history
        self._clock = clock
        limits = history.newest.timeline.limits
        self._joints = limits.names[columns]
        self._tolerance = limits.tolerance[columns]
        self.state: ControllerState | None = None
        """Its newest state. Only a simulator's controller may report none."""
        self.given: ControllerState | None = None
        """That state as it came, before the link's findings were put into it."""
        self.heard_at = 0
        self.confirmed = 0
        """The number of the newest message that it is known to have."""
        self.states_of_confirmed = 0
        """How many of its states have shown that message."""
        self.prompt_at = 0
        """When the newest message was sent that it is known to have got in time."""
        self.slowdown = SlowdownCheck()
        self._holds: deque[int] = deque(maxlen=32)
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

    def confirm(self, number: int) -> None:
        """Note that the controller has the message with this number."""
        self.confirmed = number
        self.states_of_confirmed = 0

    def check_speed(self, message: SentTrajectory) -> None:
        """Compare its setpoint with the `message` that it follows, which is all Humble offers."""
        assert self.state is not None
        time = message.start + self.state.stamp - (self.state.trajectory_stamp or 0)
        self.slowdown.add(self.setpoint, message.timeline, self.columns, time)
        scaling = 0.0 if self.slowdown.stands else None
        self.state = self.state._replace(speed_scaling=scaling, in_doubt=self.slowdown.in_doubt)

    def jump_problem(self, message: SentTrajectory, arrival: int) -> Reason | None:
        """Describe the jump if a `message` that it does not have yet arrives then."""
        time = self._clock.at(arrival)
        new_time = max(time, message.time_on_arrival(arrival) - _ARRIVAL_JITTER)
        earlier = [sent for sent in self._history.messages if sent.number >= self.confirmed]
        if new_time == time and all(time <= sent.forks_at for sent in earlier[1:]):
            return None
        jump = abs(message.timeline.position(new_time) - earlier[0].timeline.position(time))
        shares = jump[self.columns] / self._tolerance
        if shares.max() <= _JUMP:
            return None
        worst = shares.argmax()
        joint = self._joints[worst]
        step = f"which steps {joint} by {jump[self.columns][worst]:.3f}"
        delay = arrival - message.sent_at
        if delay < _ARRIVAL_JITTER and new_time > time:
            text = (
                f"{self.name} slowed or paused just before a trajectory reached it, {step}; arm "
                "again, and next time stop the arm first"
            )
            return Reason("speed_scaling", text, self.name, joint)
        text = (
            f"a trajectory for {self.name} was {delay / 1e6:.0f} ms on its way, {step}; use a "
            "wired network, synchronize the clocks, and keep a core free for the motion node"
        )
        return Reason("link", text, self.name, joint)

    def setpoint_problem(self) -> Reason | None:
        """Describe a setpoint that is on none of the curves that were sent."""
        assert self.state is not None
        columns = self.columns
        setpoint = self.setpoint
        time = self._clock.at(self.state.stamp)
        for timeline in self._history.timelines:
            error = abs(timeline.position(time)[columns] - setpoint)
            if (error <= self._tolerance).all():
                return None
            times = time - _TIME_SLACK, time + _TIME_SLACK
            ends = np.array([timeline.position(end)[columns] for end in times])
            error = np.maximum(ends.min(axis=0) - setpoint, setpoint - ends.max(axis=0))
            if (error <= self._tolerance).all():
                return None
        worst = (error > self._tolerance).argmax()
        text = (
            f"the controller's reference for {self._joints[worst]} is "
            f"{setpoint[worst]:.3f} and ours {ends[:, worst].mean():.3f}; is something else "
            f"commanding {self.name}, or is it rejecting our trajectories?"
        )
        return Reason("foreign_command", text, self.name, self._joints[worst])

    def has_settled(self, now: int) -> bool:
        """Whether its setpoint will stay where its newest state has it.

        That must hold even if a pause ends, or a message comes late.
        """
        state = self.state
        history = self._history
        if state is None:
            return history.at_rest(self._clock.at(now))
        if self._has_hold():
            return True
        if self._holds and state.stamp <= self._holds[-1] + _HOLD_POINTS * STEP_NS:
            return False
        return self._has_run_out() and not self._expects_more()

    def nearest_timeline(self, position: np.ndarray, time: int) -> Timeline:
        """The timeline that has this controller's joints nearest to `position` at a curve time."""

        def distance(timeline: Timeline) -> float:
            return abs(timeline.position(time) - position)[self.columns].max()

        return min(self._history.timelines, key=distance)

    def next_hold(self) -> Points | None:
        """If it is paused in mid-motion, make a trajectory that keeps it there when it resumes."""
        state = self.state
        if not (state and state.paused) or self._has_hold():
            return None
        if self._has_run_out() and not self._expects_more():
            return None
        # A message that is still on its way would move the place at which it paused.
        if any(
            s.number > self.confirmed and s.expires >= state.stamp for s in self._history.messages
        ):
            return None
        stamp = state.stamp - USUAL_PAST_STEPS * STEP_NS
        if self._holds and stamp <= self._holds[-1] + TRANSIT:
            return None  # The last hold may still arrive.
        if self._history.with_stamp(stamp, 2 * SAME_STAMP):
            return None  # Its state would not tell the two apart.
        self._holds.append(stamp)
        positions = np.tile(self.setpoint, (_HOLD_POINTS, 1))
        return Points(stamp, positions, np.zeros_like(positions))

    def forget_holds(self) -> None:
        self._holds.clear()

    def _has_hold(self) -> bool:
        assert self.state is not None
        stamp = self.state.trajectory_stamp or 0
        return any(abs(stamp - hold) <= SAME_STAMP for hold in self._holds)

    def _has_run_out(self) -> bool:
        """Whether the trajectory that it follows has no motion left."""
        state = self.state
        assert state is not None
        message = self._history.with_stamp(state.trajectory_stamp or 0, stamp_slack(state))
        if message is None:  # It has none of ours, or none since it last came to rest.
            return state.paused or self._history.at_rest(self._clock.at(state.stamp))
        if state.trajectory_time is not None:
            return message.timeline.at_rest(message.start + state.trajectory_time)
        time = self._clock.at(state.stamp)
        return message.timeline.at_rest(time) and not self.slowdown.has_way_left

    def _expects_more(self) -> bool:
        """Whether a message that would move it may still arrive, and be accepted."""
        assert self.state is not None
        unconfirmed = [sent for sent in self._history.messages if sent.number > self.confirmed]
        if all(sent.forks_at == math.inf for sent in unconfirmed):
            return False
        return any(sent.expires >= self.state.stamp for sent in unconfirmed)
