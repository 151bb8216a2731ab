"""Where joint positions put each hand, and where a chunk grasps and releases."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dreamzero_ros.robot.description import Description
from dreamzero_ros.robot.profile import Gripper, Profile
from dreamzero_ros.schema import ProfileError
from dreamzero_ros.schema.reports import JointChunk


class HandPath(NamedTuple):
    """Each is points × 3, in metres from the URDF's root."""

    points: np.ndarray
    grasps: np.ndarray
    releases: np.ndarray


class Hands:
    """One for each arm with a `tip_link`. Grippers belong to the arms in the profile's order."""

    def __init__(self, profile: Profile, description: Description) -> None:
        self._names = profile.joint_names
        self.frame = description.root
        arms = [(index, arm) for index, arm in enumerate(profile.arms) if arm.tip_link]
        if not arms:
            raise ProfileError("no arm has a tip_link; give it one in the robot profile")
        self._chains = [
            description.chain(str(arm.tip_link), arm.tip_offset, self._names) for _, arm in arms
        ]
        self._grippers = [profile.grippers[index : index + 1] for index, _ in arms]

    def tips(self, positions: Mapping[str, float]) -> np.ndarray:
        """Hands × 3."""
        pose = np.array([[positions[name] for name in self._names]])
        return np.vstack([chain.tip(pose) for chain in self._chains])

    def planned(self, chunk: JointChunk, measured: Mapping[str, float]) -> list[HandPath]:
        """Joints that the chunk does not command stay as `measured`."""
        columns = dict(zip(chunk.joint_names, chunk.absolute.T, strict=True))
        still = np.ones(len(chunk.absolute))
        poses = {name: columns.get(name, measured[name] * still) for name in self._names}
        paths = []
        for chain, grippers in zip(self._chains, self._grippers, strict=True):
            points = chain.tip(np.transpose(list(poses.values())))
            changes = sum(
                (_changes(g, measured[g.joint], poses[g.joint]) for g in grippers), 0 * still
            )
            paths.append(HandPath(points, points[changes > 0], points[changes < 0]))
        return paths


def _changes(gripper: Gripper, measured: float, targets: np.ndarray) -> np.ndarray:
    """1 at each row that closes it, and -1 at each that opens it, with its hysteresis."""
    closed = [gripper.closure(measured) > 0.5]
    for closure in gripper.closure(targets):
        closed.append(closure > 0.5 if abs(closure - 0.5) >= gripper.hysteresis else closed[-1])
    return np.diff(np.array(closed, int))
