"""Keeping every link away from the arm itself, the other arm, the floor and listed boxes."""

import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dreamzero_ros.motion.limits.limit import PLANNED_STEPS, Constraint, Limit
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.urdf.description import MAX_CHARACTERS, Description, disabled_pairs
from dreamzero_ros.schema.errors import ProfileError, listing

if TYPE_CHECKING:
    from dreamzero_ros.robot.urdf.clearances import Clearances

_MOST_CONSTRAINTS = 12
"""Only so many of the nearest pairs steer a step. `permits` checks them all."""
_NEAR = 0.04
"""A pair that is nearer than this many metres is a constraint."""
_LOOK_AHEAD = 0.2
"""So is a pair that could be that near after this many seconds."""
_NOISE = 1e-6
"""The numerical noise, in metres, of a distance between shapes that overlap."""


class CollisionLimit(Limit):
    """Keeps pairs of shapes apart. Distances are in metres, and to the end of a pair's margin.

    Most pairs are far apart. It keeps a lower bound on each one's distance, which falls as the
    joints move, and measures a pair again only when that bound no longer settles the question.
    """

    def __init__(self, clearances: "Clearances", margins: np.ndarray) -> None:
        self.clearances = clearances
        self._margins = margins
        self._position = np.zeros(clearances.jacobian_bounds.shape[1])
        self._distances = np.full(len(clearances.names), -np.inf)
        """Lower bounds on the distances at `_position`. Those measured there are exact."""

    @property
    def pairs(self) -> int:
        """How many pairs of shapes are checked."""
        return len(self._distances)

    def for_soft_arm(self) -> "CollisionLimit":
        """The limit for the arm itself, which may use up half of its setpoint's margin."""
        return CollisionLimit(self.clearances, np.minimum(self._margins, self._margins / 2))

    def for_early_braking(self, profile: Profile) -> list["EarlyBrakingLimit"]:
        """A limit for each arm that could meet another, on the pairs between them."""
        early_braking = []
        moved = self.clearances.jacobian_bounds > 0
        for arm in profile.driven_arms:
            own = np.isin(list(profile.driven_joints), list(arm.joints))
            between = moved[:, own].any(axis=1) & moved[:, ~own].any(axis=1)
            if between.any():
                margins = np.where(between, self._margins / 2, -np.inf)
                early_braking.append(
                    EarlyBrakingLimit(CollisionLimit(self.clearances, margins), own)
                )
        return early_braking

    def constraint(self, position: np.ndarray, velocity: np.ndarray) -> list[Constraint]:
        clearances = self.clearances
        near = _NEAR + clearances.jacobian_bounds @ abs(velocity) * _LOOK_AHEAD
        self._distances = self._distances_at(position, self._position, self._distances, near)
        self._position = position
        pairs = np.flatnonzero(self._distances < near)
        pairs = pairs[self._distances[pairs].argsort()[:_MOST_CONSTRAINTS]].tolist()
        if not pairs:
            return []
        gradients, points = clearances.gradients(position, pairs)
        return [
            Constraint("collision", clearances.names[pair], self._distances[pair], gradient, point)
            for pair, gradient, point in zip(pairs, gradients, points, strict=True)
        ]

    def permits(self, path: np.ndarray) -> bool:
        """Shapes that are too close already may move, but not closer."""
        position = path[0]
        if (position != self._position).any():
            self._distances = self._distances_at(position, self._position, self._distances, _NEAR)
            self._position = position
        distances = self._distances
        least = np.minimum(distances - _NOISE, 0)
        travel = abs(np.diff(path, axis=0)).sum(axis=0)
        if (distances - self.clearances.jacobian_bounds @ travel >= least).all():
            return True
        for following in path[1:]:
            distances = self._distances_at(following, position, distances, least)
            if (distances < least).any():
                return False
            position = following
        return True

    def _distances_at(
        self,
        position: np.ndarray,
        before: np.ndarray,
        distances: np.ndarray,
        exact_below: np.ndarray | float,
    ) -> np.ndarray:
        """Lower bounds on the distances at `position`, from `distances` at the position `before`.

        A pair whose bound falls below `exact_below` is measured.
        """
        clearances = self.clearances
        distances = distances - clearances.jacobian_bounds @ abs(position - before)
        pairs = (distances < exact_below).nonzero()[0]
        if len(pairs):
            distances[pairs] = clearances.distances(position, pairs.tolist()) - self._margins[pairs]
        return distances


class EarlyBrakingLimit(Limit):
    """Keeps the other arms from one whose controller loses trajectories, and so brakes sooner."""

    def __init__(self, limit: CollisionLimit, own: np.ndarray) -> None:
        """`own` says which of the joints are that arm's."""
        self._limit = limit
        self._own = own

    def constraint(self, position: np.ndarray, velocity: np.ndarray) -> list[Constraint]:
        return []

    def permits(self, path: np.ndarray) -> bool:
        """At worst it began the same braking as many steps ago as are planned ahead."""
        later = path.take(np.arange(len(path)) + PLANNED_STEPS, axis=0, mode="clip")
        behind = later - PLANNED_STEPS * (path[1] - path[0])
        return self._limit.permits(np.where(self._own, behind, path))


def exempt_pairs(
    profile: Profile, description: Description, published_srdf: str
) -> set[frozenset[str]]:
    """The pairs that the profile or an SRDF lets touch. The profile's SRDF wins."""
    collisions = profile.collisions
    known = {*description.links, *collisions.boxes, "floor"}
    pairs = collisions.ignored_pairs
    if unknown := set().union(*pairs) - known:
        raise ProfileError(
            f"collisions.ignore names {listing(sorted(unknown))}, which is no link of "
            "robot_description, no box and not `floor`"
        )
    if unknown := collisions.ignored_links - description.links:
        raise ProfileError(
            f"collisions.ignore names {listing(sorted(unknown))} alone, which only a link of "
            "robot_description may be; write a pair as `[[a, b]]`"
        )
    if collisions.srdf is None:
        return pairs | disabled_pairs(published_srdf or "<robot/>", "robot_description_semantic")
    try:
        with Path(collisions.srdf).open("rb") as file:
            disabled = disabled_pairs(file.read(MAX_CHARACTERS + 1), collisions.srdf)
    except OSError as error:
        raise ProfileError(
            f"cannot read collisions.srdf, {collisions.srdf} ({error.strerror}); correct its path"
        ) from error
    if not any(pair <= description.links for pair in disabled):
        raise ProfileError(f"{collisions.srdf} exempts no links of this robot; is it another's?")
    return pairs | disabled


def load_collision_limit(
    profile: Profile,
    description: Description | None,
    exempt: set[frozenset[str]],
    lower: np.ndarray,
    upper: np.ndarray,
) -> CollisionLimit:
    """Build the limit. Raises ProfileError with the reason if collisions cannot be checked."""
    if description is None:
        raise ProfileError("nothing has published robot_description; start robot_state_publisher")
    if not description.shapes:
        raise ProfileError("robot_description has no collision shapes; add them to the URDF")
    if profile.cuts_corners:
        raise ProfileError(profile.cuts_corners)
    try:
        kind = load_clearances()
    except ImportError as error:
        raise ProfileError(
            f"Pinocchio with coal does not load ({error}); run `pip install pin` (docs/install.md)"
        ) from error
    clearances = kind(profile, description, exempt, lower, upper)
    return CollisionLimit(clearances, clearances.margins)


def load_clearances() -> type["Clearances"]:
    """Import what needs Pinocchio, or raise ImportError.

    It is tried in another process first, because a build for another NumPy can crash ours.
    """
    if "pinocchio" not in sys.modules:
        command = [
            sys.executable,
            "-c",
            "import coal, pinocchio; pinocchio.SE3.Identity().rotation",
        ]
        trial = subprocess.run(command, capture_output=True, text=True, check=False)
        if trial.returncode:
            raise ImportError(trial.stderr.strip().rpartition("\n")[2] or "it crashes")
    from dreamzero_ros.robot.urdf.clearances import Clearances

    return Clearances
