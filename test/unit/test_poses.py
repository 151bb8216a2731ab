"""Poses and steps against Pinocchio's kinematics, and where the solver stops short."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("pinocchio", reason="Pinocchio is not installed")

from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema import ProfileError, TrainingData
from dreamzero_ros.utils.rotations import COMPONENTS, angles_between, size_of
from support import cells
from support.poses import (
    POSE,
    STEPS,
    Reference,
    answer,
    as_actions,
    binding_for,
    with_poses,
    written,
)
from support.reference import assert_close

CELLS = {name: cache(make) for name, make in cells.CELLS.items()}
SPACES = [
    {"action_space": "pose"},
    {"action_space": "pose", "pose_origin": "start"},
    *(
        {"action_space": "pose_step", "step_frame": frame}
        for frame in ("base", "tip", "tip_adjoint", "values")
    ),
]
ROWS = np.arange(1, 25)[:, None] / 24


class Arm:
    """A cell's first arm under a convention, with Pinocchio's opinion of it."""

    def __init__(self, name, convention, training=None):
        self.cell = CELLS[name]()
        self.profile = with_poses(self.cell, convention)
        self.arm = self.profile.arms[0]
        self.binding = binding_for(self.profile, self.cell.urdf, training)
        self.reference = Reference(self.cell.urdf, self.arm)

    def named(self, position, finger=0.04):
        fingers = {gripper.joint: finger for gripper in self.profile.grippers}
        return dict(zip(self.arm.joints, position, strict=True)) | fingers

    def chunk(self, path, position, grip=0.0, finger=0.04):
        actions = as_actions(self.arm, path, self.reference.pose(position))
        grips = [np.broadcast_to(grip, len(path)) for _ in self.profile.grippers]
        return answer(
            self.binding, np.column_stack([actions, *grips]), self.named(position, finger)
        )

    def assert_reaches(self, joints, path):
        reached = self.reference.path(joints[:, : len(self.arm.joints)])
        assert np.linalg.norm((reached - path)[:, :3, 3], axis=1).max() < 1e-4
        assert angles_between(reached[:, :3, :3], path[:, :3, :3]).max() < 1e-3


@cache
def ur5():
    return Arm("ur5", POSE)


def disguised(values, form, generator):
    """The same rotations, with either sign of each quaternion and any turn of each angle."""
    values = values.copy()
    if form.startswith("quaternion"):
        values[:, 3:] *= generator.choice([-1.2, -1, 0.9], (len(values), 1))
    elif form.startswith(("euler", "intrinsic")):
        values[:, 3:] += 2 * np.pi * generator.integers(-1, 2, (len(values), 3))
    return values


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["panda", "ur5"])
@pytest.mark.parametrize("space", SPACES, ids=lambda space: "-".join(space.values()))
def test_every_space_and_rotation_gives_pinocchios_poses(name, space):
    needs_angles = space.get("step_frame") in ("tip_adjoint", "values")
    forms = [form for form in COMPONENTS if size_of(form) == 3 or not needs_angles]
    if space.get("step_frame") == "tip_adjoint":  # Angles such as z, y and z are no small vector.
        forms = [form for form in forms if form[-1] != form[-3]]
    for index, form in enumerate(forms):
        generator = np.random.default_rng(index)
        units = "step_units" if "step_frame" in space else "pose_units"
        others = {units: [0.03, 0.1 if size_of(form) == 3 else 1]} if index % 2 else {}
        others |= {"base_link": "base"} if name == "ur5" and index % 3 else {}
        robot = Arm(name, space | others | {"rotation": form, "state_space": "pose"})
        arm, home = robot.arm, robot.cell.home
        # A hand that points down has a roll of ±π, so these paths cross the wrap of an angle.
        start, now, end = home + generator.uniform(-0.3, 0.3, (3, len(home)))
        joints = now + ROWS * (end - now)
        path = robot.reference.path(joints)
        began, measured = robot.reference.path([start, now])
        actions = as_actions(arm, path, measured, began)
        if units not in others and arm.step_frame != "tip_adjoint":
            actions = disguised(actions, form, generator)
        grips = np.zeros((24, len(robot.profile.grippers)))
        positions = robot.named(now)
        chunk = answer(robot.binding, np.hstack([actions, grips]), positions, robot.named(start))
        assert chunk.shortfall is None, (form, chunk.shortfall)
        assert list(chunk.joint_names) == robot.profile.joint_names
        robot.assert_reaches(chunk.absolute, path)
        if name == "ur5":  # It has only one solution nearby.
            assert_close(chunk.absolute, joints, 1e-3)

        state = robot.binding.state(positions, robot.named(start))["seen_0"]
        seen = arm.model_copy(update={"action_space": "pose"})
        (expected,) = as_actions(seen, measured[None], measured, began)
        if form.startswith("quaternion"):
            expected[3:] *= np.sign(expected[3:] @ state[3:])
        assert_close(state, expected, 1e-7)


@pytest.mark.parametrize("space", SPACES, ids=lambda space: "-".join(space.values()))
def test_exported_actions_lead_back_to_their_joints(space):
    robot = Arm("ur5", space | {"rotation": "euler_xyz"})
    home = robot.cell.home
    joints = home + ROWS * [0.3, 0.2, -0.3, 0.4, 0.3, 1.5]
    (hand,) = robot.binding.pose_arms
    values = hand.values("action", robot.named(joints.T), robot.named(home))
    table = np.column_stack(list(values.values()))
    assert abs(np.diff(table, axis=0)).max() < 0.2  # No angle wraps.
    assert_close(answer(robot.binding, table, robot.named(home)).absolute, joints, 1e-3)


@pytest.mark.parametrize(
    ("form", "turn"),
    [
        ("quaternion_xyzw", lambda rotation: -rotation),
        ("euler_xyz", lambda rotation: rotation - 2 * np.pi * np.sign(rotation) * [1, 0, 0]),
        ("axis_angle", lambda rotation: rotation * (1 - 2 * np.pi / np.linalg.norm(rotation))),
    ],
)
def test_the_state_has_the_sign_and_the_turn_that_training_had(form, turn):
    convention = {"state_space": "pose", "rotation": form}
    position = CELLS["ur5"]().home + 0.1
    (usual,) = written(Arm("ur5", convention).reference.path([position]), form)
    for rotation in (usual[3:], turn(usual[3:])):
        trained = np.append(usual[:3], rotation)
        training = TrainingData({"seen_0": trained + np.array([[-0.2], [0.2]])})
        robot = Arm("ur5", convention, training)
        assert_close(robot.binding.state(robot.named(position))["seen_0"], trained, 1e-9)


@pytest.mark.heavy
@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_a_ur_never_flips_its_elbow_or_wrist_nor_leaves_its_ranges(seed):
    robot = ur5()
    generator = np.random.default_rng(seed)
    start = generator.uniform(-3, 3, 6)
    joints = start + ROWS * generator.uniform(-3, 3, 6)
    path = robot.reference.path(joints)
    chunk = robot.chunk(path, start)
    rows = np.vstack([start, chunk.absolute])
    assert (np.ptp(np.sign(rows[:, [2, 4]]), axis=0) == 0).all()
    assert abs(rows).max() <= 3.12 + 1e-9
    assert abs(np.diff(rows, axis=0)).max() <= 0.5
    reached = int(np.diff(rows, axis=0).any(axis=1).sum())
    assert (reached == 24) == (chunk.shortfall is None)
    if reached:
        robot.assert_reaches(chunk.absolute[:reached], path[:reached])


@pytest.mark.parametrize(
    ("name", "way", "words"),
    [
        ("ur5", [0, 0, 0, 0, 2.5, 0], "another singularity"),
        ("ur5", [0, 1, -2.5, 0, 0, 0], "stretched out"),
        ("ur5", [0, 0, 0, 0, 0, 4], "wrist_3_joint would leave its range"),
        ("ur5", [20, 0, 0, 0, 0, 0], "would leap"),
    ],
)
def test_it_stops_short_and_says_why(name, way, words):
    robot = Arm(name, STEPS)
    joints = robot.cell.home + ROWS * way
    chunk = robot.chunk(robot.reference.path(joints), robot.cell.home)
    assert (chunk.shortfall.code, chunk.shortfall.subjects) == ("unreachable", ("tool0",))
    assert words in chunk.shortfall.text
    row = int(chunk.shortfall.text.partition("row ")[2].partition(",")[0])
    last = joints[row - 1] if row else robot.cell.home
    assert_close(chunk.absolute, [*joints[:row], *[last] * (24 - row)], 2e-3)


def test_a_grip_out_of_reach_is_withheld_and_one_before_it_is_not():
    robot = Arm("panda", POSE)
    home = robot.cell.home
    path = robot.reference.path([home] * 24)
    path[:, 0, 3] += 0.8 * ROWS[:, 0]
    chunk = robot.chunk(path, home, grip=np.arange(24) >= 20)
    assert chunk.shortfall
    assert (chunk.absolute[:, 7] == 0.04).all()
    assert (robot.chunk(path, home, grip=np.arange(24) >= 2).absolute[2:, 7] == 0).all()


def test_a_seventh_joint_makes_up_for_one_at_the_end_of_its_range():
    robot = Arm("panda", POSE)
    start = np.append(robot.cell.home[:6], 2.8)
    path = robot.reference.path(start + ROWS * np.eye(7)[6] * 0.25)
    chunk = robot.chunk(path, start)
    robot.assert_reaches(chunk.absolute, path)
    assert chunk.absolute[:, 6].max() == pytest.approx(2.8973 - 0.02)


def test_two_arms_each_follow_their_own_base_and_stop_together():
    cell = CELLS["two pandas"]()
    arms = [
        arm | POSE | {"key": "state", "action_key": "action", "base_link": f"{side}_link0"}
        for arm, side in zip(cell.content["arms"], ("left", "right"), strict=True)
    ]
    grippers = [each | {"key": "state"} for each in cell.content["grippers"]]
    fingers = [each["joint"] for each in grippers]
    order = {"action": ["pose", fingers[0], "pose", fingers[1]]}
    profile = cell.profile(arms=arms, grippers=grippers, order=order)
    binding = binding_for(profile, cell.urdf)
    positions = dict(zip(profile.joint_names, [*cell.home, 0.04, 0.04], strict=True))
    references = [Reference(cell.urdf, arm) for arm in profile.arms]
    paths = [own.path(cell.home[:7] + ROWS * (0.2 - 0.4 * i)) for i, own in enumerate(references)]

    def chunk():
        left, right = (written(path, "axis_angle") for path in paths)
        return answer(binding, np.hstack([left, 0 * ROWS, right, ROWS > 0.8]), positions)

    rows = chunk().absolute
    for own, path, joints in zip(references, paths, (rows[:, :7], rows[:, 8:15]), strict=True):
        assert_close(own.path(joints), path, 1e-3)
    assert (rows[-1, 7], rows[-1, 15]) == (0.04, 0)
    paths[0][10:, 2, 3] += 1
    assert_close(chunk().absolute, rows[np.minimum(np.arange(24), 9)], 1e-12)


@pytest.mark.parametrize("value", [np.nan, np.inf, 0])
def test_values_that_are_no_pose_give_a_chunk_that_is_not_finite(value):
    robot = Arm("ur5", {"action_space": "pose", "rotation": "quaternion_wxyz"})
    actions = written(robot.reference.path([robot.cell.home] * 24), "quaternion_wxyz")
    actions[5, 3:] = value
    assert np.isnan(answer(robot.binding, actions, robot.named(robot.cell.home)).absolute).all()


@pytest.mark.parametrize(
    ("convention", "words"),
    [
        ({"action_space": "pose"}, "say how the data writes a `rotation`"),
        (POSE | {"rotation": "rpy"}, "give euler_xyz"),
        (STEPS | {"step_frame": None}, "say in which frame"),
        (POSE | {"step_frame": "tip"}, "step_frame has no effect"),
        (STEPS | {"pose_origin": "start"}, "pose_origin has no effect"),
        ({"rotation": "axis_angle"}, "rotation has no effect"),
        (POSE | {"rotation": "rotation_6d", "pose_units": [1, 0.1]}, "its unit must be 1"),
        (STEPS | {"rotation": "matrix", "step_frame": "values"}, "three angles"),
        (POSE | {"tip_link": None, "workspace": None}, "poses need a tip_link"),
        (POSE | {"tip_link": "forearm_link"}, "is not moved by wrist_1_joint"),
        (POSE | {"base_link": "forearm_link"}, "is moved by shoulder_pan_joint"),
        (POSE | {"base_link": "table"}, "has no link table"),
    ],
)
def test_a_convention_that_is_missing_or_idle_is_refused(convention, words):
    with pytest.raises(ProfileError, match=words):
        Arm("ur5", convention)


@pytest.mark.parametrize(
    ("convention", "training", "words"),
    [
        (POSE, TrainingData(steps=frozenset({"told_0"})), "action_space is `pose_step`"),
        (POSE, TrainingData(rotations={"action.told_0": "euler_angles_rpy"}), "is intrinsic_xyz"),
        (STEPS, TrainingData(action={"told_0": np.array([[-1] * 6, [1] * 6])}), "`step_units`"),
        (POSE, TrainingData(action={"told_0": np.array([[0] * 6, [500] * 6])}), "`pose_units`"),
        (POSE, TrainingData(action={"grip_0": np.array([[-1], [1]])}), "`action_open`"),
        (POSE | {"action_key": "joint_pos"}, None, "holds joints"),
        (STEPS | {"action_key": "eef_velocity"}, None, "is a velocity"),
    ],
)
def test_a_convention_that_the_checkpoint_contradicts_is_refused(convention, training, words):
    with pytest.raises(ProfileError, match=words):
        Arm("panda", convention, training)


def test_a_pose_in_the_state_says_nothing_of_an_action_of_its_name():
    robot = Arm("ur5", POSE | {"state_space": "pose", "action_key": "seen_0"})
    silent = robot.arm.model_copy(update={"action_space": "joints"})
    profile = robot.profile.model_copy(update={"arms": (silent,)})
    assert "give its arm an `action_space`" in Binding(profile, robot.binding.embodiment).problem
