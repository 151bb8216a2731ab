"""Where the joints are that we do not drive. The limits hold only while those stay in place."""

import math
from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

from dreamzero_ros.schema.events import Reason
from dreamzero_ros.schema.time import nanoseconds

_SAME_PLACE = 0.003
"""In radians or metres: two ticks of a hobby servo's encoder, and a third of the usual margin."""
_STILL_FOR = nanoseconds(0.3)
_MAX_JOINTS = 1024


class _Reading(NamedTuple):
    """A joint's newest position, and where and since when it has rested. Times are steady."""

    position: float
    heard: int
    rest: float
    resting_since: int


class UndrivenJoints:
    """Keeps the newest position of every joint in the joint states but the `driven` ones."""

    def __init__(self, driven: Set[str], timeout: int) -> None:
        self._driven = driven
        self._timeout = timeout
        self._readings: dict[str, _Reading] = {}

    @property
    def positions(self) -> dict[str, float]:
        return {name: reading.position for name, reading in self._readings.items()}

    def add(self, message: Any, now: int) -> None:
        """Take a JointState. A position that is not finite counts as silence."""
        if len(message.name) != len(message.position):
            return
        for name, position in zip(message.name[:_MAX_JOINTS], message.position, strict=False):
            if name in self._driven or not math.isfinite(position):
                continue
            last = self._readings.get(name)
            if last and abs(position - last.rest) <= _SAME_PLACE:
                self._readings[name] = _Reading(position, now, last.rest, last.resting_since)
            elif last or len(self._readings) < _MAX_JOINTS:
                self._readings[name] = _Reading(position, now, position, now)

    def moved(self, held: Mapping[str, float]) -> list[str]:
        """The joints that have left the positions in `held`."""
        return [n for n, at in held.items() if abs(self._readings[n].position - at) > _SAME_PLACE]

    def are_still(self, names: Iterable[str]) -> bool:
        readings = (self._readings[name] for name in names)
        return all(reading.heard - reading.resting_since >= _STILL_FOR for reading in readings)

    def problem(self, held: Mapping[str, float], now: int) -> Reason | None:
        """Which joint of `held` is no longer known to be there."""
        for name in held:
            if now - self._readings[name].heard > self._timeout:
                text = (
                    f"{name}, which the profile does not drive, is not reported; check its driver"
                )
                return Reason("undriven_joint", text, name)
        for name in self.moved(held):
            text = (
                f"{name}, which the profile does not drive, has moved, and collisions are checked "
                "for where it was; keep it still while the robot is armed"
            )
            return Reason("undriven_joint", text, name)
        return None
