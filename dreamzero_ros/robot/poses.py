"""Poses and steps as a data set writes them. A pose is a 4 × 4 transform.

Values are a position in metres and then a rotation, with any angles in radians. Arrays may have
leading axes, of which the first is the rows where a function speaks of those.
"""

import numpy as np

from dreamzero_ros.robot.profile.conventions import Convention
from dreamzero_ros.utils.rotations import from_matrices, to_matrices, unwrapped


def poses_of(values: np.ndarray, form: str) -> np.ndarray:
    return _joined(values[..., :3], to_matrices(values[..., 3:], form))


def values_of(poses: np.ndarray, form: str) -> np.ndarray:
    return np.concatenate([poses[..., :3, 3], from_matrices(poses[..., :3, :3], form)], axis=-1)


def smooth_values_of(poses: np.ndarray, form: str) -> np.ndarray:
    """For rows of poses that follow one another, values that do not leap."""
    values = values_of(poses, form)
    return np.hstack([values[:, :3], unwrapped(values[:, 3:], form)])


def after_steps(start: np.ndarray, steps: np.ndarray, convention: Convention) -> np.ndarray:
    """The pose after each row of `steps`. The first follows `start`."""
    form = convention.form()
    if convention.step_frame == "values":
        return poses_of(values_of(start, form) + steps.cumsum(axis=0), form)
    poses = [start]
    for step, motion in zip(steps, poses_of(steps, form), strict=True):
        pose = poses[-1]
        if convention.step_frame == "tip":
            poses.append(pose @ motion)
            continue
        if convention.step_frame == "tip_adjoint":
            motion = poses_of((_adjoint(pose, convention) @ step[..., None])[..., 0], form)
        turned = motion[..., :3, :3] @ pose[..., :3, :3]
        poses.append(_joined(pose[..., :3, 3] + motion[..., :3, 3], turned))
    return np.array(poses[1:])


def steps_to(start: np.ndarray, poses: np.ndarray, convention: Convention) -> np.ndarray:
    """The steps that lead from `start` through rows of `poses`."""
    form = convention.form()
    path = np.concatenate([start[None], poses])
    if convention.step_frame == "values":
        return np.diff(smooth_values_of(path, form), axis=0)
    before = path[:-1]
    if convention.step_frame == "tip":
        return values_of(np.linalg.inv(before) @ poses, form)
    turns = poses[:, :3, :3] @ before[:, :3, :3].swapaxes(1, 2)
    steps = values_of(_joined(poses[:, :3, 3] - before[:, :3, 3], turns), form)
    if convention.step_frame == "tip_adjoint":
        return np.linalg.solve(_adjoint(before, convention), steps[..., None])[..., 0]
    return steps


def _adjoint(pose: np.ndarray, convention: Convention) -> np.ndarray:
    """RLinf's map from a step at the tip to one at the base.

    Unlike a plain change of frame, it adds a turn to each move: the cross product of the hand's
    position with that move. It does so in the model's units, and its data is recorded likewise.
    """
    metres, radians = convention.step_units
    rotation = pose[..., :3, :3]
    adjoint = np.zeros((*pose.shape[:-2], 6, 6))
    adjoint[..., :3, :3] = adjoint[..., 3:, 3:] = rotation
    adjoint[..., 3:, :3] = radians / metres * np.cross(pose[..., :3, 3:], rotation, axis=-2)
    return adjoint


def _joined(positions: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    poses = np.zeros((*rotations.shape[:-2], 4, 4))
    poses[..., :3, :3] = rotations
    poses[..., :3, 3] = positions
    poses[..., 3, 3] = 1
    return poses
