"""Sending the curve to trajectory controllers, over a link that may lose and delay messages.

A new trajectory replaces the old one at once, so it must pass through where the controller is.
Each message is therefore kept until the controller's state shows that it has a later one, and
nothing is sent unless all that it might be following still agree. If they part, the controller
brakes by itself on whichever it has, and the motion is taken up again from where it came to rest.
A motion starts from rest only once a message has just arrived in time.
"""

from collections import deque
from collections.abc import Callable, Mapping

import numpy as np

from dreamzero_ros.motion.controller.clock_sync import USUAL_DELAY, ClockSync
from dreamzero_ros.motion.controller.delivery import (
    LONGEST_DELAY,
    SAME_STAMP,
    TRANSIT,
    USUAL_PAST_STEPS,
    ControllerTracker,
    SentHistory,
    SentTrajectory,
    stamp_slack,
)
from dreamzero_ros.motion.controller.scaling import unknown_scaling_problem
from dreamzero_ros.motion.controller.state import ControllerState, CurveClock, anonymity_problem
from dreamzero_ros.motion.trajectory.timeline import STEP_NS, Points, Timeline
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema.events import Reason
from dreamzero_ros.schema.time import SECOND, nanoseconds

_PAST_STEPS = (USUAL_PAST_STEPS, 6, 7, 8, 9, 4, 3, 2, 1, 0)
"""How many steps back a trajectory may begin. The first that gives it a unique stamp is taken."""
_SAME_CLOCK = nanoseconds(0.25)
"""A controller's state whose stamp is further than this from our clock is ignored."""
_MOST_LOSSES = 3
"""So many stops for lost messages, with no message confirmed in between, are a fault."""
_SETTLING_TIMEOUT = 3 * SECOND
"""How long after the curve's end a controller may take to show that it is at rest."""
_RENEWAL = 2 * STEP_NS
"""Nanoseconds between two trajectories while the plan stays the same."""
_EARLY_RENEWAL = 3 * STEP_NS // 4
"""The least for an operator's plan, which changes all the time: every second tick."""
_SPARSE_STATES = nanoseconds(0.03)
"""States that are further apart could all fall on a trajectory's arrival, and hide its speed."""
_PROOF_LASTS = nanoseconds(0.3)
"""For how long after it was sent a message that arrived in time vouches for the link."""
_PROBING_TIMEOUT = 2 * SECOND
_NO_PROMPT_ANSWER = Reason(
    "link",
    f"the controller confirms none of our trajectories within {TRANSIT / 1e6:.0f} ms, so a motion "
    "would make its setpoint jump; use a wired network, and synchronize the clocks",
)
_UNCONFIRMED = Reason(
    "link",
    "the controller confirms none of our trajectories; check the network, the clocks, and the "
    "controller's log for rejections",
)


class TrajectoryLink:
    """Decides what may be sent to the controllers, and keeps the curve's clock in step with them.

    `now` is always ROS time in nanoseconds.
    """

    def __init__(
        self,
        profile: Profile,
        timeline: Timeline,
        clock: CurveClock,
        notify: Callable[[str], None],
    ) -> None:
        self._clock = clock
        self._notify = notify
        self._history = SentHistory(timeline)
        self._controllers = [
            ControllerTracker(name, columns, self._history, clock)
            for name, columns in columns_of(profile).items()
        ]
        self._clock_sync = ClockSync(clock, self._controllers)
        self._leads = deque([0], maxlen=16)
        """By how much the controllers' last stamps were ahead of our clock."""
        self._losses = 0
        self._probing_since: int | None = None
        self.renewal = _RENEWAL
        """Nanoseconds on the curve between two trajectories while the plan stays the same."""
        self.out_of_sync = False
        """Whether the controllers must come to rest by themselves before more is sent."""
        self.problem: Reason | None = None
        """A fault, after which no curve is sent again."""

    @property
    def paused(self) -> bool:
        return self._clock_sync.paused

    @property
    def in_doubt(self) -> bool:
        return self._clock_sync.in_doubt

    @property
    def timeline(self) -> Timeline:
        """The newest timeline that was sent."""
        return self._history.newest.timeline

    @property
    def possible(self) -> list[Timeline]:
        """Every timeline that a controller may be following, the newest first."""
        return self._history.timelines

    @property
    def is_in_step(self) -> bool:
        """Whether the curve's clock tells where on the curve each controller is."""
        return not (self.out_of_sync or self._clock_sync.bad_scaling)

    def at_rest(self, now: int) -> bool:
        """Whether the controllers are at rest, whichever timeline they follow."""
        return self._history.at_rest(self._clock.at(now))

    def has_stopped(self, now: int) -> bool:
        """Whether the controllers show that nothing that was sent can move them any more."""
        if all(controller.has_settled(now) for controller in self._controllers):
            return True
        # Of one that has fallen silent we shall learn no more.
        heard = min(c.state.stamp if c.state else now for c in self._controllers)
        return abs(now - heard) > _SETTLING_TIMEOUT

    def fail(self, problem: Reason | None) -> None:
        """Send no more curves. The first problem is kept, and None changes nothing."""
        self.problem = self.problem or problem

    def lose_sync(self) -> None:
        """Send nothing until the controllers have come to rest on what they have."""
        self.out_of_sync = True

    def update(self, states: Mapping[str, ControllerState], now: int) -> None:
        """Take the newest state of each controller that is alive. Call it on every tick."""
        for controller in self._controllers:
            state = states.get(controller.name)
            is_new = state is not controller.given
            if state and is_new and abs(state.stamp - now) < _SAME_CLOCK:
                controller.given = state
                controller.heard_at = now
                self._leads.append(max(state.stamp - now, 0))
                self._take_state(controller, state)
            elif controller.state is None:
                controller.confirm(self._history.newest.number)
        self._history.drop_before(min(controller.confirmed for controller in self._controllers))
        alive = [c.state for c in self._controllers if c.state and c.name in states]
        self.fail(self._clock_sync.follow_scaling(alive, now))
        self.out_of_sync |= self.paused

    def curve_time(self, now: int) -> int:
        """Where on the curve the controllers are, whose clock may be a little ahead of ours."""
        return self._clock.at(now + max(self._leads))

    def may_send(self, now: int) -> bool:
        held_back = self.out_of_sync or self.paused or self.problem
        return not held_back and now + TRANSIT <= self.deadline(now)

    def may_renew_early(self, now: int) -> bool:
        """Only two states on one trajectory show a controller's speed, so those are waited for."""
        newest = self._history.newest
        return now - newest.sent_at >= _EARLY_RENEWAL and all(
            c.state is None or (c.confirmed == newest.number and c.states_of_confirmed >= 2)
            for c in self._controllers
        )

    def deadline(self, now: int) -> int:
        """The ROS time after which a message that is made `now` could make a setpoint jump."""
        time = self.curve_time(now)
        forks = [message.forks_at for message in self._history.messages[1:]]
        return now + int(min([self.timeline.frozen_until(time), *forks])) - time

    def is_proven(self, now: int) -> bool:
        """Whether each controller has just had a message in time, so that a motion may start."""
        if any(c.state and now - c.prompt_at > _PROOF_LASTS for c in self._controllers):
            return False
        self._probing_since = None
        return True

    def probe(self, now: int) -> dict[str, Points]:
        """Make messages that try the link. They hold still, so they do no harm however late."""
        since_last = now - self._history.newest.sent_at
        if self._probing_since is None or since_last > _PROOF_LASTS:
            self._probing_since = now
        elif now - self._probing_since > _PROBING_TIMEOUT:
            self.fail(_NO_PROMPT_ANSWER)
            return {}
        return self.repeat(now)

    def repeat(self, now: int) -> dict[str, Points]:
        """Make messages of the newest timeline again, unless the last ones have only just left."""
        is_due = now - self._history.newest.sent_at >= self.renewal
        return self.send(self.timeline, now) if is_due else {}

    def send(self, timeline: Timeline, now: int) -> dict[str, Points]:
        """Make the message for each controller. `timeline` must be a renewal of the newest.

        The result is empty if no unique stamp is to be had in this tick.
        """
        # A controller that scales its speed starts each message at the time of its arrival.
        arrival = now + self._clock_sync.delay
        lag = arrival - self._clock.at(arrival)
        time = self.curve_time(now)
        for past in _PAST_STEPS:
            start = timeline.step_time(time) - past * STEP_NS
            stamp = start + lag
            # A stamp of 0 would mean now, and simulated time may be too young for the past.
            if stamp > 0 and not self._history.with_stamp(stamp, 2 * SAME_STAMP):
                break
        else:
            return {}
        last = self._history.newest
        forks_at = timeline.forks_from(last.timeline, time)
        points = timeline.points(start, time)
        expires = stamp + (len(points.positions) - 1) * STEP_NS
        number = last.number + 1
        self._history.add(SentTrajectory(number, timeline, now, stamp, start, forks_at, expires))
        messages = {}
        for controller in self._controllers:
            positions = points.positions[:, controller.columns]
            velocities = points.velocities[:, controller.columns]
            messages[controller.name] = Points(stamp, positions, velocities)
        return messages

    def unsent(self) -> None:
        """Forget the newest message, because it was not published after all."""
        self._history.drop_newest()

    def left_late(self, now: int) -> None:
        """Note that the newest message was published only `now`. A jump from that is a fault."""
        for controller in self._controllers:
            self._fail_aloud(controller.jump_problem(self._history.newest, now + USUAL_DELAY))

    def holds(self) -> dict[str, Points]:
        """Make messages for paused controllers, which replace what they would run on resuming."""
        return {c.name: hold for c in self._controllers if (hold := c.next_hold())}

    def recover(self, now: int) -> bool:
        """After lost messages, a pause or a clock step, start afresh where the controllers rest.

        Returns whether it did so in this call.
        """
        time = self._clock.at(now)
        ran_out = self._history.at_rest(time) and not self.may_send(now)
        if not (self.out_of_sync or ran_out):
            return False
        if not all(controller.has_settled(now) for controller in self._controllers):
            if self._history.at_rest(time - _SETTLING_TIMEOUT):
                self.fail(_UNCONFIRMED)
            return False
        if not self.out_of_sync and not self.problem:
            self._note_loss()
        position = self.timeline.position(time)
        progress = []
        for controller in self._controllers:
            if controller.state:
                position[controller.columns] = controller.setpoint
            progress.append(controller.nearest_timeline(position, time).reached(time).progress)
            controller.forget_holds()
            controller.prompt_at = 0
        self._start_afresh(position, min(progress), time)
        self.out_of_sync = False
        return True

    def stand_still(self, time: int) -> None:
        """Rest where the curve is at its `time`, because a forward controller got no more."""
        self._start_afresh(self.timeline.position(time), self.timeline.reached(time).progress, time)

    def _take_state(self, controller: ControllerTracker, state: ControllerState) -> None:
        """Work out which message a controller follows, and check its setpoint against ours."""
        switched = controller.has_switched(state)
        before = (controller.state or state).stamp
        controller.state = state
        self.renewal = _RENEWAL + STEP_NS * (state.stamp - before > _SPARSE_STATES)
        if state.trajectory_stamp is None:
            self.fail(anonymity_problem(controller.name))
        elif message := self._history.with_stamp(state.trajectory_stamp, stamp_slack(state)):
            is_new = message.number > controller.confirmed
            if is_new:
                self._note_arrival(controller, message, before, state.stamp)
            controller.states_of_confirmed += 1
            if state.trajectory_time is not None:
                self._clock_sync.synchronize(controller, message, is_new)
            else:
                controller.check_speed(message)
                if controller.slowdown.found:
                    self._fail_aloud(unknown_scaling_problem(controller.name))
        elif state.trajectory_time is not None and switched:
            self._on_foreign_trajectory(controller, state)
        if not (self.problem or self.out_of_sync):
            self.problem = controller.setpoint_problem()

    def _note_arrival(
        self, controller: ControllerTracker, message: SentTrajectory, after: int, before: int
    ) -> None:
        """Confirm a message that arrived between two of the controller's stamps."""
        self._fail_aloud(controller.jump_problem(message, after))
        controller.confirm(message.number)
        sent_at = message.sent_at + max(self._leads)
        if after - sent_at < TRANSIT and before - sent_at < LONGEST_DELAY:
            controller.prompt_at = message.sent_at
        if not message.timeline.at_rest(message.start):  # A probe brings the arm no further.
            self._losses = 0

    def _fail_aloud(self, problem: Reason | None) -> None:
        """Fail, and tell the user, who may have stopped the robot and so would see no fault."""
        if problem and not self.problem:
            self.problem = problem
            self._notify(problem.text)

    def _on_foreign_trajectory(self, controller: ControllerTracker, state: ControllerState) -> None:
        if self.at_rest(state.stamp):
            # With `cmd_timeout` it holds its measured position, which is a little off ours.
            self.fail(controller.setpoint_problem())
            self.out_of_sync = True
        else:
            text = (
                f"{controller.name} follows a trajectory that is not ours; is something else "
                "commanding it, or did it stop for one of its own tolerances?"
            )
            self.fail(Reason("foreign_command", text, controller.name))

    def _note_loss(self) -> None:
        self._losses += 1
        if self._losses < _MOST_LOSSES:
            self._notify("trajectories were lost on the way to the controller, so the arm stopped")
        else:
            self.problem = _UNCONFIRMED

    def _start_afresh(self, position: np.ndarray, progress: float, time: int) -> None:
        self._history.start_afresh(Timeline.resting(self.timeline.limits, position, time, progress))
        for controller in self._controllers:
            controller.confirm(self._history.newest.number)


def columns_of(profile: Profile) -> dict[str, slice]:
    """For each controller's name, which of the driven joints are its own."""
    columns = {}
    first = 0
    for arm in profile.driven_arms:
        columns[str(arm.controller_name)] = slice(first, first + len(arm.joints))
        first += len(arm.joints)
    return columns
