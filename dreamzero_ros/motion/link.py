"""Sending the curve to trajectory controllers, over a link that may lose and delay messages.

A new trajectory replaces the old one at once, so it must pass through where the controller is.
Each message is therefore kept until the controller's state shows that it has a later one, and
nothing is sent unless all that it might be following still agree. If they part, the controller
brakes by itself on whichever it has, and the motion is taken up again from where it came to rest.
"""

import statistics
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from dreamzero_ros.motion.controller import ControllerState, CurveClock
from dreamzero_ros.motion.timeline import FROZEN_STEPS, STEP_NS, Points, Timeline
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema.time import SECOND, nanoseconds

TRANSIT = (FROZEN_STEPS - 1) * STEP_NS
"""The longest that a message may take to reach a controller."""

_PAST_STEPS = (5, 6, 7, 8, 9, 4, 3, 2, 1, 0)
"""How far back a trajectory begins. The others are for giving each message a stamp of its own."""
_SAME_STAMP = nanoseconds(0.005)
_UNBROKEN_GAP = nanoseconds(0.07)
_USUAL_DELAY, _LONGEST_DELAY = nanoseconds(0.003), nanoseconds(0.1)
_SAME_CLOCK = nanoseconds(0.25)
_SLACK = nanoseconds(0.02)
"""By which a controller's time within a trajectory may be off its stamps."""
_HOLD_POINTS = 25
_MOST_LOSSES = 3
_PATIENCE = 3 * SECOND
_UNCONFIRMED = (
    "the controller confirms none of our trajectories; check the network, the clocks, and the "
    "controller's log for rejections"
)


@dataclass(frozen=True)
class _Message:
    number: int
    timeline: Timeline
    sent_at: int = 0
    stamp: int = 0
    start: int = 0
    """The curve's time at its first point."""
    forks_at: float = np.inf
    """The curve's time from which it differs from the message before."""


@dataclass
class _Controller:
    columns: slice
    state: ControllerState | None = None
    """None for one that does not report, which only a simulator may be."""
    confirmed: int = 0
    """The number of the newest message that it is known to have."""
    following: int | None = None
    """The stamp of the trajectory that it was last seen on."""
    unbroken_since: int = 0
    holds: deque[int] = field(default_factory=lambda: deque(maxlen=16))
    """The stamps of the messages that told it to stay where it paused."""

    @property
    def holding(self) -> bool:
        return self.following in self.holds


class TrajectoryLink:
    def __init__(
        self,
        profile: Profile,
        timeline: Timeline,
        clock: CurveClock,
        notify: Callable[[str], None],
    ) -> None:
        self._clock = clock
        self._notify = notify
        self._limits = timeline.limits
        self._controllers = {name: _Controller(part) for name, part in columns_of(profile).items()}
        self._messages = [_Message(0, timeline)]
        """From the oldest that a controller may be following to the newest."""
        self._delays = deque([_USUAL_DELAY], maxlen=5)
        self._leads = deque([0], maxlen=16)
        """By how much the controllers' stamps were ahead of our clock."""
        self._losses = 0
        self.adrift = False
        """Whether the controllers must come to rest by themselves before more is sent."""
        self.problem = ""
        """A fault, after which no curve is sent again."""
        self.paused = False

    @property
    def timeline(self) -> Timeline:
        """The newest that was sent."""
        return self._messages[-1].timeline

    @property
    def possible(self) -> list[Timeline]:
        """All that a controller may be following, the newest first."""
        return [message.timeline for message in reversed(self._messages)]

    def hear(self, states: Mapping[str, ControllerState], now: int) -> None:
        """Call it on every tick, with the newest state of each controller that is alive."""
        for name, controller in self._controllers.items():
            state = states.get(name)
            if state and state is not controller.state and abs(state.stamp - now) < _SAME_CLOCK:
                self._leads.append(max(state.stamp - now, 0))
                self._take(name, controller, state)
            elif controller.state is None:
                controller.confirmed = self._messages[-1].number
        oldest = min(controller.confirmed for controller in self._controllers.values())
        self._messages = [message for message in self._messages if message.number >= oldest]
        self._follow_scaling([states[name] for name in self._controllers if name in states], now)

    def curve_time(self, now: int) -> int:
        """Where on the curve the controllers are, whose clock may be a little ahead of ours."""
        return self._clock.at(now + max(self._leads))

    def may_send(self, now: int) -> bool:
        held_back = self.adrift or self.paused or self.problem
        return not held_back and now + TRANSIT <= self.deadline(now)

    def deadline(self, now: int) -> int:
        """The ROS time after which a message that is made `now` could make a reference jump."""
        time = self.curve_time(now)
        forks = [message.forks_at for message in self._messages[1:]]
        return now + int(min([self.timeline.frozen_until(time), *forks])) - time

    def send(self, timeline: Timeline, now: int) -> dict[str, Points]:
        """The message for each controller. `timeline` must be a renewal of the newest."""
        # A controller that scales its speed starts each message at the time of its arrival.
        arrival = now + statistics.median_low(self._delays)
        lag = arrival - self._clock.at(arrival)
        time, last = self.curve_time(now), self._messages[-1]
        for past in _PAST_STEPS:
            start = timeline.step_time(time) - past * STEP_NS
            stamp = start + lag
            # A stamp of 0 would mean now, and simulated time may be too young for the past.
            if stamp > 0 and not self._with_stamp(stamp, 2 * _SAME_STAMP):
                break
        else:
            return {}
        forks_at = timeline.forks_from(last.timeline, time)
        self._messages.append(_Message(last.number + 1, timeline, now, stamp, start, forks_at))
        points = timeline.points(start, time)
        messages = {}
        for name, controller in self._controllers.items():
            part = controller.columns
            messages[name] = Points(stamp, points.positions[:, part], points.velocities[:, part])
        return messages

    def unsent(self) -> None:
        """The newest message was not published after all."""
        self._messages.pop()

    def holds(self) -> dict[str, Points]:
        """For paused controllers, messages that replace what they would run when they resume."""
        messages = {}
        for name, controller in self._controllers.items():
            state = controller.state
            if not (state and state.paused) or self._has_settled(controller, state.stamp):
                continue
            stamp = state.stamp - _PAST_STEPS[0] * STEP_NS
            # A message that is still on its way would move the place at which it paused.
            newest = self._messages[-1]
            in_transit = controller.confirmed < newest.number
            if in_transit and state.stamp < newest.sent_at + TRANSIT:
                continue
            if not controller.holds or stamp > controller.holds[-1] + TRANSIT:
                controller.holds.append(stamp)
                positions = np.tile(self._reference(controller), (_HOLD_POINTS, 1))
                messages[name] = Points(stamp, positions, np.zeros_like(positions))
        return messages

    def recover(self, now: int) -> bool:
        """If the link is adrift and all controllers are at rest, start afresh from there."""
        controllers = self._controllers.values()
        time = self._clock.at(now)
        parted = not self.may_send(now) and all(t.at_rest(time) for t in self.possible)
        if not (self.adrift or parted):
            return False
        if not all(self._has_settled(controller, now) for controller in controllers):
            if all(timeline.at_rest(time - _PATIENCE) for timeline in self.possible):
                self.problem = self.problem or _UNCONFIRMED
            return False
        if not self.adrift and not self.problem:
            self._note_loss()
        position = self.timeline.position(time)
        progress = []
        for controller in controllers:
            if controller.state:
                position[controller.columns] = self._reference(controller)
            progress.append(self._nearest(controller, position, time).reached(time).progress)
            controller.holds.clear()
        self._start_afresh(position, min(progress), time)
        self.adrift = False
        return True

    def stand_still(self, now: int) -> None:
        """For a forward controller that has had no command for long, and so is at rest."""
        time = self._clock.at(now)
        self._start_afresh(self.timeline.position(time), self.timeline.reached(time).progress, time)

    def _take(self, name: str, controller: _Controller, state: ControllerState) -> None:
        first = controller.state is None
        if controller.state is None or state.stamp - controller.state.stamp > _UNBROKEN_GAP:
            controller.unbroken_since = state.stamp
        controller.state = state
        stamp = state.trajectory_stamp
        exact = state.speed_scaling is not None  # Humble's stamps are not its cycle's time.
        if stamp is None:
            # It does not say what it follows. What was sent while its states kept coming counts.
            for sent in self._messages:
                if controller.unbroken_since <= sent.sent_at <= state.stamp - STEP_NS:
                    controller.confirmed = sent.number
                    self._losses = 0
        elif message := self._with_stamp(stamp, 0 if exact else _SAME_STAMP):
            if exact:
                self._synchronize(message, state, message.number > controller.confirmed)
            controller.confirmed = max(controller.confirmed, message.number)
            self._losses = 0
        elif exact and not first and stamp not in (controller.following, *controller.holds):
            self._on_foreign_trajectory(name, controller)
        controller.following = stamp
        if not (self.problem or self.adrift):
            self.problem = self._reference_problem(name, controller)

    def _on_foreign_trajectory(self, name: str, controller: _Controller) -> None:
        assert controller.state is not None
        time = self._clock.at(controller.state.stamp)
        if not all(timeline.at_rest(time) for timeline in self.possible):
            self.problem = self.problem or (
                f"{name} follows a trajectory that is not ours; is something else commanding it, "
                "or did it stop for one of its own tolerances?"
            )
        else:
            # With `cmd_timeout` it holds its measured position, which is a little off ours.
            self.problem = self.problem or self._reference_problem(name, controller)
            self.adrift = True

    def _synchronize(self, message: _Message, state: ControllerState, is_new: bool) -> None:
        """Put our clock where the controller says that it is on the curve."""
        assert state.trajectory_time is not None
        if state.paused and any(not c.state.paused for c in self._controllers.values() if c.state):
            return  # The clock stays with the arm that still moves.
        clock, time = self._clock, message.start + state.trajectory_time
        if is_new and state.factor == clock.rate and state.factor < 0.9:
            # Its time began at the arrival, and has run at the factor since.
            elapsed = state.factor * (state.stamp - message.stamp)
            arrival = message.stamp + (state.trajectory_time - elapsed) / (1 - state.factor)
            delay = round(arrival) - message.sent_at
            self._delays.append(min(max(delay, -_LONGEST_DELAY), _LONGEST_DELAY))
        # At full speed, small differences are only the jitter of its cycle.
        if state.factor != 1 or clock.rate != 1 or abs(time - clock.at(state.stamp)) > _SAME_STAMP:
            clock.ros = state.stamp
            clock.curve = time

    def _follow_scaling(self, states: list[ControllerState], now: int) -> None:
        running = [state.factor for state in states if not state.paused]
        self.paused = len(running) < len(states)
        self.adrift |= self.paused
        rate = min(running, default=0.0 if states else 1.0)
        if rate != self._clock.rate:
            self._clock.set_rate(rate, min((state.stamp for state in states), default=now))
        if running and not self.paused and max(running) - rate > 0.01:
            self.problem = self.problem or (
                f"the arms' speed scalings are {rate:.2f} and {max(running):.2f}, so they would "
                "not move together; give them the same"
            )
        if running and max(running) > 1.01:
            self.problem = self.problem or (
                f"the controller's speed scaling is {max(running):.2f}, which would break the "
                "limits; set it to 1 or less"
            )

    def _reference_problem(self, name: str, controller: _Controller) -> str:
        """A controller that is on none of the curves that it was sent."""
        assert controller.state is not None
        part, reference = controller.columns, self._reference(controller)
        time, tolerance = self._clock.at(controller.state.stamp), self._limits.tolerance[part]
        for timeline in self.possible:
            error = abs(timeline.position(time)[part] - reference)
            if (error <= tolerance).all():
                return ""
            ends = np.array([timeline.position(time + d * _SLACK)[part] for d in (-1, 1)])
            error = np.maximum(ends.min(axis=0) - reference, reference - ends.max(axis=0))
            if (error <= tolerance).all():
                return ""
        worst = (error > tolerance).argmax()
        return (
            f"the controller's reference for {self._limits.names[part][worst]} is "
            f"{reference[worst]:.3f} and ours {ends[:, worst].mean():.3f}; is something else "
            f"commanding {name}, or is it rejecting our trajectories?"
        )

    def _has_settled(self, controller: _Controller, now: int) -> bool:
        """Whether its reference stays where its newest state has it, also after a pause."""
        state = controller.state
        if controller.holding:
            return True
        if state is None or not state.paused:
            time = self._clock.at(state.stamp if state else now)
            return all(timeline.at_rest(time) for timeline in self.possible)
        message = self._with_stamp(state.trajectory_stamp or 0, 0)
        if message is None:  # It has none of ours, unless one is on its way.
            return controller.confirmed == self._messages[-1].number or (
                state.stamp > self._messages[-1].sent_at + _LONGEST_DELAY
            )
        time = message.start + (state.trajectory_time or 0)
        return all(timeline.at_rest(time) for timeline in self.possible)

    def _note_loss(self) -> None:
        self._losses += 1
        if self._losses < _MOST_LOSSES:
            self._notify("trajectories were lost on the way to the controller, so the arm stopped")
        else:
            self.problem = _UNCONFIRMED

    def _start_afresh(self, position: np.ndarray, progress: float, time: int) -> None:
        timeline = Timeline.resting(self._limits, position, time, progress)
        number = self._messages[-1].number + 1
        self._messages = [_Message(number, timeline)]
        for controller in self._controllers.values():
            controller.confirmed = number

    def _nearest(self, controller: _Controller, position: np.ndarray, time: int) -> Timeline:
        part = controller.columns
        return min(self.possible, key=lambda t: abs(t.position(time) - position)[part].max())

    def _with_stamp(self, stamp: int, slack: int) -> _Message | None:
        sent = (message for message in self._messages if message.stamp)
        return next((message for message in sent if abs(message.stamp - stamp) <= slack), None)

    def _reference(self, controller: _Controller) -> np.ndarray:
        assert controller.state is not None
        names = self._limits.names[controller.columns]
        return np.array([controller.state.reference[name] for name in names])


def columns_of(profile: Profile) -> dict[str, slice]:
    """For each controller, which of the driven joints are its own."""
    columns, first = {}, 0
    for arm in profile.driven_arms:
        columns[str(arm.controller_name)] = slice(first, first + len(arm.joints))
        first += len(arm.joints)
    return columns
