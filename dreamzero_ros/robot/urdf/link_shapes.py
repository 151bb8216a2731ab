"""Loading every link's shapes into Pinocchio, or naming the link for which that fails.

ROS's parser passes over a link that has a flaw anywhere in it, and so drops its shapes. It is
therefore given only what collisions need, and what it returns is counted.
"""

from collections import Counter
from collections.abc import Iterable, Set
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal
from xml.etree import ElementTree

import coal
import numpy as np
import pinocchio

from dreamzero_ros.robot.profile import Arm
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.robot.urdf.kinematics import UrdfJoint
from dreamzero_ros.schema.errors import ProfileError

MAX_SHAPES = 512

_SMALLEST_MESH = 0.002
"""A mesh that is fewer metres across was scaled as if it were in millimetres."""


@dataclass(frozen=True, eq=False)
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
    ends_at_tip: bool = False
    """Whether these fingers reach hardly further than the tip, which stays above the floor."""


def load_shapes(description: Description, links: Set[str]) -> tuple[Any, list[Shape]]:
    """Pinocchio's kinematic model, and the shapes of `links`."""
    wanted = Counter({link: len(description.shapes[link]) for link in sorted(links)})
    if not 0 < wanted.total() <= MAX_SHAPES:
        raise ProfileError(
            f"robot_description has {wanted.total()} collision shapes; give 1 to {MAX_SHAPES}"
        )
    urdf = _bare_urdf(description, links)
    try:
        model = pinocchio.buildModelFromXML(urdf)
        loaded = pinocchio.buildGeomFromUrdfString(model, urdf, pinocchio.GeometryType.COLLISION)
    except (ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        owners = (link for link in wanted if any(f in cause for f in _meshes(description, link)))
        raise ProfileError(
            f"the shapes of {next(owners, 'robot_description')} do not load ({cause}); install "
            "the robot's meshes on this computer, and source their workspace"
        ) from error
    shapes = [_convex(model.frames[p.parentFrame].name, p) for p in loaded.geometryObjects]
    for link in wanted - Counter(shape.name for shape in shapes):
        raise ProfileError(
            f"a shape of {link} is not valid URDF, which `check_urdf` shows; correct it. A `scale` "
            "or a `size` takes three numbers"
        )
    return model, shapes


def hull(points: np.ndarray) -> Any:
    vertices = coal.StdVec_Vec3s()
    vertices.extend(np.unique(points.round(6), axis=0))
    # Qhull's joggling lets a flat mesh, such as a table top, have a hull too.
    convex = coal.ConvexBase.convexHull(vertices, True, "QJ")
    convex.computeLocalAABB()
    return convex


def corners(geometry: Any) -> np.ndarray:
    """Points whose hull contains the shape."""
    if isinstance(geometry, coal.ConvexBase):
        return np.array(geometry.points())
    box = geometry.aabb_local
    return np.array(list(product(*zip(box.min_, box.max_, strict=True))))


def radius(shape: Shape) -> float:
    """How far from its joint's origin a shape reaches."""
    points = corners(shape.geometry) @ shape.placement.rotation.T + shape.placement.translation
    return float(np.linalg.norm(points, axis=1).max())


def _meshes(description: Description, link: str) -> list[str]:
    meshes = (mesh for shape in description.shapes[link] for mesh in shape.iter("mesh"))
    return [name for mesh in meshes if (name := mesh.get("filename"))]


def _convex(link: str, part: Any) -> Shape:
    geometry = part.geometry.clone()
    if isinstance(geometry, coal.BVHModelBase):
        points = np.reshape(geometry.vertices(), (-1, 3)) * _metres_a_unit(part.meshPath)
        size = np.ptp(points, axis=0).max() if len(points) > 3 else 0
        if not size >= _SMALLEST_MESH:
            raise ProfileError(
                f"the mesh of {link} is {1000 * size:.2g} mm across; correct its `scale`, or "
                f"write `collisions: {{ignore: [{link}]}}`"
            )
        geometry = hull(points)
    geometry.computeLocalAABB()
    if not (geometry.aabb_local.max_ >= geometry.aabb_local.min_).all():
        raise ProfileError(f"a shape of {link} has a negative size; correct it")
    return Shape(link, "link", frozenset([link]), part.parentJoint, geometry, part.placement.copy())


def _metres_a_unit(path: str) -> float:
    """A COLLADA file states its unit. RViz and Gazebo apply it, and coal does not."""
    if not path.lower().endswith(".dae"):
        return 1.0
    try:
        unit = ElementTree.parse(path).find("{*}asset/{*}unit")
        return 1.0 if unit is None else float(unit.get("meter", 1))
    except (ElementTree.ParseError, ValueError) as error:
        raise ProfileError(f"cannot read the unit of {path} ({error}); export it again") from error


def _bare_urdf(description: Description, links: Set[str]) -> str:
    robot = ElementTree.Element("robot", name="robot")
    for name in sorted(description.links):
        link = ElementTree.SubElement(robot, "link", name=name)
        for shape in description.shapes[name] if name in links else ():
            collision = ElementTree.SubElement(link, "collision")
            collision.extend(child for child in shape if child.tag in ("origin", "geometry"))
    robot.extend(map(_bare_joint, description.joints.values()))
    return ElementTree.tostring(robot, "unicode")


def _bare_joint(joint: UrdfJoint) -> ElementTree.Element:
    """Pinocchio's own limits are never used, so every joint gets the same."""
    element = ElementTree.Element("joint", name=joint.name, type=joint.kind)
    rpy = pinocchio.rpy.matrixToRpy(joint.origin[:3, :3].copy())
    ElementTree.SubElement(element, "parent", link=joint.parent)
    ElementTree.SubElement(element, "child", link=joint.child)
    ElementTree.SubElement(element, "origin", xyz=_words(joint.origin[:3, 3]), rpy=_words(rpy))
    ElementTree.SubElement(element, "axis", xyz=_words(joint.axis))
    ElementTree.SubElement(element, "limit", effort="1", velocity="1")
    return element


def _words(numbers: Iterable[float]) -> str:
    return " ".join(str(float(number)) for number in numbers)
