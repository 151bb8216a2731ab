"""Where joint positions put a point on a link, and how that point moves with them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

_IDENTITY = np.eye(4)[None]
_NEXT = np.array([1, 2, 0])
"""For x, y and z, the axis that follows in a cross product."""
_PREVIOUS = np.array([2, 0, 1])
"""For x, y and z, the axis that comes before."""


@dataclass(frozen=True, eq=False)
class UrdfJoint:
    """One joint of a URDF. A limit that it does not state is infinite."""

    name: str
    kind: str
    parent: str
    child: str
    origin: np.ndarray
    """The 4 × 4 transform from the joint's frame to its parent link's."""
    axis: np.ndarray
    lower: float
    upper: float
    velocity: float
    mimic: tuple[str, float, float] | None
    """The joint that it follows, the multiplier and the offset."""

    def fixed_at(self, position: float) -> "UrdfJoint":
        twist = _twist(self)
        sine = position if self.kind == "prismatic" else np.sin(position)
        motion = np.eye(4) + sine * twist + (1 - np.cos(position)) * twist @ twist
        return replace(self, kind="fixed", origin=self.origin @ motion, mimic=None)


class Chain:
    """Forward kinematics from a URDF's root to one point, the tip.

    Positions are of the joints called `names`, in that order.
    """

    def __init__(
        self, joints: Sequence[UrdfJoint], offset: Sequence[float], names: Sequence[str]
    ) -> None:
        """`joints` run from the root to the tip's link, and `offset` is on that link."""
        moving = [joint for joint in joints if joint.kind != "fixed"]
        self._width = len(names)
        self._last: tuple[np.ndarray, tuple[np.ndarray, np.ndarray]] | None = None
        self._columns = [names.index(joint.name) for joint in moving]
        self._sliding = np.array([joint.kind == "prismatic" for joint in moving], bool)
        self._axes = np.array([joint.axis for joint in moving]).reshape(-1, 3)
        # Fixed joints are folded into the next one that moves, or into the tip.
        origins = []
        fixed = np.eye(4)
        for joint in joints:
            fixed = fixed @ joint.origin
            if joint.kind != "fixed":
                origins.append(fixed)
                fixed = np.eye(4)
        self._tip = fixed @ [*offset, 1]
        self._hand = np.column_stack([fixed[:, :3], self._tip])
        offsets = [*(origin[:3, 3] for origin in origins), self._tip[:3]]
        self.length = float(np.linalg.norm(offsets, axis=1).sum())
        """The distance from the root to the tip, by way of each joint."""
        # By Rodrigues' formula a joint's transform is origin · (I + sin q · K + (1 − cos q) · K²).
        self._origins = np.array(origins).reshape(-1, 4, 4)
        twists = np.array([_twist(joint) for joint in moving]).reshape(-1, 4, 4)
        self._first_order = self._origins @ twists
        self._second_order = self._first_order @ twists

    def tip(self, positions: np.ndarray) -> np.ndarray:
        """The tip for each of poses × joints, as poses × 3 in metres from the root."""
        return (self._frames(positions)[-1] @ self._tip)[:, :3]

    def poses(self, positions: np.ndarray) -> np.ndarray:
        """The 4 × 4 transform from the tip to the root, for each row. Its axes are its link's."""
        return self._frames(positions)[-1] @ self._hand

    def tip_and_jacobian(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The tip for one pose, and its Jacobian of 6 × joints: linear velocity, then angular."""
        # The workspace and the steering both ask about each step.
        if self._last is None or self._last[0] is not position:
            pose, jacobian = self.pose_and_jacobian(position)
            self._last = position, (pose[:3, 3], jacobian)
        return self._last[1]

    def pose_and_jacobian(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        frames = np.concatenate(self._frames(position[None]))
        pose = frames[-1] @ self._hand
        axes = (frames[1:, :3, :3] @ self._axes[:, :, None])[:, :, 0]
        sliding = self._sliding[:, None]
        jacobian = np.zeros((6, self._width))
        levers = pose[:3, 3] - frames[1:, :3, 3]
        jacobian[:3, self._columns] = np.where(sliding, axes, cross(axes, levers)).T
        jacobian[3:, self._columns] = (axes * ~sliding).T
        return pose, jacobian

    def _frames(self, positions: np.ndarray) -> list[np.ndarray]:
        """The transforms, each poses × 4 × 4, of the root and then of each joint that moves."""
        values = positions[:, self._columns].T[:, :, None, None]
        sine = np.where(self._sliding[:, None, None, None], values, np.sin(values))
        transforms = (
            self._origins[:, None]
            + sine * self._first_order[:, None]
            + (1 - np.cos(values)) * self._second_order[:, None]
        )
        frames = [_IDENTITY.repeat(len(positions), axis=0)]
        for transform in transforms:
            frames.append(frames[-1] @ transform)
        return frames


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The cross products of two n × 3 arrays. For a few, `numpy.cross` is several times slower."""
    return a.take(_NEXT, 1) * b.take(_PREVIOUS, 1) - a.take(_PREVIOUS, 1) * b.take(_NEXT, 1)


def _twist(joint: UrdfJoint) -> np.ndarray:
    """The 4 × 4 generator of the joint's motion. For a sliding joint, its square is zero."""
    x, y, z = joint.axis
    twist = np.zeros((4, 4))
    if joint.kind == "prismatic":
        twist[:3, 3] = joint.axis
    else:
        twist[:3, :3] = [[0, -z, y], [z, 0, -x], [-y, x, 0]]
    return twist
