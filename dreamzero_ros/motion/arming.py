"""What arming needs beside healthy inputs: the robot's limits, and a place to start from."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future
from functools import partial
from typing import NamedTuple

import numpy as np

from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.motion.ticks import Now
from dreamzero_ros.motion.undriven import UndrivenJoints
from dreamzero_ros.motion.watchdog import Watchdog
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.robot.urdf.undriven import undriven_joints
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.time import SECOND

_CONTROLLER_AHEAD = 0.06
"""Seconds by which a controller's stamps may be ahead of our clock."""


class Described(NamedTuple):
    """The parsed URDF, if one was published, and the limits that follow from it and the profile."""

    description: Description | None
    held: Mapping[str, float]
    """The positions of undriven joints for which the limits hold."""
    limits: Limits


class LimitsLoader:
    """Builds the limits for each URDF, and for each place of the undriven joints.

    That can take seconds, so it may use `background`.
    """

    def __init__(
        self, profile: Profile, background: Executor | None, undriven: UndrivenJoints
    ) -> None:
        self._profile = profile
        self._background = background
        self._undriven = undriven
        self._measured: dict[str, float] = {}
        """Where the undriven joints were when loading last began."""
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
        """Start loading, unless that is done. Call it only at rest: the libraries hold the GIL."""
        if self._future is None or (self._future.done() and self._is_outdated()):
            self._measured = self._undriven.positions
            load = partial(_load, self._profile, self._measured, **self._texts)
            self._future = self._background.submit(load) if self._background else _at_once(load)

    def usable(self) -> Described | None:
        """The result, or None while it is loading or if it failed."""
        future = self._future
        if future is None or not future.done() or future.exception():
            return None
        return future.result()

    def result(self) -> Described:
        """The result. Raises DreamZeroError if it is not ready, or cannot be used."""
        if self._future is None or not self._future.done():
            raise DreamZeroError("robot_description is still being read; try again in a moment")
        if error := self._future.exception():
            if isinstance(error, DreamZeroError):
                raise DreamZeroError(str(error))
            raise DreamZeroError(f"cannot use robot_description: {error!r}")
        return self._future.result()

    def _is_outdated(self) -> bool:
        """Whether an undriven joint that matters has appeared, or come to rest somewhere else."""
        described = self.usable()
        if not self._texts["urdf"]:
            return False
        if described and not described.limits.collision_checking.warning:
            held = described.held
        elif self._undriven.positions.keys() != self._measured.keys():
            return True
        else:
            held = self._measured
        return bool(self._undriven.moved(held)) and self._undriven.are_still(held)


def unguarded(profile: Profile, limits: Limits | None) -> list[str]:
    """Say what could let a real robot hit its table or, given its `limits`, itself."""
    if profile.collisions.check == "off":
        return []
    problems = []
    for arm in profile.driven_arms:
        if arm.workspace is None or arm.workspace.floor is None:
            tip = "" if arm.tip_link else ", and its hand as `tip_link`"
            problems.append(
                f"the arm of {arm.controller_name} has no floor; in the profile, give it the "
                f"table's height above the URDF's root, as in `workspace: {{floor: 0.0}}`{tip}. "
                "If it can reach no table or floor, write `workspace: {floor: none}`"
            )
    if limits and limits.collision_checking.warning:
        problems.append(
            f"{limits.collision_checking.warning}. To move with nothing checked, write "
            "`collisions: {check: off}` in the profile"
        )
    return problems


def unseen_steps(profile: Profile) -> list[str]:
    """Say if a forward controller's dropout would show too late to prevent a large step."""
    streamed = any(arm.output == "positions" for arm in profile.arms)
    stated = all(joint.tracking_error for joint in profile.driven_joints.values())
    if profile.controller != "soft" or not streamed or stated:
        return []
    return [
        "a soft arm hides commands that its forward controller loses, and the next one could "
        f"step the setpoint by {max(profile.tracking_limits):g}; use a trajectory controller, or "
        "give the arm the largest step that you accept, as in `limits: {tracking_error: 0.2}`"
    ]


def check_guarded(profile: Profile, limits: Limits) -> None:
    if problems := unguarded(profile, limits) + unseen_steps(profile):
        raise DreamZeroError(". Also, ".join(problems))


def starting_position(profile: Profile, limits: Limits, watchdog: Watchdog, now: Now) -> np.ndarray:
    """Where the curve begins. Raises DreamZeroError if the arm must not start from there.

    That is the controller's setpoint where it reports one, because a loaded arm sags below it.
    """
    if moving := watchdog.readings.moving_joint():
        raise DreamZeroError(f"{moving} is moving; arm when the robot is still")
    setpoints: dict[str, float] = {}
    for name, state in watchdog.controller_states(now).items():
        age = (now.ros - state.stamp) / SECOND
        if not -_CONTROLLER_AHEAD <= age <= profile.timeouts.joint_states:
            raise DreamZeroError(
                f"the controller's stamps are {age:+.2f} s behind our clock; synchronize the clocks"
            )
        if state.paused:
            raise DreamZeroError(f"{name} is paused: its speed scaling is 0; resume it first")
        setpoints |= state.reference
    position = np.array([setpoints.get(n, watchdog.readings.position(n)) for n in limits.names])
    measured = watchdog.readings.measured_near(position)
    for index, name in enumerate(limits.names):
        if not abs(position[index] - measured[index]) <= watchdog.tracking_limits[index]:
            raise DreamZeroError(
                f"the controller holds {name} at {position[index]:.3f}, but it is at "
                f"{measured[index]:.3f}; free the arm, or restart the controller"
            )
        lower = limits.lower[index]
        upper = limits.upper[index]
        slack = limits.tolerance[index]
        if not lower - slack <= position[index] <= upper + slack:
            raise DreamZeroError(
                f"{name} is at {position[index]:.3f}, outside its range of {lower:g} to "
                f"{upper:g}; move it inside, or check the profile's units"
            )
    return position


def _load(profile: Profile, measured: Mapping[str, float], urdf: str, srdf: str) -> Described:
    description = Description(urdf) if urdf else None
    limits = Limits.of(profile, description, srdf, measured=measured)
    names = undriven_joints(profile, description) if description else []
    return Described(description, {n: measured[n] for n in names if n in measured}, limits)


def _at_once(load: Callable[[], Described]) -> Future[Described]:
    """Run `load` in this thread, and return it as a finished future."""
    future: Future[Described] = Future()
    try:
        future.set_result(load())
    except DreamZeroError as error:
        future.set_exception(error)
    return future
