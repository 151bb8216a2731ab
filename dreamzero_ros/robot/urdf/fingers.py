"""One shape for all the places that a hand's fingers can take.

So the checks hold whatever the gripper does, and it never has to wait for them.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import coal
import numpy as np
import pinocchio

from dreamzero_ros.robot.profile import Arm, Profile
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.robot.urdf.link_shapes import Shape, corners, hull
from dreamzero_ros.schema.errors import ProfileError

_FINGER_POSES = 5
"""At so many openings the fingers are sampled for their hull."""
_TIP_RADIUS = 0.02
"""A part of the hand that is this many metres from the tip is a fixed jaw or a tool."""
_SMALLEST_GRIPPER = 0.06
"""Metres. A shorter gap before the tip, or a smaller part on the flange, is no gripper."""


class Hand:
    """What the last joint of an arm carries. Points are in that joint's frame."""

    def __init__(self, arm: Arm, profile: Profile, description: Description, model: Any) -> None:
        self._arm = arm
        self._description = description
        self._model = model
        self._driven = {model.getJointId(name) for name in profile.driven_joints}
        self._joint = max(model.getJointId(name) for name in arm.joints)
        self._grippers = [each.joint for each in profile.grippers if profile.arm_of(each) is arm]
        self._tip: np.ndarray | None = None
        if arm.tip_link in description.links:
            frame = model.frames[model.getBodyId(arm.tip_link)]
            if frame.parentJoint == self._joint:
                self._tip = frame.placement.act(np.array(arm.tip_offset, float))

    def merge_fingers(self, shapes: Sequence[Shape]) -> list[Shape]:
        """Replace the fingers among the robot's shapes. Raises ProfileError if they are missing."""
        if self._arm.tool_radius is None:
            self._refuse_bare_flange(shapes)
        parts = [shape for shape in shapes if self._is_finger(shape)]
        merged = [shape for shape in shapes if shape not in parts]
        if parts:
            merged.append(self._fingers({part.name for part in parts}, self._swept(parts)))
        return merged + self._tool(merged)

    def _carries(self, shape: Shape) -> bool:
        """Whether this is the last driven joint that moves a shape."""
        driven = [joint for joint in self._model.supports[shape.joint] if joint in self._driven]
        return driven[-1:] == [self._joint]

    def _is_finger(self, shape: Shape) -> bool:
        if shape.joint != self._joint:
            return self._carries(shape)
        return self._tip is not None and _gap(shape, self._tip)[0] <= _TIP_RADIUS

    def _refuse_bare_flange(self, shapes: Sequence[Shape]) -> None:
        flange = self._description.joints[self._model.names[self._joint]].child
        mounted = [shape for shape in shapes if self._carries(shape) and shape.name != flange]
        size = max((np.ptp(corners(shape.geometry), axis=0).max() for shape in mounted), default=0)
        for joint in self._grippers:
            if joint not in self._description.joints and size < _SMALLEST_GRIPPER:
                raise _no_gripper(f"it has no joint {joint}")

    def _swept(self, parts: Sequence[Shape]) -> np.ndarray:
        """The corners of the parts at each opening."""
        data = self._model.createData()
        points = []
        for configuration in self._openings():
            pinocchio.forwardKinematics(self._model, data, configuration)
            for part in parts:
                pose = data.oMi[self._joint].actInv(data.oMi[part.joint] * part.placement)
                points.append(corners(part.geometry) @ pose.rotation.T + pose.translation)
        return np.vstack(points)

    def _openings(self) -> Iterator[np.ndarray]:
        """Configurations that take every joint with a range from one end to the other."""
        model = self._model
        joints = [joint for joint in self._description.joints.values() if joint.kind != "fixed"]
        ranged = [joint for joint in joints if np.isfinite(joint.upper - joint.lower)]
        for share in np.linspace(0, 1, _FINGER_POSES):
            positions = {j.name: j.lower + share * (j.upper - j.lower) for j in ranged}
            for joint in joints:
                if joint.mimic:
                    leader, multiplier, offset = joint.mimic
                    positions[joint.name] = multiplier * positions.get(leader, 0.0) + offset
            values = np.zeros(model.nv)
            for name, position in positions.items():
                values[model.idx_vs[model.getJointId(name)]] = position
            yield pinocchio.integrate(model, pinocchio.neutral(model), values)

    def _tool(self, shapes: Sequence[Shape]) -> list[Shape]:
        """A prism from the nearest shape to the tip, for a gripper that the URDF lacks."""
        arm = self._arm
        tip = np.zeros(3) if self._tip is None else self._tip
        gaps = [_gap(shape, tip) for shape in shapes if shape.joint == self._joint]
        gap, root = min(gaps, key=lambda each: each[0], default=(np.linalg.norm(tip), 0 * tip))
        # A link's origin may lie behind its shape, within the link before.
        length = gap if np.linalg.norm(tip) > np.linalg.norm(root) else 0
        if arm.tool_radius is None:
            if length > _SMALLEST_GRIPPER:
                raise _no_gripper(f"the tip is {100 * length:.0f} cm beyond its last shape")
            return []
        if length <= _TIP_RADIUS:
            raise ProfileError(
                f"tool_radius has no effect, since the tip on {arm.tip_link} is not beyond the "
                "hand's shapes; put it at the fingertips with `tip_offset`"
            )
        # The corners of an octagon whose sides touch the tool's circle.
        angles = np.arange(8)[:, None] * np.pi / 4
        _, across, up = np.linalg.svd((tip - root)[None])[2]
        ring = (np.cos(angles) * across + np.sin(angles) * up) / np.cos(np.pi / 8)
        points = np.vstack([end + arm.tool_radius * ring for end in (root, tip)])
        return [self._fingers({str(arm.tip_link)}, points)]

    def _fingers(self, links: set[str], points: np.ndarray) -> Shape:
        middle = (points.min(axis=0) + points.max(axis=0)) / 2
        outwards = middle / (np.linalg.norm(middle) or 1)
        overhang = np.inf if self._tip is None else ((points - self._tip) @ outwards).max()
        return Shape(
            name=min(links),
            kind="fingers",
            links=frozenset(links),
            joint=self._joint,
            geometry=hull(points),
            placement=pinocchio.SE3.Identity(),
            ends_at_tip=overhang <= _TIP_RADIUS,
        )


def _gap(shape: Shape, point: np.ndarray) -> tuple[float, np.ndarray]:
    """The metres from a shape to a point in its joint's frame, and the shape's nearest point."""
    result = coal.DistanceResult()
    pose = coal.Transform3s(shape.placement.rotation, shape.placement.translation)
    place = coal.Transform3s(point)
    coal.distance(shape.geometry, pose, coal.Sphere(0), place, coal.DistanceRequest(), result)
    return result.min_distance, result.getNearestPoint1().copy()


def _no_gripper(evidence: str) -> ProfileError:
    return ProfileError(
        f"robot_description lacks the gripper: {evidence}. Add the gripper there, or give the arm "
        "its length and half its width, as in `tip_offset: [0, 0, 0.16]` and `tool_radius: 0.07`"
    )
