"""Which of a checkpoint's values are which joints, and which are no joint positions at all."""

from dataclasses import replace

import numpy as np
import pytest
import yaml

from dreamzero_ros.robot.actions import Quantity, quantity_of
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile.loading import parse_profile
from dreamzero_ros.schema import ProfileError, TrainingData
from support.reference import CAMERAS, assert_close
from support.robots import ARM, DROID, KNUCKLE, profile

ALOHA_ORDER = ["left1", "left2", "left_hand", "right1", "right2", "right_hand"]
WATCHED = {"output": "none", "controller_name": None}


def trained_on(state, action):
    return replace(DROID, state_keys=state, action_keys=action, relative_keys=())


def aloha(action_key=None, **changes):
    sides = ("left", "right")
    content = {
        "version": 1,
        "control_rate": 15,
        "cameras": dict.fromkeys(CAMERAS, "camera"),
        "arms": [{"key": "qpos", "joints": [f"{side}1", f"{side}2"]} for side in sides],
        "grippers": [{"key": "qpos", "joint": f"{s}_hand", "open": 0, "closed": 2} for s in sides],
        "order": {"qpos": ALOHA_ORDER},
    }
    content["arms"][0]["action_key"] = action_key
    return parse_profile(yaml.safe_dump(content | changes), "aloha.yaml")


@pytest.mark.parametrize("action", ["qpos", "action"])
def test_a_packed_order_holds_for_the_state_and_the_actions(action):
    binding = Binding(aloha(action), trained_on({"qpos": 6}, {action: 6}))
    state = binding.state(dict(zip(ALOHA_ORDER, range(1, 7), strict=True)))["qpos"]
    assert state.tolist() == [1, 2, 1.5, 4, 5, 3]
    assert list(binding.columns) == ALOHA_ORDER
    assert_close(binding.to_robot(state), np.arange(1, 7), 1e-12)


def test_the_actions_may_have_an_order_of_their_own_and_a_prefix_reaches_it():
    order = {"qpos": ALOHA_ORDER, "action": ALOHA_ORDER[::-1]}
    mine = aloha("action", order=order, joint_prefix="my_")
    binding = Binding(mine, trained_on({"qpos": 6}, {"action": 6}))
    assert mine.joint_names == [f"my_{name}" for name in ALOHA_ORDER]
    assert list(binding.columns) == mine.joint_names[::-1]


def test_an_action_of_another_name_is_not_guessed_and_the_fix_is_given():
    packed = trained_on({"state": 8}, {"action": 8})
    keys = {"key": "state"}
    binding = Binding(profile(arm=keys, gripper=keys), packed)
    assert binding.columns[0] == "action[0]"
    assert "`action_key: action`" in binding.problem
    binding = Binding(profile(arm=keys | {"action_key": "action"}, gripper=keys), packed)
    assert (binding.columns, binding.problem, binding.remark) == ((*ARM, KNUCKLE), "", "")


def test_an_action_key_that_the_checkpoint_lacks_is_refused():
    with pytest.raises(
        ProfileError, match="action_key target has 7 joints; the actions: joint_pos"
    ):
        Binding(profile(arm={"action_key": "target"}), DROID)


@pytest.mark.parametrize("claimed", [False, True])
@pytest.mark.parametrize(
    ("action", "words"),
    [("joint_vel", "a velocity"), ("eef_delta", "end-effector pose"), ("joint_delta", "a step")],
)
def test_only_joint_positions_are_executed_whatever_the_profile_says(action, words, claimed):
    embodiment = trained_on(DROID.state_keys, {action: 7, "gripper_position": 1})
    binding = Binding(profile(arm={"action_key": action if claimed else None}), embodiment)
    assert binding.columns == (*(f"{action}[{index}]" for index in range(7)), KNUCKLE)
    assert binding.problem.startswith(f"no action is a position of {ARM[0]}")
    assert f"{words}" in binding.problem
    assert "published but not executed" in binding.problem


@pytest.mark.parametrize(("key", "marked"), [("eef_pose", ()), ("arm", ("arm",))])
def test_a_pose_may_be_observed_as_joints_but_drives_none(key, marked):
    keys = {key: 7, "gripper_position": 1}
    training = TrainingData(rotations={f"state.{key}": "axis_angle" for key in marked})
    driven = Binding(profile(arm={"key": key}), trained_on(keys, keys), training)
    assert driven.columns[0] == f"{key}[0]"
    assert f"`{key}` is an end-effector pose, but the profile takes it for" in driven.problem
    watched = Binding(profile(arm={"key": key} | WATCHED), trained_on(keys, keys), training)
    assert (watched.columns[0], watched.problem) == (ARM[0], "")


@pytest.mark.parametrize(
    ("key", "size", "quantity"),
    [
        ("left_arm_joint_position", 7, Quantity.POSITION),
        ("joint_pose", 6, Quantity.POSITION),
        ("left_effector_position", 1, Quantity.POSITION),
        ("level_lift", 3, Quantity.POSITION),
        ("delta_arm", 3, Quantity.POSITION),
        ("cartesian_position", 6, Quantity.POSE),
        ("leftEefRot6d", 6, Quantity.POSE),
        ("robot_velocity", 2, Quantity.VELOCITY),
        ("joint_torques", 7, Quantity.EFFORT),
    ],
)
def test_what_a_state_keys_name_says(key, size, quantity):
    assert quantity_of(key, size, is_state=True) is quantity


def test_a_profile_may_vouch_for_a_doubtful_name_only():
    assert quantity_of("left_ee", 6, True) is Quantity.POSE
    assert quantity_of("left_ee", 6, True, vouched=True) is Quantity.POSITION
    assert quantity_of("left_eef", 6, True, vouched=True) is Quantity.POSE


POSITIONS = np.array([[-1, -1, -1, -2.8, -1, 1, -1], [1, 1, 1, -0.5, 1, 3, 1]])


@pytest.mark.parametrize(
    ("action", "relative", "steps", "words"),
    [
        (POSITIONS, False, False, ""),
        (POSITIONS, False, True, "a step from one row to the next"),
        (POSITIONS[:, [0, 1, 2, 5, 4, 3, 6]], False, False, f"positions of {ARM[3]}, {ARM[5]},"),
        (np.tile([[-0.2], [0.2]], 7), True, False, ""),
        (-POSITIONS[::-1] - [0, 0, 0, 0, 0, 0.5, 0], True, False, f"of {ARM[5]},"),
    ],
    ids=["positions", "marked", "one pair swapped", "offsets", "offsets of steps"],
)
def test_the_checkpoints_marks_and_statistics_may_belie_a_keys_name(action, relative, steps, words):
    key = "joint_position"
    training = TrainingData({key: POSITIONS}, {key: action}, steps=frozenset([key] * steps))
    binding = Binding(profile(), replace(DROID, relative_keys=(key,) * relative), training)
    assert (bool(binding.problem), ARM[0] in binding.columns) == (bool(words), not words)
    assert words in binding.problem
