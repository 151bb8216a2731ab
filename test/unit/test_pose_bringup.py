"""`init` and `doctor` on checkpoints that predict poses."""

import re

import numpy as np
import pytest
import yaml

from dreamzero_ros.policy.loading import read_transforms
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile.loading import load_profile
from support import cells
from support.command import run
from support.data_sets import edit_json
from support.doctor import faults, filled_in
from support.fine_tunes import GRIP, PROMPT, fine_tune, ur_bag
from support.pose_fine_tunes import (
    ANSWERS,
    FINGER,
    panda_bag,
    pose_fine_tune,
    rlinf_franka,
    wandering,
    write_profile,
)
from support.poses import POSE, STEPS
from support.reference import assert_close
from support.robots import ARM, text

EXTRAS = [f"tcp_{what}_{x}" for what in ("force", "torque", "linear", "angular") for x in "xyz"]
SCALED = STEPS | {"step_units": [0.01, 0.02]}
PLACE = np.array([[0.2, -0.3, 0.1], [0.7, 0.3, 0.6]])


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return panda_bag(tmp_path_factory.mktemp("robot") / "bag")


def init(folder, bag, model, *options):
    """Return the profile's path, all that `init` printed, and the keys that it left as TODO."""
    path = folder / "robot.yaml"
    code, points = run("init", "--bag", bag, "--checkpoint", model, "--out", path, *options)
    assert code == 0, points
    return path, points, set(re.findall(r"(\w+): TODO", path.read_text())) - {"prompt"}


def doctor(folder, bag, model, data, convention):
    """Return what `doctor` says of the hand."""
    options = "--robot", write_profile(folder, convention), "--checkpoint", model, "--data", data
    return run("doctor", "--bag", bag, *options)[1]


def test_a_convention_that_nothing_states_is_asked_for(bag, tmp_path):
    model, _ = pose_fine_tune(tmp_path, SCALED)
    path, _, unknown = init(tmp_path, bag, model, "--prompt", PROMPT)
    asked = {"action_space", "rotation", "step_frame", "step_units", "pose_origin", "tip_link"}
    assert unknown == asked
    code, output = run("doctor", "--bag", bag, "--robot", path)
    assert code == 1
    assert "TODO" in output


@pytest.mark.heavy
@pytest.mark.parametrize(
    "convention",
    [
        STEPS,
        STEPS | {"step_frame": "base", "rotation": "axis_angle", "tip_link": "panda_link8"},
        POSE | {"rotation": "quaternion_xyzw"},
        POSE | {"rotation": "rotation_6d_columns", "tip_link": "panda_hand"},
    ],
    ids=lambda own: "-".join(own.values()),
)
def test_the_joints_in_the_data_tell_the_convention(convention, bag, tmp_path):
    model, data = pose_fine_tune(tmp_path, convention)
    path, _, unknown = init(tmp_path, bag, model, "--prompt", PROMPT, "--data", data)
    assert not unknown
    assert load_profile(path).arms[0].model_dump(include=set(convention)) == convention


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    return pose_fine_tune(tmp_path_factory.mktemp("steps"), SCALED, weights=True)


@pytest.mark.heavy
def test_the_datas_joints_give_the_home_and_its_steps_give_no_lag(tmp_path):
    model, data = pose_fine_tune(tmp_path, STEPS)
    bag = panda_bag(tmp_path / "bag", controlled=True)
    path, points, _ = init(tmp_path, bag, model, "--prompt", PROMPT, "--data", data)
    path.write_text(filled_in(path.read_text(), points))
    profile = load_profile(path)
    assert profile.lag == 0
    home = np.median([wandering(episode)[0] for episode in range(3)], axis=0)
    assert_close([joint.home for joint in profile.driven_joints.values()], home, 1e-3)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"rotation": "axis_angle"}, "they fit with `rotation: euler_xyz`"),
        ({"rotation": "intrinsic_xyz"}, "they fit with `rotation: euler_xyz`"),
        ({"step_frame": "base"}, "they fit with `step_frame: tip`"),
        ({"tip_link": "panda_link8"}, "they fit with `tip_link: panda_hand_tcp`"),
        ({"pose_origin": "start"}, "they fit with `pose_origin: base`"),
        ({"step_units": [0.03, 0.02]}, "the hand moved as with `step_units: [0.01"),
        ({"tip_offset": [0, 0, 0.05]}, "check `tip_offset`"),
    ],
    ids=str,
)
def test_a_wrong_convention_is_a_fault_with_its_fix(wrong, words, bag, steps, tmp_path):
    found = faults(doctor(tmp_path, bag, *steps, SCALED | wrong))
    assert any(words in line for line in found), found


@pytest.mark.heavy
def test_the_right_convention_passes_and_data_without_joints_does_not_vouch(bag, steps, tmp_path):
    output = doctor(tmp_path, bag, *steps, SCALED)
    assert not faults(output), output
    assert "the data's poses are 0.0 mm and 0.0° from those of its joints" in output
    _, data = pose_fine_tune(tmp_path, SCALED, joints=False)
    assert "its convention cannot be tested" in doctor(tmp_path, bag, steps[0], data, SCALED)


def test_what_the_metadata_states_is_not_asked_for(bag, tmp_path):
    keys = {"eef_position": PLACE, "eef_rotation": np.tile([[-1], [1]], 4), "gripper_pos": GRIP}
    model = fine_tune(tmp_path / "model", keys, keys | {"eef_position": (PLACE - 0.4) / 20})

    def mark(metadata):
        modalities = metadata["ur5e"]["modalities"]
        modalities["action"]["eef_position"]["absolute"] = False
        for kind in ("state", "action"):
            modalities[kind]["eef_rotation"]["rotation_type"] = "quaternion"

    edit_json(model / "experiment_cfg/metadata.json", mark)
    path, _, unknown = init(tmp_path, bag, model, "--prompt", PROMPT)
    assert unknown == {"step_frame", "pose_origin", "tip_link"}
    (arm,) = yaml.safe_load(path.read_text())["arms"]
    stated = {"action_space": "pose_step", "rotation": "quaternion_wxyz", "key": "eef_position"}
    assert arm.items() >= (stated | {"rotation_key": "eef_rotation"}).items()


@pytest.mark.parametrize("extras", [[], EXTRAS], ids=["7 values", "19 values"])
def test_rlinfs_franka_sees_its_gripper_and_then_its_way_from_the_start(extras, tmp_path):
    model = rlinf_franka(tmp_path / "model", 7 + len(extras))
    path, points, _ = init(tmp_path, panda_bag(tmp_path / "bag", more=extras), model)
    path.write_text(filled_in(path.read_text(), points, **ANSWERS))
    transforms = read_transforms(model, None)
    binding = Binding(load_profile(path), transforms.embodiment).described(cells.panda().urdf)
    start = dict(zip(ARM, cells.PANDA_HOME, strict=True))
    others = {FINGER: 0.03} | {name: index + 1 for index, name in enumerate(extras)}
    state = binding.state(start | others | {ARM[6]: 0.985}, start)["state"]
    more = [others[name] for name in extras]
    assert_close(state, [0.06, *more[:3], 0, 0, 0, 0, 0, 0.2, *more[3:]], 1e-9)

    actions = np.tile([0, 0, 0, 0, 0, 0.1, -1], (24, 1))
    rows = binding.solve(actions, start | others, start).rows
    assert list(rows) == [*ARM, FINGER]
    assert rows[FINGER][0] == 0
    assert rows[ARM[6]][-1] > 0.9


def test_what_a_pose_needs_and_the_robot_lacks_is_named(bag, tmp_path):
    def refusal(own_bag, model):
        code, output = run("init", "--bag", own_bag, "--checkpoint", model, "--out", tmp_path / "r")
        assert code == 1
        return output

    assert "named tcp_force_x, " in refusal(bag, rlinf_franka(tmp_path / "whole", 19))
    bare = panda_bag(tmp_path / "bare", described=False)
    assert "needs the robot's URDF" in refusal(bare, rlinf_franka(tmp_path / "model"))


@pytest.mark.parametrize(
    ("sizes", "order"),
    [
        ({"left_eef_pose": 7, "right_eef_pose": 7, "left_gripper": 1, "right_gripper": 1}, None),
        ({"eef_pose": 16}, ["pose", "left_finger_joint1", "pose", "right_finger_joint1"]),
    ],
)
def test_two_arms_each_get_their_own_pose(sizes, order, tmp_path):
    cell = cells.two_pandas()
    pose = dict(zip(cell.profile().joint_names, [*cell.home, 0.04, 0.04], strict=True))
    bag = ur_bag(tmp_path / "bag", pose, more=[("robot_description", text(cell.urdf))])
    ranges = {key: np.tile(GRIP, size) for key, size in sizes.items()}
    path, _, _ = init(tmp_path, bag, fine_tune(tmp_path / "model", ranges), "--prompt", PROMPT)
    content = yaml.safe_load(path.read_text())
    for side, arm in zip(("left", "right"), content["arms"], strict=True):
        assert (arm["state_space"], arm["rotation"]) == ("pose", "TODO")
        assert arm["key"] in ("eef_pose", f"{side}_eef_pose")
        assert all(joint.startswith(side) for joint in arm["joints"])
    assert content.get("order", {}).get("eef_pose") == order
