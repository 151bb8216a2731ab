"""Checkpoints whose model has a rotation in another form than its data."""

import json

import numpy as np
import pytest
import yaml

from dreamzero_ros.policy.loading import read_transforms
from dreamzero_ros.schema import CheckpointError, InputError
from dreamzero_ros.utils.rotations import FORM_OF_TYPE, size_of
from support.checkpoints import Robot, describe
from support.data_sets import edit_json
from support.reference import assert_close

# From DreamZero at ab790c1 with PyTorch3D at 9381c40: a state and what the model gets for it, and
# then an output of the model and the action that it becomes.
NVIDIAS = {
    ("euler_angles_rpy", "rotation_6d"): (
        [3.0, -0.4, 1.2],
        [0.3337536, -0.8584648, -0.3894183, -0.942625, -0.3075115, -0.1299801],
        [0.2, -0.9, 0.4, 0.8, 0.3, -0.1],
        [0.0522556, 0.4093519, 1.3521274],
    ),
    ("quaternion", "axis_angle"): (
        [-0.5, 0.1, 0.7, 0.5],
        [-0.07698, -0.5388603, -0.3849002],
        [0.9, -0.6, 0.2],
        [0.1564345, -0.8081086, 0.5387391, -0.1795797],
    ),
    ("axis_angle", "quaternion"): (
        [2.0, -2.0, 0.5],
        [0.1342491, 0.6900074, -0.6900074, 0.1725018],
        [-0.3, 0.8, 0.1, -0.4],
        [-2.2205258, -0.2775657, 1.1102629],
    ),
    ("rotation_6d", "euler_angles_ypr"): (
        [0, 0.6, 0.8, 1, 0, 0],
        [0.5, 0.0, 0.7048328],
        [0.9, -0.3, 0.5],
        [-0.559017, 0.7694209, 0.309017, 0.1816356, -0.25, 0.9510565],
    ),
}


def converting(folder, source, target, mode="min_max", **marks):
    """The transforms of a checkpoint with a rotation, and after it a gripper."""
    keys = {"turn": size_of(FORM_OF_TYPE[source]), "gripper": 1}
    describe(folder, Robot("robot", ("view",), keys, keys, (), 15))
    path = folder / "experiment_cfg/conf.yaml"
    conf = yaml.safe_load(path.read_text())
    names = ["state.turn", "action.turn"]
    conf["transforms"]["robot"]["transforms"][2] |= {
        "normalization_modes": dict.fromkeys(names, mode),
        "target_rotations": dict.fromkeys(names, target),
    }
    path.write_text(json.dumps(conf))

    def mark(metadata):
        for kind in ("state", "action"):
            metadata["robot"]["modalities"][kind]["turn"] |= {"rotation_type": source} | marks

    edit_json(folder / "experiment_cfg/metadata.json", mark)
    return read_transforms(folder, None)


@pytest.mark.parametrize("forms", NVIDIAS, ids="-".join)
def test_rotations_are_converted_as_in_nvidias_code(forms, tmp_path):
    turn, seen, output, action = NVIDIAS[forms]
    transforms = converting(tmp_path, *forms)
    assert transforms.embodiment.action_keys == {"turn": len(turn), "gripper": 1}
    state = {"turn": np.array(turn), "gripper": np.zeros(1)}
    assert_close(transforms.state["turn"].normalize(state["turn"]), seen, 1e-6)
    assert_close(
        transforms.absolute_actions(np.array([[*output, 0.5]]), state), [[*action, 0.5]], 1e-6
    )


@pytest.mark.parametrize(
    ("target", "changes", "words"),
    [
        ("rotation_6d", {"mode": "q99"}, "needs min_max"),
        ("rotation_6d", {"absolute": False}, "is a step"),
        ("rotation_6d", {"rotation_type": None}, "of the rotation_type None"),
        ("rotation_6d", {"rotation_type": "axis_angle"}, "gives it 4 values"),
        ("rotation_5d", {}, "cannot be converted to rotation_5d"),
    ],
)
def test_a_conversion_that_training_cannot_have_made_is_refused(target, changes, words, tmp_path):
    with pytest.raises(CheckpointError, match=words):
        converting(tmp_path, "quaternion", target, **changes)


def test_a_state_that_is_no_rotation_is_refused(tmp_path):
    with pytest.raises(InputError, match="is no rotation"):
        converting(tmp_path, "quaternion", "axis_angle").state["turn"].normalize(np.zeros(4))
