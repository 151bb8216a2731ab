"""One step towards a goal, sliding along whatever is in the way."""

from functools import cached_property

import numpy as np
from scipy.optimize import nnls

from dreamzero_ros.motion.limits import STEP, Constraint, Limits
from dreamzero_ros.motion.trajectory.timeline import Step

_SLIDING_GAP = 0.003
"""The metres that a sliding arm keeps from a constraint. Real ones curve, and braking must fit."""

_TURN_OF_HAND = 0.15
"""Turning the hand by a radian costs as much as deflecting the tip by this many metres."""
_TURN_OF_JOINT = 0.03
"""Turning a joint by a radian costs as much as deflecting the tip by this many metres."""
_TIP_WEIGHTS = np.repeat([1, _TURN_OF_HAND], 3)[:, None]


class VelocityFilter:
    """Fits a goal and a velocity to what the limits allow after `step`."""

    def __init__(self, limits: Limits, step: Step) -> None:
        self._limits = limits
        self.start = step
        self._bounds, self._constraints = limits.constraints(step.position, step.velocity)
        self._gradients = np.array([constraint.gradient for constraint in self._constraints])
        distances = np.array([constraint.distance for constraint in self._constraints])
        # An arm that began beyond a limit is not pushed out. It only may not go further in.
        self._free = np.where(distances < 0, 0, distances - _SLIDING_GAP)
        self.met: Constraint | None = None
        """A constraint that deflected the goal, or slowed the step."""

    def deflect(self, goal: np.ndarray) -> np.ndarray:
        """The place within all constraints where the hands are most nearly as at `goal`."""
        if not self._constraints:
            return goal
        position = self.start.position
        missing = -self._free - self._gradients @ (goal - position)
        if missing.max() <= 0:
            return goal
        self.met = self._constraints[missing.argmax()]
        change = _shortest(self._gradients @ self._cheap_directions, missing)
        if change is None:
            return position
        return goal + self._cheap_directions @ change

    def step(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The allowed velocity that is nearest to `wanted`, and the braking that can follow it."""
        step = self.start
        velocity = self._allowed(wanted)
        if velocity is not None:
            braking = self._limits.braking_after(step.position, velocity, step.trail)
            if braking is not None:
                return velocity, braking
        if self._constraints and self.met is None:
            self.met = min(self._constraints, key=lambda constraint: constraint.distance)
        # This braking was checked when the step before was taken.
        if len(step.braking) > 1:
            return step.braking[0], step.braking[1:]
        return 0 * wanted, np.zeros((1, len(wanted)))

    def _allowed(self, wanted: np.ndarray) -> np.ndarray | None:
        lower, upper = self._bounds
        velocity = np.minimum(np.maximum(wanted, lower), upper)
        if not self._constraints:
            return velocity
        # A step and its braking travel for this long at the step's velocity. Two more steps make
        # the approach gentle enough that the acceleration limit can follow it.
        seconds = STEP * ((self._limits.braking_steps(velocity) + 1) / 2 + 2)
        missing = -np.maximum(self._free, 0) / seconds - self._gradients @ velocity
        if missing.max() <= 1e-9:
            return velocity
        self.met = self.met or self._constraints[missing.argmax()]
        identity = np.eye(len(wanted))
        change = _shortest(
            np.vstack([self._gradients, identity, -identity]),
            np.concatenate([missing, lower - velocity, velocity - upper]),
        )
        return None if change is None else (velocity + change).clip(lower, upper)

    @cached_property
    def _cheap_directions(self) -> np.ndarray:
        """A matrix of joints × joints, whose columns are changes of position that cost a metre."""
        position = self.start.position
        metric = _TURN_OF_JOINT**2 * np.eye(len(position))
        for chain in self._limits.tips.values():
            jacobian = chain.tip_and_jacobian(position)[1] * _TIP_WEIGHTS
            metric += jacobian.T @ jacobian
        return np.linalg.inv(np.linalg.cholesky(metric)).T


def _shortest(rows: np.ndarray, least: np.ndarray) -> np.ndarray | None:
    """The shortest x with `rows @ x ≥ least`, or None if there is none.

    This is Lawson and Hanson's least-distance programming, by non-negative least squares.
    """
    system = np.vstack([rows.T, least])
    target = np.zeros(len(system))
    target[-1] = 1
    try:
        weights, _ = nnls(system, target)
    except RuntimeError:  # It did not converge.
        return None
    residual = system @ weights - target
    return None if residual[-1] > -1e-6 else -residual[:-1] / residual[-1]
