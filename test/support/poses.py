"""Robots whose policies know only their hands, and the poses that Pinocchio gives those."""

import numpy as np
import pinocchio
from scipy.spatial.transform import Rotation

from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema import Chunk, Embodiment
from dreamzero_ros.sensing.capture import Capture
from support.rig import ScriptedPolicy

POSE = {"action_space": "pose", "rotation": "axis_angle"}
STEPS = {"action_space": "pose_step", "rotation": "euler_xyz", "step_frame": "tip"}
CONVENTIONS = {"poses": POSE, "steps": STEPS}


class Reference:
    """Pinocchio's kinematics of one arm in a profile."""

    def __init__(self, urdf, arm):
        self._model = pinocchio.buildModelFromXML(urdf)
        self._data = self._model.createData()
        self._arm = arm
        self._places = [self._model.joints[self._model.getJointId(n)].idx_q for n in arm.joints]

    def pose(self, position):
        """The tip's 4 × 4 transform to the arm's base_link."""
        arm = self._arm
        whole = np.zeros(self._model.nq)
        whole[self._places] = position
        pinocchio.framesForwardKinematics(self._model, self._data, whole)
        tip = self._frame(arm.tip_link) * pinocchio.SE3(np.eye(3), np.array(arm.tip_offset, float))
        return (self._frame(arm.base_link).inverse() * tip if arm.base_link else tip).homogeneous

    def path(self, positions):
        return np.array([self.pose(position) for position in positions])

    def _frame(self, link):
        return self._data.oMf[self._model.getFrameId(link, pinocchio.BODY)]


def written(poses, form):
    """Write rows of poses as a data set would, by each form's definition."""
    matrices = poses[:, :3, :3]
    turns = Rotation.from_matrix(matrices)
    kind, _, order = form.partition("_")
    if kind in ("euler", "intrinsic"):
        rotation = turns.as_euler(order if kind == "euler" else order.upper())
    elif kind == "quaternion":
        rotation = turns.as_quat()[:, ["xyzw".index(part) for part in order]]
    else:
        rotation = {
            "axis_angle": np.array([pinocchio.log3(matrix) for matrix in matrices]),
            "rotation_6d": np.hstack([matrices[:, 0], matrices[:, 1]]),
            "rotation_6d_columns": np.hstack([matrices[:, :, 0], matrices[:, :, 1]]),
            "matrix": matrices.reshape(-1, 9),
        }[form]
    return np.hstack([poses[:, :3, 3], rotation])


def as_actions(arm, path, measured, start=None):
    """The model's actions for rows of poses. The hand is at `measured`, and began at `start`."""
    form = arm.rotation
    if arm.action_space == "pose":
        origin = start if arm.pose_origin == "start" else np.eye(4)
        values = written(np.linalg.inv(origin) @ path, form)
        return values / np.repeat(arm.pose_units, [3, values.shape[1] - 3])
    before = np.vstack([measured[None], path[:-1]])
    steps = np.linalg.inv(before) @ path
    if arm.step_frame != "tip":
        steps[:, :3, 3] = path[:, :3, 3] - before[:, :3, 3]
        steps[:, :3, :3] = path[:, :3, :3] @ before[:, :3, :3].swapaxes(1, 2)
    values = written(steps, form)
    if arm.step_frame == "values":
        values = written(path, form) - written(before, form)
    values /= np.repeat(arm.step_units, [3, values.shape[1] - 3])
    if arm.step_frame == "tip_adjoint":
        unturn = Rotation.from_matrix(before[:, :3, :3]).inv()
        move, turn = values[:, :3], values[:, 3:] - np.cross(before[:, :3, 3], values[:, :3])
        values = np.hstack([unturn.apply(move), unturn.apply(turn)])
    return values


def with_poses(cell, convention, **changes):
    """A cell's profile in which each arm has this convention, under keys of its own."""
    keys = [{"key": f"seen_{i}", "action_key": f"told_{i}"} for i in range(2)]
    arms = [arm | own | convention for arm, own in zip(cell.content["arms"], keys, strict=False)]
    grippers = [each | {"key": f"grip_{i}"} for i, each in enumerate(cell.content["grippers"])]
    return cell.profile(arms=arms, grippers=grippers, **changes)


def binding_for(profile, urdf, training=None):
    """Bind a profile to a checkpoint that has just its keys."""
    groups = profile.keys, profile.action_keys
    states, actions = ({key: len(values) for key, values in own.items()} for own in groups)
    views = tuple(profile.cameras)
    tag = profile.embodiment or "robot"
    embodiment = Embodiment(tag, views, {}, states, actions, (), 24, profile.control_rate, True)
    return Binding(profile, embodiment, training).described(urdf)


def answer(binding, actions, positions, start=None):
    """The chunk that the policy node publishes for these actions."""
    capture = Capture(binding, 0, 0, 1, 0, 1, "a task", True, positions, {}, start)
    return capture.answer(Chunk(actions, np.zeros(actions.shape[1]), False), 0.0)


class PosePolicy(ScriptedPolicy):
    """Its script gives rows of poses and of the grippers' positions, for a cell's one arm."""

    def __init__(self, rig, script, latency, cell, convention):
        super().__init__(rig, self._joints, latency)
        self._pose_script = script
        self._binding = binding_for(with_poses(cell, convention), cell.urdf)
        self.reference = Reference(cell.urdf, self._binding.profile.arms[0])
        self.shortfalls = []

    @classmethod
    def repeating(cls, rig, script, latency, cell, convention):
        """For a script of joints, of which only the hand's poses are passed on."""
        size = len(cell.home)

        def poses(progress):
            rows = script(progress)
            return policy.reference.path(rows[:, :size]), rows[:, size]

        policy = cls(rig, poses, latency, cell, convention)
        return policy

    def _joints(self, progress):
        rig = self._rig
        path, grips = self._pose_script(progress)
        arm = self._binding.profile.arms[0]
        actions = as_actions(arm, path, self.reference.pose(rig.position))
        closures = [own.closure(grips) for own in rig.profile.grippers]
        state = rig.joint_state()
        measured = dict(zip(state.name, state.position, strict=True))
        chunk = answer(self._binding, np.column_stack([actions, *closures]), measured)
        self.shortfalls += filter(None, [chunk.shortfall])
        return chunk.absolute[:, [chunk.joint_names.index(name) for name in state.name]]
