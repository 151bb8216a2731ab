"""A URDF's collision shapes as convex bodies in Pinocchio, with the profile's obstacles.

Pinocchio is optional, so import this module only where its absence is handled.
"""

from dataclasses import replace

import coal
import numpy as np
import pinocchio

from dreamzero_ros.robot.profile import Arm, Profile
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.robot.urdf.fingers import Hand
from dreamzero_ros.robot.urdf.link_shapes import Shape, load_shapes
from dreamzero_ros.robot.urdf.undriven import checked_links
from dreamzero_ros.schema.errors import ProfileError

_BARE_LINK = 0.02
"""A link that reaches further than this to its next joint is no mere frame."""


class CollisionModel:
    """The kinematic model, and every shape that collision checking knows."""

    def __init__(self, profile: Profile, description: Description) -> None:
        """In `description`, only the driven joints and the fingers may still move any shape."""
        self.model, loaded = load_shapes(description, checked_links(profile, description))
        self.data = self.model.createData()
        self._neutral = pinocchio.neutral(self.model)
        self.joints = [self.model.getJointId(name) for name in profile.driven_joints]
        """Pinocchio's numbers of the driven joints."""
        self.columns = np.array([self.model.idx_vs[joint] for joint in self.joints])
        """Their columns in a Jacobian."""
        _refuse_bare_links(profile, description)
        bases = {description.joints[name].parent for name in profile.driven_joints}
        self.shapes = [
            shape if shape.joint or shape.name in bases else replace(shape, kind="surroundings")
            for shape in loaded
        ]
        for arm in profile.driven_arms:
            self.shapes = Hand(arm, profile, description, self.model).merge_fingers(self.shapes)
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


def _obstacles(profile: Profile) -> list[Shape]:
    """The profile's boxes, and a floor for each arm that has one."""
    shapes = []
    for name, box in profile.collisions.boxes.items():
        lower, upper = np.transpose([box.x, box.y, box.z])
        placement = pinocchio.SE3(np.eye(3), (lower + upper) / 2)
        shapes.append(Shape(name, "box", frozenset([name]), 0, coal.Box(upper - lower), placement))
    for arm in profile.driven_arms:
        if arm.floor is not None:
            below = coal.Halfspace(np.array([0.0, 0.0, 1.0]), arm.floor)
            names = frozenset(["floor"])
            shapes.append(
                Shape("the floor", "floor", names, 0, below, pinocchio.SE3.Identity(), arm)
            )
    return shapes


def _refuse_bare_links(profile: Profile, description: Description) -> None:
    """Raise ProfileError for a part of an arm that has no shape."""
    joints = description.joints.values()
    covered = {*description.shapes, *profile.collisions.ignored_links}
    # Some makers put a link's shapes on another that is fixed to it.
    covered |= {
        joint.parent for joint in joints if joint.kind == "fixed" and joint.child in covered
    }
    long = [j for j in joints if j.kind != "fixed" and np.linalg.norm(j.origin[:3, 3]) > _BARE_LINK]
    solid = {joint.parent for joint in long}
    solid |= {description.joints[name].child for name in profile.driven_joints}
    for link in sorted(solid - covered):
        if any(joint.name in profile.driven_joints for joint in description.joints_to(link)):
            raise ProfileError(
                f"{link} has no shape; give it a <collision> in robot_description or, if it is "
                f"only a frame, write `collisions: {{ignore: [{link}]}}`"
            )
