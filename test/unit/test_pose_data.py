"""`replay`, `evaluate`, `export` and `review` with a profile of poses."""

import json

import numpy as np
import pytest

from dreamzero_ros.robot import poses
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.utils.rotations import angles_between
from support import cells
from support.command import run
from support.exports import Exported
from support.pose_fine_tunes import (
    FINGER,
    panda_bag,
    pose_fine_tune,
    wandering,
    write_profile,
)
from support.poses import POSE, STEPS, Reference, as_actions
from support.reference import assert_close
from support.robots import ARM

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    """The options for a checkpoint of steps, its data set, and a bag of its first episode."""
    folder = tmp_path_factory.mktemp("steps")
    model, data = pose_fine_tune(folder, STEPS, weights=True)
    options = "--robot", write_profile(folder, STEPS), "--checkpoint", model, "--quality", "fastest"
    return options, data, panda_bag(folder / "bag", wandering())


def test_a_replay_has_joints_as_absolute_and_the_models_steps_as_actions(steps, tmp_path):
    options, _, bag = steps
    code, output = run("replay", bag, *options, "--out", tmp_path / "r.npz")
    assert code == 0, output
    result = np.load(tmp_path / "r.npz")
    assert list(result["joint_names"]) == [*ARM, FINGER]
    assert (result["absolute"].shape[1:], result["actions"].shape[1:]) == ((24, 8), (24, 7))
    arm = load_profile(options[1]).arms[0]
    reference = Reference(cells.panda().urdf, arm)
    start = reference.pose(wandering()[0])
    path = reference.path(result["absolute"][0, :, :7])
    assert_close(as_actions(arm, path, start), result["actions"][0, :, :6], 3e-4)

    bare = panda_bag(tmp_path / "bare", wandering(), described=False)
    code, output = run("replay", bare, *options, "--out", tmp_path / "bare.npz")
    assert code == 1
    assert "give a command --urdf" in output
    (tmp_path / "panda.urdf").write_text(cells.panda().urdf)
    given = "--urdf", tmp_path / "panda.urdf", "--out", tmp_path / "bare.npz"
    assert run("replay", bare, *options, *given)[0] == 0
    assert_close(np.load(tmp_path / "bare.npz")["absolute"], result["absolute"], 0)
    assert "leave --urdf out" in run("replay", steps[1], *options, *given)[1]
    assert "give each alone" in run("replay", steps[1], bag, *options, *given)[1]


@pytest.mark.parametrize("kind", ["data set", "bag"])
def test_evaluation_is_in_millimetres_and_degrees(kind, steps, tmp_path):
    options, data, bag = steps
    source = [bag] if kind == "bag" else [data, "--episodes", "0"]
    code, output = run("evaluate", *source, *options, "--out", tmp_path / "r.html")
    assert code == 0, output
    (variant,) = json.loads((tmp_path / "r.json").read_text())["variants"]
    errors = variant["hands"]["panda_hand_tcp"]
    assert f"panda_hand_tcp is off by {errors['millimetres']:.1f} mm" in output
    assert "panda_hand_tcp about z" in (tmp_path / "r.html").read_text()
    # A data set's action leads to the next row, and a bag without commands has only this one.
    ahead = int(kind == "data set")
    path = Reference(cells.panda().urdf, load_profile(options[1]).arms[0]).path(wandering())
    starts = [round(15 * chunk["time"]) for chunk in variant["bags"][0]["chunks"]]
    still, real = np.hstack(
        [np.broadcast_arrays(path[row], path[row + ahead :][:24]) for row in starts]
    )
    distances = np.linalg.norm((still - real)[:, :3, 3], axis=1)
    angles = np.degrees(angles_between(still[:, :3, :3], real[:, :3, :3]))
    found = errors["millimetres_holding_still"], errors["degrees_holding_still"]
    assert_close(found, np.sqrt(np.square([1000 * distances, angles]).mean(axis=1)), 0.01)


@pytest.mark.parametrize(
    "convention", [STEPS, POSE | {"rotation": "rotation_6d", "pose_origin": "start"}], ids=str
)
def test_export_writes_the_checkpoints_own_space(convention, steps, tmp_path):
    robot = write_profile(tmp_path, convention)
    exported = Exported(tmp_path, steps[2], "--robot", robot, "--commands", "joint_states")
    arm = load_profile(robot).arms[0]
    state, action = (np.array(exported.episodes[0][n]) for n in ("observation.state", "action"))
    path = Reference(cells.panda().urdf, arm).path(wandering())[: len(state)]
    assert len(state) >= 59
    origin = path[0] if arm.pose_origin == "start" else np.eye(4)
    assert_close(origin @ poses.poses_of(state[:, :-1], arm.rotation), path, 1e-5)
    assert_close(action[:, :-1], as_actions(arm, path, path[0], path[0]), 1e-5)
    assert exported.meta("modality")["action"]["eef_pose"]["end"] == action.shape[1] - 1
