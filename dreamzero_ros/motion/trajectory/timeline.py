"""The one curve that the arm follows, from a moment ago until it is at rest.

Steps obey the position, velocity and acceleration limits. Their moving average also obeys the jerk
limit, and gives the control points of a cubic B-spline. Averages of allowed values are allowed,
so all four limits hold everywhere on that spline. It is a cubic between two points, so a
controller that interpolates positions and velocities reproduces it exactly. Ruckig's jerk changes
between points, where the controller would interpolate another curve.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dreamzero_ros.motion.limits import STEP, Limits
from dreamzero_ros.motion.limits.limit import PLANNED_STEPS
from dreamzero_ros.motion.limits.soft_arm import SoftArm
from dreamzero_ros.schema.time import nanoseconds

STEP_NS = nanoseconds(STEP)
FROZEN_STEPS = 3
"""So many steps ahead never change: the controller may get there before a new message does."""
_KEPT_PAST_STEPS = 60
"""So many steps are kept behind the present, to compare with measurements that come late."""
_PADDING = 2
"""The number of control points beyond each end, which keep the curve still there."""


class Step(NamedTuple):
    """The arm's state at one point of the timeline. Steps are `STEP` seconds apart."""

    position: np.ndarray
    velocity: np.ndarray
    braking: np.ndarray
    """Steps × joints: velocities that end at rest, and that the limits are known to allow."""
    progress: float = 0.0
    """The rows moved through since arming."""
    planned: bool = False
    """Whether a planner made it. It is False for braking and for rest."""
    hindered: int = 0
    """For how many steps a wall has kept the row from advancing."""
    trail: np.ndarray = np.zeros(1)
    """How far a soft arm is behind `position`. It is known for the steps that a planner sees."""

    @classmethod
    def resting(cls, position: np.ndarray, progress: float = 0.0) -> "Step":
        return cls(position, 0 * position, np.empty((0, len(position))), progress)

    def followed_by(self, velocity: np.ndarray, braking: np.ndarray, limits: Limits) -> "Step":
        """A planner's next step, at the same progress."""
        move = velocity * STEP
        trail = limits.soft_arm.trail_after(self.trail, move) if limits.soft_arm else self.trail
        return Step(self.position + move, velocity, braking, self.progress, True, trail=trail)


Planner = Callable[[Step], Step | None]
"""A function that gives the step after this one, or None when it is done."""


@dataclass(frozen=True)
class Points:
    """A trajectory to send, as points × joints. The last point is at rest.

    The first point is at the time `start`, in nanoseconds, and the others follow every `STEP`.
    """

    start: int
    positions: np.ndarray
    velocities: np.ndarray


@dataclass(frozen=True)
class Timeline:
    """An immutable sequence of steps, and the spline that they make.

    Every time here is in nanoseconds on the curve's clock.
    """

    limits: Limits
    start: int
    """The time of the first step."""
    steps: tuple[Step, ...]

    @classmethod
    def resting(
        cls, limits: Limits, position: np.ndarray, now: int, progress: float = 0.0
    ) -> "Timeline":
        return cls(limits, now - _KEPT_PAST_STEPS * STEP_NS, (Step.resting(position, progress),))

    @property
    def delay(self) -> float:
        """Seconds by which the spline trails its steps."""
        return (self.limits.smoothing_steps + 1) / 2 * STEP

    def at_rest(self, now: int) -> bool:
        return self._index(now) > len(self.steps) + self.limits.smoothing_steps

    def step(self, index: int) -> Step:
        """The step at `index`. The first and the last one repeat for ever."""
        return self.steps[min(max(index, 0), len(self.steps) - 1)]

    def last_frozen(self, now: int) -> Step:
        """The last step that can no longer be changed. A new plan begins there."""
        return self.step(self._index(now) + FROZEN_STEPS)

    def last_planned(self, now: int) -> Step | None:
        """The step from which the next renewal goes on, unless braking is frozen already."""
        ahead = self.steps[max(self._index(now) + FROZEN_STEPS, 0) :]
        return next((step for step in reversed(ahead) if step.planned), None)

    def step_time(self, now: int) -> int:
        """The time of the last step that is not after `now`."""
        return self.start + self._index(now) * STEP_NS

    def frozen_until(self, now: int) -> int:
        return self.step_time(now) + FROZEN_STEPS * STEP_NS

    def forks_from(self, earlier: "Timeline", now: int) -> float:
        """The time from which it differs from `earlier`, which it was renewed from at `now`."""
        offset = (self.start - earlier.start) // STEP_NS
        last = max(len(self.steps), len(earlier.steps) - offset)
        for index in range(self._index(now) + FROZEN_STEPS, last):
            ours = self.step(index + 1)
            theirs = earlier.step(index + 1 + offset)
            if ours is not theirs and (ours.position != theirs.position).any():
                return self.start + index * STEP_NS
        return math.inf

    def renewed(self, now: int, planner: Planner | None, replan: bool) -> "Timeline":
        """A copy that is planned further ahead, and then brakes to rest.

        `replan` first drops every step that is not frozen.
        """
        index = self._index(now)
        first = index - _KEPT_PAST_STEPS
        kept = index + FROZEN_STEPS
        while not replan and kept + 1 < len(self.steps) and self.step(kept + 1).planned:
            kept += 1
        steps = self._span(first, kept)
        if planner and self.limits.soft_arm and not steps[-1].planned:
            steps[-1] = steps[-1]._replace(trail=_trail(self.limits.soft_arm, steps))
        while planner and first + len(steps) <= index + PLANNED_STEPS:
            step = planner(steps[-1])
            if step is None:
                break
            steps.append(step)
        while len(steps[-1].braking):
            last = steps[-1]
            velocity = last.braking[0]
            rest = last.braking[1:]
            steps.append(Step(last.position + velocity * STEP, velocity, rest, last.progress))
        while len(steps) > 1 and not steps[-2].velocity.any() and not steps[-2].planned:
            steps.pop()
        return replace(self, start=self.start + first * STEP_NS, steps=tuple(steps))

    def points(self, start: int, now: int) -> Points:
        """Sample the curve from the step at `start`, which is in the past so that nothing jumps."""
        first = self._index(start)
        last = max(len(self.steps) + self.limits.smoothing_steps, self._index(now) + PLANNED_STEPS)
        control = self._control_points.take(np.arange(first, last + 3) + _PADDING, 0, mode="clip")
        before = control[:-2]
        middle = control[1:-1]
        after = control[2:]
        positions = (before + 4 * middle + after) / 6
        velocities = (after - before) / (2 * STEP)
        return Points(start, positions, velocities)

    def position(self, time: int) -> np.ndarray:
        """Where the spline has each joint at `time`."""
        index, rest = divmod(time - self.start, STEP_NS)
        u = rest / STEP_NS
        # The basis functions of a uniform cubic B-spline, times 6.
        weights = [(1 - u) ** 3, 3 * u**3 - 6 * u**2 + 4, -3 * u**3 + 3 * u**2 + 3 * u + 1, u**3]
        control = self._control_points
        index = min(max(index + _PADDING, 0), len(control) - 4)
        return np.array(weights) @ control[index : index + 4] / 6

    def reached(self, time: int) -> Step:
        """The step that the spline is passing."""
        return self.step(self._index(time - nanoseconds(self.delay - STEP / 2)))

    def _index(self, time: int) -> int:
        return (time - self.start) // STEP_NS

    def _span(self, first: int, last: int) -> list[Step]:
        """The steps from `first` to `last`, where the first and the last one repeat for ever."""
        count = last + 1 - first
        steps = [self.steps[0]] * min(-first, count)
        steps += self.steps[max(first, 0) : max(last + 1, 0)]
        return steps + [self.steps[-1]] * (count - len(steps))

    @cached_property
    def _control_points(self) -> np.ndarray:
        """Points × joints. The four from `index + _PADDING` shape the curve after step `index`."""
        width = self.limits.smoothing_steps
        steps = self._span(-width - 1 - _PADDING, len(self.steps) + width + _PADDING)
        positions = np.array([step.position for step in steps])
        count = len(positions) - width + 1
        return np.add.reduce([positions[k : k + count] for k in range(width)]) / width


def _trail(arm: SoftArm, steps: list[Step]) -> np.ndarray:
    """A soft arm's trail at the last step. What it was at the first has all but faded."""
    trail = steps[0].velocity * arm.lag
    for before, step in pairwise(steps):
        trail = (
            step.trail if step.planned else arm.trail_after(trail, step.position - before.position)
        )
    return trail
