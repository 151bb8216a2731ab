"""Building the robot's limits from the URDF and the SRDF that it publishes."""

from collections.abc import Mapping
from concurrent.futures import Executor, Future
from functools import partial
from typing import NamedTuple

from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.motion.undriven import UndrivenJoints
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.robot.urdf.undriven import undriven_joints
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.events import Refusal


class Described(NamedTuple):
    """The parsed URDF, if one was published, and the limits that follow from it and the profile."""

    description: Description | None
    held: Mapping[str, float]
    """The positions of undriven joints for which the limits hold."""
    limits: Limits


class LimitsLoader:
    """Builds the limits for each URDF and each place of the undriven joints. It takes seconds."""

    def __init__(self, profile: Profile, background: Executor, undriven: UndrivenJoints) -> None:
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
            self._future = self._background.submit(load)

    def usable(self) -> Described | None:
        """The result, or None while it is loading or if it failed."""
        future = self._future
        if future is None or not future.done() or future.exception():
            return None
        return future.result()

    def result(self) -> Described:
        """The result. Raises Refusal if it is not ready, or cannot be used."""
        if self._future is None or not self._future.done():
            text = "robot_description is still being read; try again in a moment"
            raise Refusal("description", text)
        if error := self._future.exception():
            if isinstance(error, DreamZeroError):
                raise Refusal("description", str(error))
            raise Refusal("description", f"cannot use robot_description: {error!r}")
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


def _load(profile: Profile, measured: Mapping[str, float], urdf: str, srdf: str) -> Described:
    description = Description(urdf) if urdf else None
    limits = Limits.of(profile, description, srdf, measured=measured)
    names = undriven_joints(profile, description) if description else []
    return Described(description, {n: measured[n] for n in names if n in measured}, limits)
