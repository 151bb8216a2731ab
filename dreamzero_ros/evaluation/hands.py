"""The paths of hands as curves in millimetres and degrees, for `evaluate` and `review`."""

from collections.abc import Mapping

import numpy as np

from dreamzero_ros.data.episode import Episode
from dreamzero_ros.data.series import common_rows, nearest
from dreamzero_ros.robot import poses
from dreamzero_ros.robot.pose_arms import PoseArm, pose_arms
from dreamzero_ros.robot.profile import Arm
from dreamzero_ros.schema.reports import JointChunk
from dreamzero_ros.utils.rotations import angles_between, to_matrices

_UNITS = {"x": "mm", "y": "mm", "z": "mm", "about x": "°", "about y": "°", "about z": "°"}
_SCALES = np.repeat([1000, np.degrees(1)], 3)


class HandCurves:
    """One hand's position, and its turn from a first orientation."""

    def __init__(self, tip: str, first: np.ndarray) -> None:
        self.tip = tip
        self.units = {f"{tip} {name}": unit for name, unit in _UNITS.items()}
        self._unturn = np.eye(4)
        self._unturn[:3, :3] = first[:3, :3].T

    def of(self, path: np.ndarray) -> dict[str, np.ndarray]:
        """The values of each curve, for rows of poses."""
        values = poses.values_of(path @ self._unturn, "axis_angle") * _SCALES
        return dict(zip(self.units, values.T, strict=True))

    def series(self, times: np.ndarray, path: np.ndarray) -> dict[str, np.ndarray]:
        return {name: np.array([times, values]) for name, values in self.of(path).items()}

    def of_joints(self, arm: PoseArm, series: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The series of each curve, or none unless there is one of every joint."""
        times, positions = common_rows(series, [*arm.arm.joints, *arm.joints])
        return self.series(times, arm.from_root(positions)) if len(times) else {}

    def distances(
        self, first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The millimetres and the degrees by which two sets of these curves are apart."""
        one, other = (np.stack([own[name] for name in self.units], -1) for own in (first, second))
        turns = (to_matrices(np.radians(own[..., 3:]), "axis_angle") for own in (one, other))
        apart = np.linalg.norm((one - other)[..., :3], axis=-1)
        return apart, np.degrees(angles_between(*turns))


def curves_of(arm: PoseArm, episode: Episode) -> HandCurves:
    """For a source with joints. The turn counts from where the hand was first measured."""
    times, positions = common_rows(episode.measured, arm.joints)
    return HandCurves(arm.tip, arm.from_root(positions)[0] if len(times) else np.eye(4))


def add_hand_curves(episode: Episode) -> dict[str, str]:
    """Put each hand beside the joints in all that a recording holds. Returns the curves' units."""
    units: dict[str, str] = {}
    for arm in pose_arms(episode.profile, episode.urdf):
        curves = curves_of(arm, episode)
        units |= curves.units
        measured = episode.measured
        for chunk in episode.chunks.values():
            if set(arm.joints) <= {*chunk.targets, *measured}:
                then = {name: np.interp(chunk.observed, *own) for name, own in measured.items()}
                path = arm.from_root({**then, **chunk.targets})
                if len(path) == chunk.rows:
                    chunk.targets = {**chunk.targets, **curves.of(path)}
        episode.measured = {**measured, **curves.of_joints(arm, measured)}
        if arm.arm.joints.keys() <= episode.setpoints.keys():
            commands = curves.of_joints(arm, {**measured, **episode.setpoints})
            episode.setpoints = {**episode.setpoints, **commands}
    return units


class HandOnRobot:
    """A hand in a bag or a recording: where its joints were told to put it, and a chunk's poses."""

    def __init__(self, arm: PoseArm, episode: Episode) -> None:
        self._arm = arm
        self.curves = curves_of(arm, episode)
        self.recorded = self.curves.of_joints(arm, {**episode.measured, **episode.commanded})
        self.is_commanded = arm.arm.joints.keys() <= episode.commanded.keys()

    def predicted(self, chunk: JointChunk, measured: Mapping[str, float], _: float) -> np.ndarray:
        """The pose that a still hand would keep, and then the chunk's."""
        unknown = np.full((len(chunk.absolute), 4, 4), np.nan)
        return np.vstack([self._arm.from_root(measured), chunk.poses.get(self._arm.tip, unknown)])


class HandInDataSet:
    """A hand in a data set, which needs no joints. Its steps are added up into one path."""

    is_commanded = True

    def __init__(self, arm: Arm, episode: Episode) -> None:
        self._arm = arm
        self._times, actions = common_rows(episode.commanded, arm.pose_names("action"))
        self._start = np.eye(4)
        if arm.is_pose("state"):
            times, states = common_rows(episode.measured, arm.pose_names("state"))
            self._start = self._state(states)[0] if len(times) else self._start
        self._path = self._poses(self._start, actions) if len(self._times) else self._start[None]
        self.curves = HandCurves(str(arm.tip_link), self._path[0])
        self.recorded = self.curves.series(self._times, self._path) if len(self._times) else {}

    def predicted(
        self, chunk: JointChunk, measured: Mapping[str, float], time: float
    ) -> np.ndarray:
        """The pose that a still hand would keep, and then the chunk's."""
        row = int(nearest(self._times, np.array([time]))[0]) if len(self._times) else 0
        if self._arm.is_step("action"):
            still = self._path[row - 1] if row else self._start
        else:
            still = self._state(measured)[0] if self._arm.is_pose("state") else self._path[row]
        actions = dict(zip(chunk.joint_names, chunk.absolute.T, strict=True))
        return np.vstack([still[None], self._poses(still, actions)])

    def _state(self, values: Mapping[str, np.ndarray] | Mapping[str, float]) -> np.ndarray:
        table = np.column_stack([values[name] for name in self._arm.pose_names("state")])
        return poses.poses_of(table, self._arm.form("state"))

    def _poses(self, start: np.ndarray, actions: Mapping[str, np.ndarray]) -> np.ndarray:
        table = np.column_stack([actions[name] for name in self._arm.pose_names("action")])
        if self._arm.is_step("action"):
            return poses.after_steps(start, table, self._arm)
        return poses.poses_of(table, self._arm.form())
