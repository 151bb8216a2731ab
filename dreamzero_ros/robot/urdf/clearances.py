"""Which pairs of shapes must stay apart, how far apart they are, and how that changes."""

from collections.abc import Iterable, Set
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pinocchio

from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.profile.parts import Collisions
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.robot.urdf.kinematics import cross
from dreamzero_ros.robot.urdf.link_shapes import Shape, radius
from dreamzero_ros.robot.urdf.shapes import CollisionModel
from dreamzero_ros.schema.errors import ProfileError, listing

MAX_PAIRS = 4096
FINGER_DEPTH = 0.015
"""Metres that the fingers may be told to go into the floor, or a surface to touch."""

_SAMPLED_POSES = 64
"""So many random poses show which pairs are always close."""
_ALWAYS_TOUCHING = 0.003
"""A pair that hardly gets further apart than this many metres cannot be kept apart."""
_JOINTS_OF_A_WRIST = 2
"""Links with at most so many joints between them may overlap by design."""
_UNCHANGED = 0.01
"""A link whose overlap with an obstacle changes by fewer metres only turns on its mount."""


class _ShapePair(NamedTuple):
    """Two indices into the shapes, and the metres that they are kept apart."""

    first: int
    second: int
    names: tuple[str, str]
    margin: float


class Clearances:
    """Measures the distances between the pairs of shapes that could collide.

    Arrays have a row for each pair and a column for each driven joint. Lengths are in metres.
    """

    def __init__(
        self,
        profile: Profile,
        description: Description,
        exempt: Set[frozenset[str]],
        lower: np.ndarray,
        upper: np.ndarray,
    ) -> None:
        """`exempt` has pairs of links. `lower` and `upper` are the joints' ranges."""
        robot = CollisionModel(profile, description)
        self._robot = robot
        self._geometry = pinocchio.GeometryModel()
        for index, shape in enumerate(robot.shapes):
            part = pinocchio.GeometryObject(
                str(index), shape.joint, shape.placement, shape.geometry
            )
            self._geometry.addGeometryObject(part)
        pairs = list(self._candidates(profile.collisions, exempt))
        if not 0 < len(pairs) <= MAX_PAIRS:
            raise ProfileError(
                f"robot_description gives {len(pairs)} pairs of shapes to check, where 1 to "
                f"{MAX_PAIRS} can be; see its collision shapes, and the SRDF"
            )
        pairs = self._separable(pairs, lower, upper)
        self._use(pairs)
        self.names = [pair.names for pair in pairs]
        self.margins = np.array([pair.margin for pair in pairs])
        self._signs = np.array([self._sides(pair) for pair in pairs]).reshape(-1, len(lower))
        travel = np.maximum(abs(lower), abs(upper))
        jacobian_bounds = np.array([self._jacobian_bounds(shape, travel) for shape in robot.shapes])
        self.jacobian_bounds = np.where(
            self._signs > 0,
            jacobian_bounds[[pair.second for pair in pairs]],
            jacobian_bounds[[pair.first for pair in pairs]] * (self._signs < 0),
        )
        """The most that a distance can change when a joint moves by one unit."""

    def distances(self, position: np.ndarray, pairs: Iterable[int]) -> list[float]:
        """Measure some pairs at `position`. A distance is negative where two shapes overlap."""
        robot = self._robot
        geometry = self._geometry
        placed = self._placed
        configuration = robot.configuration(position)
        pinocchio.updateGeometryPlacements(robot.model, robot.data, geometry, placed, configuration)
        return [pinocchio.computeDistance(geometry, placed, pair).min_distance for pair in pairs]

    def gradients(self, position: np.ndarray, pairs: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The gradients of distances, as pairs × joints, and the nearest points, as pairs × 3.

        `distances` must just have measured these pairs at `position`.
        """
        results = [self._results[pair] for pair in pairs]
        normals = np.array([result.normal for result in results])
        points = np.array([result.getNearestPoint2() for result in results])
        robot = self._robot
        configuration = robot.configuration(position)
        jacobian = pinocchio.computeJointJacobians(robot.model, robot.data, configuration)
        twists = jacobian.reshape(6, -1)[:, robot.columns]
        wrenches = np.hstack([normals, cross(points, normals)])
        return wrenches @ twists * self._signs[pairs], points

    def _candidates(self, rules: Collisions, exempt: Set[frozenset[str]]) -> Iterable[_ShapePair]:
        """The pairs that the driven joints move against each other, and that are not exempt."""
        robot = self._robot
        surfaces = {shape.name for shape in robot.shapes if shape.kind in ("box", "surroundings")}
        if unknown := set(rules.touch) - surfaces:
            raise ProfileError(
                f"collisions.touch names {listing(sorted(unknown))}, which is no box and no link "
                f"that stands still; those are {listing(sorted(surfaces))}"
            )
        for (first, a), (second, b) in combinations(enumerate(robot.shapes), 2):
            between = self._joints_between(a, b)
            if not between or (b.arm and a.joint not in robot.joints_of(b.arm)):
                continue
            # Neighbours overlap at their joint by design, and its range keeps them apart.
            if between == 1 and {a.kind, b.kind} <= {"link", "fingers"}:
                continue
            if all(frozenset((x, y)) in exempt for x in a.links for y in b.links):
                continue
            yield _ShapePair(first, second, (a.name, b.name), _margin(a, b, rules))

    def _joints_between(self, a: Shape, b: Shape) -> int:
        return len(set(self._robot.joints_above(a.joint)) ^ set(self._robot.joints_above(b.joint)))

    def _separable(
        self, pairs: list[_ShapePair], lower: np.ndarray, upper: np.ndarray
    ) -> list[_ShapePair]:
        """Shrink the margins of close pairs, and drop those that touch by design.

        Raises ProfileError for any other pair that always touches.
        """
        self._use(pairs)
        poses = np.random.default_rng(0).uniform(lower, upper, (_SAMPLED_POSES, len(lower)))
        samples = [self.distances(pose, range(len(pairs))) for pose in poses]
        kept = []
        for pair, (least, usual, most) in zip(
            pairs, np.percentile(samples, [0, 90, 100], axis=0).T, strict=True
        ):
            shapes = self._robot.shapes[pair.first], self._robot.shapes[pair.second]
            other, part = sorted(shapes, key=lambda shape: shape.joint)
            obstacle = other.kind in ("box", "floor", "surroundings")
            gap = most if obstacle else usual
            if obstacle:
                by_design = most - least < _UNCHANGED
            else:
                by_design = self._joints_between(other, part) <= _JOINTS_OF_A_WRIST
            if gap > min(_ALWAYS_TOUCHING, 2 * pair.margin):
                kept.append(pair._replace(margin=min(pair.margin, max(gap, 0) / 2)))
            elif not by_design:
                raise _always_touching(part, other)
        return kept

    def _use(self, pairs: list[_ShapePair]) -> None:
        """Make these the pairs that Pinocchio measures."""
        self._geometry.removeAllCollisionPairs()
        for pair in pairs:
            self._geometry.addCollisionPair(pinocchio.CollisionPair(pair.first, pair.second))
        self._placed = self._geometry.createData()
        self._results = list(self._placed.distanceResults)  # Views, which each query fills.

    def _sides(self, pair: _ShapePair) -> list[int]:
        """For each joint: 1 if it moves only the second shape, −1 if only the first, or else 0."""
        robot = self._robot
        first = robot.joints_above(robot.shapes[pair.first].joint)
        second = robot.joints_above(robot.shapes[pair.second].joint)
        return [(joint in second) - (joint in first) for joint in robot.joints]

    def _jacobian_bounds(self, shape: Shape, travel: np.ndarray) -> np.ndarray:
        """For each joint, a bound on how far a point of the shape moves for one unit of it."""
        robot = self._robot
        jacobian_bounds = np.zeros(len(travel))
        length = radius(shape) if shape.joint else 0.0
        for joint in reversed(robot.joints_above(shape.joint)):
            if joint in robot.joints:
                column = robot.joints.index(joint)
                sliding = robot.model.joints[joint].shortname().startswith("JointModelP")
                jacobian_bounds[column] = 1.0 if sliding else length
                length += travel[column] if sliding else 0.0
            length += np.linalg.norm(robot.model.jointPlacements[joint].translation)
        return jacobian_bounds


def _margin(a: Shape, b: Shape, rules: Collisions) -> float:
    """The fingers' hull is larger than they are at any one opening, so it must overlap to touch."""
    if "fingers" not in (a.kind, b.kind):
        return rules.margin
    if b.kind == "floor":
        return -FINGER_DEPTH if a.ends_at_tip else 0.0
    return -FINGER_DEPTH if a.name in rules.touch or b.name in rules.touch else rules.margin


def _always_touching(part: Shape, other: Shape) -> ProfileError:
    exemption = f"`collisions: {{ignore: [[{part.name}, {min(other.links)}]]}}`"
    if other.kind == "floor":
        cure = "the floor's height counts from the URDF's root link, so correct it"
    elif other.kind == "box":
        cure = "a box is an obstacle, so move it"
    else:
        cure = "correct the scale of their meshes"
    if other.kind == "surroundings":
        cure += f". If {other.name} is hollow, list its parts as boxes"
        exemption = f"`collisions: {{ignore: [{other.name}]}}`"
    size = 2 * radius(part)
    return ProfileError(
        f"{part.name} (up to {size:.2g} m across) overlaps {other.name} wherever the arm goes; "
        f"{cure}, or write {exemption}"
    )
