"""The one interface of all limits: what each asks of the arm's next step."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from dreamzero_ros.schema.events import Code

STEP = 0.02
"""Seconds between the points of a trajectory."""
PLANNED_STEPS = 9
"""So many steps ahead are planned: 0.25 s at most, with the smoothing. Only braking follows."""


class Bounds(NamedTuple):
    """The lowest and the highest velocity of each joint."""

    lower: np.ndarray
    upper: np.ndarray


class Constraint(NamedTuple):
    """An obstacle or a boundary that the arm is near, taken as flat."""

    limit: Code
    """The limit that it belongs to."""
    pair: tuple[str, str]
    """The two links or obstacles that would meet."""
    distance: float
    """Metres until the limit is broken. Negative for an arm that began beyond it."""
    gradient: np.ndarray
    """The distance's derivative by each joint's position."""
    point: np.ndarray
    """Where they would meet, in metres from the URDF's root."""

    @property
    def name(self) -> str:
        return " and ".join(self.pair)


class Limit(ABC):
    """A restriction on the arm's motion, asked before each step.

    Positions and velocities are of all driven joints, in the profile's order and units.
    """

    @abstractmethod
    def constraint(self, position: np.ndarray, velocity: np.ndarray) -> Bounds | list[Constraint]:
        """What the step after this state must respect."""

    def permits(self, path: np.ndarray) -> bool:
        """Whether the arm may take `path`: its pose, a step and the braking, as poses × joints.

        Bounds are exact, so only a limit whose constraints are really curved has anything to add.
        """
        return True
