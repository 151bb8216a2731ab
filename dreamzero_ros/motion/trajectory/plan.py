"""Following a chunk's path as fast as the limits allow, and never faster than was meant."""

from collections.abc import Sequence

import numpy as np

from dreamzero_ros.motion.gripper import GripperLogic
from dreamzero_ros.motion.grips import JUST_BEFORE, Grip, find_grips, misplacement
from dreamzero_ros.motion.limits import STEP, Constraint, Limits
from dreamzero_ros.motion.limits.joints import stoppable_speed
from dreamzero_ros.motion.trajectory.path import JointPath
from dreamzero_ros.motion.trajectory.timeline import Step
from dreamzero_ros.motion.trajectory.velocity_filter import VelocityFilter
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema.events import Reason

_CATCH_UP_TIME = 0.05
"""The time constant, in seconds, with which a distance from the path is closed."""
_MOST_HINDERED_STEPS = round(0.5 / STEP)
"""A constraint that keeps the row from advancing for so many steps has the arm stuck."""
_PREPARED_STEPS = 3
"""How many steps `prepare` works out in advance."""
_ROUNDING = 1e-7
"""Rows that are this close count as the same."""


class LimitLog:
    """What a planner has run into."""

    def __init__(self, limited: Sequence[Reason] = ()) -> None:
        self.limited = list(limited)
        """How limits have clipped, slowed, deflected or ended the motion so far."""
        self.avoided: dict[str, Constraint] = {}
        """The constraints that it would have met, by name."""

    def note(self, constraint: Constraint | None) -> None:
        if constraint is None:
            return
        if constraint.name not in self.avoided:
            text = f"kept apart: {constraint.name}"
            self.limited.append(Reason(constraint.limit, text, *constraint.pair))
        self.avoided[constraint.name] = constraint


class Plan:
    """A planner for one chunk. Arm and grippers share its row, so grasps keep their place.

    The row passes a grip only with the hand in place. If the hand cannot get there the plan ends,
    because the rest of the chunk assumes that grip.
    """

    def __init__(
        self, limits: Limits, path: JointPath, grips: Sequence[Grip], origin: float
    ) -> None:
        """`origin` is the progress at row 0."""
        self._limits = limits
        self.path = path
        self.origin = origin
        self.grips = list(grips)
        """The grips that are still to come. The arm does not go past one that halts it."""
        self.log = LimitLog(path.limited)
        self._given_up = False
        self._ended_at_constraint = False
        self._prepared: list[Step] = []
        """A step that was given out, and those that follow it."""
        self._filter: VelocityFilter | None = None
        """The first half of the work on the next step to prepare."""

    def __call__(self, step: Step) -> Step | None:
        """The step after `step`, or None if the plan has ended or waits for a gripper."""
        if len(self._prepared) > 1 and self._prepared[0] is step:
            del self._prepared[0]
            return self._prepared[0]
        return self._step_after(step)

    def prepare(self, last: Step) -> None:
        """Work out half a step more beyond `last`. A step lasts two ticks, so that evens them."""
        if not self._prepared or self._prepared[0] is not last:
            self._prepared = [last]
        if len(self._prepared) > _PREPARED_STEPS:
            return
        newest = self._prepared[-1]
        if self._filter is None or self._filter.start is not newest:
            self._filter = VelocityFilter(self._limits, newest)
        elif step := self._step_after(newest):
            self._prepared.append(step)

    def _step_after(self, step: Step) -> Step | None:
        limits = self._limits
        path = self.path
        row = step.progress - self.origin
        halted = any(grip.halts and grip.row <= row + _ROUNDING for grip in self.grips)
        if self._given_up or self._ended_at_constraint or halted:
            return None
        if not step.planned and row > path.first_row + _ROUNDING:
            # It was interrupted. Braking took it further along, and it must not come back.
            furthest = self.grips[0].row - JUST_BEFORE if self.grips else path.last_row
            row = path.overtaken_row(step.position, row, furthest)
        velocity_filter, self._filter = self._filter, None
        if velocity_filter is None or velocity_filter.start is not step:
            velocity_filter = VelocityFilter(limits, step)
        target = self._target(row, step)
        goal = velocity_filter.deflect(target)
        # Sliding ends as near to the goal as constraints allow, which may be beyond tolerance.
        stuck = step.hindered >= _MOST_HINDERED_STEPS
        arrived = stuck or self._arrived(step, goal)
        # The row waits for an arm that is behind, so that nothing is skipped.
        behind = (abs(goal - step.position) / limits.tolerance).max()
        full_advance = path.rate_at(row) * STEP
        following = row + full_advance * min(max(2 - behind / 3, 0), 1)
        following = min(following, self._furthest_row(step, row, following, arrived))
        wanted = (velocity_filter.deflect(self._target(following, step)) - goal) / STEP
        wanted += towards(goal - step.position, limits)
        overspeed = max(1, (abs(wanted) / path.fastest).max())
        velocity, braking = velocity_filter.step(wanted / overspeed)

        constraint = velocity_filter.met
        self.log.note(constraint)
        at_last_row = row >= path.last_row - _ROUNDING
        # Braking forgets for how long it was hindered, so it would otherwise try again for ever.
        self._ended_at_constraint = stuck and at_last_row
        if self._given_up or (arrived and at_last_row):
            return None
        waiting = following - row < full_advance / 5
        blocked = stuck and following <= row
        if constraint and (blocked or (abs(goal - target) > limits.max_jump).any()):
            text = f"a chunk was given up, because {constraint.name} would meet"
            self._give_up(Reason("given_up", text, *constraint.pair))
            return None
        hindered = step.hindered + 1 if constraint else step.hindered
        return step.followed_by(velocity, braking, limits)._replace(
            progress=max(step.progress, self.origin + following),
            hindered=hindered if waiting else 0,
        )

    def take_grips(self, row: float) -> list[Grip]:
        """Remove and return the grips that are due for an arm that has reached `row`."""
        due = [grip for grip in self.grips if grip.row <= row + _ROUNDING]
        del self.grips[: len(due)]
        return due

    def _give_up(self, reason: Reason) -> None:
        self._given_up = True
        self.log.limited.append(reason)

    def _target(self, row: float, step: Step) -> np.ndarray:
        """The path's place at `row`. A joint that has left its margin may not go back into it."""
        return self._limits.position_limit.nearest_reachable(self.path.target(row), step.position)

    def _furthest_row(self, step: Step, row: float, following: float, arrived: bool) -> float:
        """How far the row may go in this step, given the next grip."""
        ahead = [grip for grip in self.grips if grip.row > row + _ROUNDING]
        if not ahead:
            return self.path.last_row
        grip = ahead[0]
        before = ahead[0].row - JUST_BEFORE
        resting_there = arrived and row >= before - _ROUNDING
        if following < before or (grip.halts and not resting_there):
            return before
        misplaced = misplacement(grip, self._limits, step.position, self.path.intended(row))
        if misplaced and resting_there:
            text = f"a grip was withheld, and its chunk ended: {misplaced}"
            self._give_up(misplaced.saying(text))
        if misplaced:
            return before
        if grip.halts:
            return grip.row
        return ahead[1].row - JUST_BEFORE if len(ahead) > 1 else self.path.last_row

    def _arrived(self, step: Step, goal: np.ndarray) -> bool:
        slow = abs(step.velocity) <= self._limits.acceleration * STEP
        return bool((slow & (abs(goal - step.position) < self._limits.tolerance / 10)).all())


def towards(error: np.ndarray, limits: Limits) -> np.ndarray:
    """A velocity that closes `error` without overshoot."""
    speed = stoppable_speed(abs(error), limits.acceleration / 2)
    return np.sign(error) * np.minimum(abs(error) / _CATCH_UP_TIME, speed)


def plan_chunk(
    profile: Profile,
    limits: Limits,
    grippers: Sequence[GripperLogic],
    rows: np.ndarray,
    targets: np.ndarray,
    start: Step,
    first: float = 0,
    speed_scale: float = 1,
    steady: int = 0,
) -> Plan:
    """Plan a chunk that is taken up at its row `first`, by an arm at `start`.

    `rows` is rows × driven joints, and `targets` is rows × driven grippers.
    """
    period = 1 / profile.control_rate
    grips = find_grips(grippers, targets, first, speed_scale / period, steady)
    path = JointPath(
        limits,
        rows,
        first=first,
        start=start.position,
        period=period,
        lag=profile.added_lag,
        speed_scale=speed_scale,
        halts=[grip.row for grip in grips if grip.halts],
    )
    return Plan(limits, path, grips, origin=start.progress - first)
