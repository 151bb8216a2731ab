"""What arming needs beside sound inputs: the robot's limits, and a place to start from."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import NamedTuple

import numpy as np

from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.motion.ticks import Now
from dreamzero_ros.motion.watchdog import Watchdog
from dreamzero_ros.robot.description import Description
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.time import SECOND

_CONTROLLER_AHEAD = 0.06


class Described(NamedTuple):
    description: Description | None
    limits: Limits


class LimitsLoader:
    """Reads a robot's description once, which can take seconds, and in `background` if given."""

    def __init__(self, profile: Profile, background: Executor | None) -> None:
        self._profile = profile
        self._background = background
        self._texts = {"urdf": "", "srdf": ""}
        self._future: Future[Described] | None = None

    def update(self, **texts: str) -> bool:
        """Take a new `urdf` or `srdf`. Returns whether anything changed."""
        changed = self._texts | texts != self._texts
        if changed:
            self._texts |= texts
            if self._future:
                self._future.cancel()
            self._future = None
        return changed

    def begin(self) -> None:
        """Call it only with the arm at rest, because the libraries hold Python's lock."""
        if self._future is None:
            load = partial(_load, self._profile, **self._texts)
            self._future = self._background.submit(load) if self._background else _at_once(load)

    def usable(self) -> Described | None:
        future = self._future
        return future.result() if future and future.done() and not future.exception() else None

    def result(self) -> Described:
        """Raises DreamZeroError if it is not ready, or cannot be used."""
        if self._future is None or not self._future.done():
            raise DreamZeroError("robot_description is still being read; try again in a moment")
        if error := self._future.exception():
            known = isinstance(error, DreamZeroError)
            raise DreamZeroError(
                str(error) if known else f"cannot use robot_description: {error!r}"
            )
        return self._future.result()


def starting_position(profile: Profile, limits: Limits, watchdog: Watchdog, now: Now) -> np.ndarray:
    """The controller's reference where it reports one, because a loaded arm sags below it."""
    if moving := watchdog.readings.moving_joint():
        raise DreamZeroError(f"{moving} is moving; arm when the robot is still")
    references: dict[str, float] = {}
    for name, state in watchdog.controller_states(now).items():
        age = (now.ros - state.stamp) / SECOND
        if not -_CONTROLLER_AHEAD <= age <= profile.timeouts.joint_states:
            raise DreamZeroError(
                f"the controller's stamps are {age:+.2f} s behind our clock; synchronize the clocks"
            )
        if state.paused:
            raise DreamZeroError(f"{name} is paused: its speed scaling is 0; resume it first")
        references |= state.reference
    position = np.array([references.get(n, watchdog.readings.position(n)) for n in limits.names])
    measured = watchdog.readings.measured_near(position)
    for index, name in enumerate(limits.names):
        if not abs(position[index] - measured[index]) <= watchdog.tracking_limits[index]:
            raise DreamZeroError(
                f"the controller holds {name} at {position[index]:.3f}, but it is at "
                f"{measured[index]:.3f}; free the arm, or restart the controller"
            )
        lower, upper, slack = limits.lower[index], limits.upper[index], limits.tolerance[index]
        if not lower - slack <= position[index] <= upper + slack:
            raise DreamZeroError(
                f"{name} is at {position[index]:.3f}, outside its range of {lower:g} to "
                f"{upper:g}; move it inside, or check the profile's units"
            )
    return position


def _load(profile: Profile, urdf: str, srdf: str) -> Described:
    description = Description(urdf) if urdf else None
    return Described(description, Limits.of(profile, description, srdf))


def _at_once(load: Callable[[], Described]) -> Future[Described]:
    future: Future[Described] = Future()
    try:
        future.set_result(load())
    except DreamZeroError as error:
        future.set_exception(error)
    return future
