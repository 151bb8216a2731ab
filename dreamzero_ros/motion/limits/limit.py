"""The one interface of all limits: what each asks of the arm's next step."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

STEP = 0.02
"""Seconds between the points of a trajectory."""


class Bounds(NamedTuple):
    """The lowest and the highest velocity of each joint."""

    lower: np.ndarray
    upper: np.ndarray


class Wall(NamedTuple):
    """Something in space that the arm is near, taken as flat."""

    limit: str
    """The name of the limit that it belongs to."""
    name: str
    """What would meet, as a message says it."""
    room: float
    """Metres until the limit is broken. Negative for an arm that began beyond it."""
    gradient: np.ndarray
    """How many metres of room one unit of each joint gives."""
    point: np.ndarray
    """Where they would meet, from the URDF's root."""


class Limit(ABC):
    """Positions and velocities are of all driven joints, in the profile's order and units."""

    @abstractmethod
    def constraint(self, position: np.ndarray, velocity: np.ndarray) -> Bounds | list[Wall]:
        """What the step after this state must respect."""

    def permits(self, path: np.ndarray) -> bool:
        """The last word on poses × joints: where the arm is, a step, and the braking after it.

        Bounds are exact, so only a limit whose walls are really curved has anything to add.
        """
        return True
