"""Keeping a hand's tip inside a box."""

import numpy as np

from dreamzero_ros.motion.limits.limit import Constraint, Limit
from dreamzero_ros.robot.profile import Arm
from dreamzero_ros.robot.urdf.kinematics import Chain

_MARGIN = 0.002
"""Smoothing cuts corners in joint space, which moves the tip by well under this many metres."""


class WorkspaceLimit(Limit):
    """Keeps one arm's tip above its floor and between the sides of its workspace."""

    def __init__(self, arm: Arm, chain: Chain) -> None:
        workspace = arm.workspace
        assert workspace is not None
        # Each side has a name, an axis, the sign of the way inwards, and its place on that axis.
        sides = []
        if arm.floor is not None:
            sides.append(("floor", 2, 1, arm.floor))
        for axis, ends in enumerate((workspace.x, workspace.y, workspace.z)):
            for inwards, end in zip((1, -1), ends or (), strict=False):
                sides.append((f"wall at {'xyz'[axis]} = {end:g}", axis, inwards, end))
        self._chain = chain
        self._pairs = [(str(arm.tip_link), f"the workspace's {side[0]}") for side in sides]
        self._normals = np.array([inwards * np.eye(3)[axis] for _, axis, inwards, _ in sides])
        self._offsets = np.array([inwards * end + _MARGIN for _, _, inwards, end in sides])

    def constraint(self, position: np.ndarray, velocity: np.ndarray) -> list[Constraint]:
        tip, jacobian = self._chain.tip_and_jacobian(position)
        distances = self._distances(tip).tolist()
        walls = zip(self._pairs, distances, self._normals @ jacobian[:3], strict=True)
        return [
            Constraint("workspace", pair, distance, gradient, tip)
            for pair, distance, gradient in walls
        ]

    def permits(self, path: np.ndarray) -> bool:
        """An arm outside the box may move, but not further out."""
        distances = self._distances(self._chain.tip(path))
        return bool((distances >= np.minimum(distances[0], 0) - 1e-12).all())

    def _distances(self, tips: np.ndarray) -> np.ndarray:
        """The metres from each tip to each side, which are negative outside."""
        return tips @ self._normals.T - self._offsets
