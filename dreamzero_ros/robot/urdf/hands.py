"""Where joint positions put each hand, and where a chunk grasps and releases."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dreamzero_ros.robot.profile import Gripper, Profile
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.schema import ProfileError
from dreamzero_ros.schema.reports import JointChunk


class HandPath(NamedTuple):
    """A hand's way in a chunk, and where it closes and opens: points × 3, from the URDF's root."""

    points: np.ndarray
    grasps: np.ndarray
    releases: np.ndarray


class Hands:
    """The hands of the arms that have a `tip_link`. Grippers belong to the arms in order."""

    def __init__(self, profile: Profile, description: Description) -> None:
        self._names = profile.joint_names
        arms = [(index, arm) for index, arm in enumerate(profile.arms) if arm.tip_link]
        if not arms:
            raise ProfileError("no arm has a tip_link; give it one in the robot profile")
        self._chains = [
            description.chain(str(arm.tip_link), arm.tip_offset, self._names) for _, arm in arms
        ]
        self.reach = max(chain.length for chain in self._chains)
        """No hand gets further from the root than this, in metres, unless it slides."""
        self._grippers = [profile.grippers[index : index + 1] for index, _ in arms]

    def tips(self, positions: Mapping[str, float]) -> np.ndarray:
        """Where the joint positions put each tip, as hands × 3 in metres from the URDF's root."""
        pose = np.array([[positions[name] for name in self._names]])
        return np.vstack([chain.tip(pose) for chain in self._chains])

    def planned(self, chunk: JointChunk, measured: Mapping[str, float]) -> list[HandPath]:
        """Each hand's path in a chunk. Joints that it does not command stay as `measured`."""
        columns = dict(zip(chunk.joint_names, chunk.absolute.T, strict=True))
        still = np.ones(len(chunk.absolute))
        poses = {name: columns.get(name, measured[name] * still) for name in self._names}
        paths = []
        for chain, grippers in zip(self._chains, self._grippers, strict=True):
            points = chain.tip(np.transpose(list(poses.values())))
            changes = np.zeros(len(points))
            for gripper in grippers:
                changes += _changes(gripper, measured[gripper.joint], poses[gripper.joint])
            paths.append(HandPath(points, points[changes > 0], points[changes < 0]))
        return paths


def _changes(gripper: Gripper, measured: float, targets: np.ndarray) -> np.ndarray:
    """For each row: 1 if it closes the gripper, −1 if it opens it, or 0. Hysteresis applies."""
    closed = [gripper.closure(measured) > 0.5]
    for closure in gripper.closure(targets):
        closed.append(closure > 0.5 if abs(closure - 0.5) >= gripper.hysteresis else closed[-1])
    return np.diff(np.array(closed, int))
