"""A URDF's collision shapes as convex bodies in Pinocchio, with the profile's obstacles.

Pinocchio is optional, so import this module only where its absence is handled.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

import coal
import numpy as np
import pinocchio

from dreamzero_ros.robot.description import Description
from dreamzero_ros.robot.profile import Arm, Profile
from dreamzero_ros.schema.errors import ProfileError

MAX_SHAPES = 512

_FINGER_POSES = 5
"""At so many openings the fingers are sampled for their hull."""
_TIP_RADIUS = 0.02
"""A part of the hand that is this many metres from the tip is a fixed jaw or a tool."""


@dataclass(frozen=True)
class Shape:
    """One convex body of the robot, or an obstacle."""

    name: str
    """What a message calls it."""
    kind: Literal["link", "fingers", "surroundings", "box", "floor"]
    links: frozenset[str]
    """The names under which an SRDF or the profile may exempt it."""
    joint: int
    """The Pinocchio joint that carries it. 0 is the root."""
    geometry: Any
    placement: Any
    """Its pose in that joint's frame."""
    arm: Arm | None = None
    """The only arm that a floor is for."""


class CollisionModel:
    """The kinematic model, and every shape that collision checking knows."""

    def __init__(self, profile: Profile, description: Description) -> None:
        self._description = description
        try:
            self.model = pinocchio.buildModelFromXML(description.urdf)
            loaded = pinocchio.buildGeomFromUrdfString(
                self.model, description.urdf, pinocchio.GeometryType.COLLISION
            )
        except (ValueError, RuntimeError) as error:
            raise ProfileError(
                f"the shapes of robot_description do not load ({' '.join(str(error).split())}); "
                "install its meshes on this computer, and source their workspace"
            ) from error
        if not 0 < loaded.ngeoms <= MAX_SHAPES:
            raise ProfileError(
                f"robot_description has {loaded.ngeoms} collision shapes; give 1 to {MAX_SHAPES}"
            )
        self.data = self.model.createData()
        self._neutral = pinocchio.neutral(self.model)
        self.joints = [self.model.getJointId(name) for name in profile.driven_joints]
        """Pinocchio's numbers of the driven joints."""
        self.columns = np.array([self.model.idx_vs[joint] for joint in self.joints])
        """Their columns in a Jacobian."""
        self.shapes = [self._link_shape(part, profile) for part in loaded.geometryObjects]
        # Franka's links called `_sc` repeat the others, padded so far that ordinary poses overlap.
        padded = {f"{shape.name}_sc" for shape in self.shapes}
        self.shapes = [shape for shape in self.shapes if shape.name not in padded]
        for arm in profile.driven_arms:
            self._merge_fingers(arm)
        self.shapes += _obstacles(profile)

    def configuration(self, position: np.ndarray) -> np.ndarray:
        """Convert the driven positions to Pinocchio's vector, which has some angles as sines."""
        values = np.zeros(self.model.nv)
        values[self.columns] = position
        return pinocchio.integrate(self.model, self._neutral, values)

    def joints_above(self, joint: int) -> list[int]:
        """The joints that move what `joint` carries, from the root to `joint` itself."""
        return list(self.model.supports[joint])[1:]

    def joints_of(self, arm: Arm) -> list[int]:
        return [self.model.getJointId(name) for name in arm.joints]

    def _link_shape(self, part: Any, profile: Profile) -> Shape:
        link = self.model.frames[part.parentFrame].name
        geometry = part.geometry.clone()
        if isinstance(geometry, coal.BVHModelBase):
            geometry = _hull(geometry.vertices())
        geometry.computeLocalAABB()
        standing = part.parentJoint == 0 and not self._is_base(link, profile)
        kind: Any = "surroundings" if standing else "link"
        placement = part.placement.copy()
        return Shape(link, kind, frozenset([link]), part.parentJoint, geometry, placement)

    def _is_base(self, link: str, profile: Profile) -> bool:
        """Whether an arm's first joint sits on the link. Other fixed links are tables and such."""
        return any(self._description.joints[name].parent == link for name in profile.driven_joints)

    def _merge_fingers(self, arm: Arm) -> None:
        """Replace the fingers with one hull of all the places that they can take.

        So the checks hold whatever the gripper does, and it never has to wait for them.
        """
        hand = max(self.joints_of(arm))
        moving = [shape for shape in self.shapes if self._is_finger_of(shape, hand)]
        fixed = [s for s in self.shapes if s.joint == hand and self._is_at_tip(s, arm)]
        parts = moving + fixed
        if not parts:
            return
        points = []
        for configuration in self._finger_poses():
            pinocchio.forwardKinematics(self.model, self.data, configuration)
            for part in parts:
                pose = self.data.oMi[hand].actInv(self.data.oMi[part.joint] * part.placement)
                points.append(_corners(part.geometry) @ pose.rotation.T + pose.translation)
        links = frozenset(part.name for part in parts)
        hull = _hull(np.vstack(points))
        fingers = Shape(min(links), "fingers", links, hand, hull, pinocchio.SE3.Identity())
        self.shapes = [s for s in self.shapes if not any(s is part for part in parts)] + [fingers]

    def _is_finger_of(self, shape: Shape, hand: int) -> bool:
        """Whether a shape hangs from the joint `hand` by joints of which none is driven."""
        above = self.joints_above(shape.joint)
        if shape.joint == hand or hand not in above:
            return False
        return not set(above[above.index(hand) + 1 :]) & set(self.joints)

    def _is_at_tip(self, shape: Shape, arm: Arm) -> bool:
        """Whether a shape that is fixed to the hand lies within `_TIP_RADIUS` of the arm's tip."""
        if not arm.tip_link or arm.tip_link not in self._description.links:
            return False
        frame = self.model.frames[self.model.getBodyId(arm.tip_link)]
        if frame.parentJoint != shape.joint:
            return False
        distance = coal.distance(
            shape.geometry,
            coal.Transform3s(shape.placement.rotation, shape.placement.translation),
            coal.Sphere(_TIP_RADIUS),
            coal.Transform3s(frame.placement.act(np.array(arm.tip_offset, float))),
            coal.DistanceRequest(),
            coal.DistanceResult(),
        )
        return bool(distance <= 0)

    def _finger_poses(self) -> Iterable[np.ndarray]:
        """Configurations that take every joint with a range from one end to the other."""
        joints = self._description.joints.values()
        ranged = [joint for joint in joints if np.isfinite(joint.upper - joint.lower)]
        for share in np.linspace(0, 1, _FINGER_POSES):
            positions = {j.name: j.lower + share * (j.upper - j.lower) for j in ranged}
            for joint in joints:
                if joint.mimic and joint.kind != "fixed":
                    leader, multiplier, offset = joint.mimic
                    positions[joint.name] = multiplier * positions.get(leader, 0.0) + offset
            values = np.zeros(self.model.nv)
            for name, position in positions.items():
                values[self.model.idx_vs[self.model.getJointId(name)]] = position
            yield pinocchio.integrate(self.model, self._neutral, values)


def _obstacles(profile: Profile) -> list[Shape]:
    """The profile's boxes, and a floor for each arm that has one."""
    shapes = []
    for name, box in profile.collisions.boxes.items():
        lower, upper = np.transpose([box.x, box.y, box.z])
        placement = pinocchio.SE3(np.eye(3), (lower + upper) / 2)
        shapes.append(Shape(name, "box", frozenset([name]), 0, coal.Box(upper - lower), placement))
    for arm in profile.driven_arms:
        if arm.workspace and arm.workspace.floor is not None:
            below = coal.Halfspace(np.array([0.0, 0.0, 1.0]), arm.workspace.floor)
            names = frozenset(["floor"])
            shapes.append(
                Shape("the floor", "floor", names, 0, below, pinocchio.SE3.Identity(), arm)
            )
    return shapes


def _hull(points: np.ndarray) -> Any:
    vertices = coal.StdVec_Vec3s()
    vertices.extend(np.unique(points.round(6), axis=0))
    # Qhull's joggling lets a flat mesh, such as a table top, have a hull too.
    hull = coal.ConvexBase.convexHull(vertices, True, "QJ")
    hull.computeLocalAABB()
    return hull


def _corners(geometry: Any) -> np.ndarray:
    """Points whose hull contains the shape."""
    if isinstance(geometry, coal.ConvexBase):
        return np.array(geometry.points())
    box = geometry.aabb_local
    return np.array(list(product(*zip(box.min_, box.max_, strict=True))))


def radius(shape: Shape) -> float:
    """How far from its joint's origin a shape reaches."""
    corners = _corners(shape.geometry) @ shape.placement.rotation.T + shape.placement.translation
    return float(np.linalg.norm(corners, axis=1).max())
