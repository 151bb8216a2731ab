"""`dreamzero doctor` passes no set-up in which a fine-tune would move the arm wrongly."""

import re

import cv2
import numpy as np
import pytest
import yaml
from rosbags.typesys import get_types_from_msg

from dreamzero_ros.cli import main
from support.doctor import faults
from support.fine_tunes import (
    GRIP,
    PACKED,
    POSITIONS,
    PROMPT,
    SMALL,
    STATE,
    UR_POSE,
    fine_tune,
    ur_bag,
)
from support.recordings import STORE
from support.rig import START, image
from support.robots import KNUCKLE, UR_JOINTS, compressed, text

LIMITS = {"range": [-3.1, 3.1], "velocity": 1, "acceleration": 4, "jerk": 100}
SWAPPED = [UR_JOINTS[index] for index in (2, 1, 0, 3, 4, 5)]
WRIST = "camera/wrist/image_raw"


def examine(folder, capsys, state=STATE, action=None, arm=(), robot=(), **changes):
    """Return what the doctor says. The profile has the checkpoint's keys, and these changes."""
    keys = list(state)
    driven = {"output": "trajectory", "controller_name": "arm", "limits": LIMITS}
    driven["workspace"] = {"floor": "none"}
    content = {
        "version": 1,
        "control_rate": 15,
        "prompt": PROMPT,
        "controller": "stiff",
        "cameras": {"base": "camera/base/image_raw", "wrist": WRIST},
        "arms": [{"key": keys[0], "joints": UR_JOINTS} | driven | dict(arm)],
        "grippers": [{"key": keys[-1], "joint": KNUCKLE, "open": 0, "closed": 0.7929}],
    }
    (folder / "robot.yaml").write_text(yaml.safe_dump(content | changes))
    checkpoint = fine_tune(folder / "model", state, action, weights=True)
    bag = ur_bag(folder / "bag", **dict(robot))
    options = ["--checkpoint", checkpoint, "--robot", folder / "robot.yaml", "--bag", bag]
    status = main(["doctor", *map(str, options)])
    said = capsys.readouterr().out
    assert status == bool(faults(said))
    return said


SOUND = {
    "plain": {},
    "packed": {
        "state": {"state": PACKED},
        "action": {"action": PACKED},
        "arm": {"action_key": "action"},
    },
    "parked elsewhere": {"robot": {"pose": UR_POSE | {"elbow_joint": 0, "wrist_2_joint": 2.5}}},
    "data in degrees": {
        "state": STATE | {"joint_pos": np.degrees(POSITIONS)},
        "arm": {"limits": LIMITS | {"scale": 57.29578}},
    },
    "driver in degrees": {
        "robot": {"pose": {n: v if n == KNUCKLE else np.degrees(v) for n, v in UR_POSE.items()}},
        "arm": {"limits": LIMITS | {"scale": 0.017453, "range": [-180, 180], "velocity": 60}},
    },
}
WRONG = {
    "no action is a position.*`joint_vel` is a velocity": {"action": {"joint_vel": SMALL}},
    "no action is a position.*an end-effector pose": {"action": {"eef_delta": SMALL}},
    "no action is a position.*`action_key: action`": SOUND["packed"] | {"arm": {}},
    "`tcp_pose` is an end-effector pose": {"state": {"tcp_pose": POSITIONS, "gripper": GRIP}},
    "perhaps velocities": SOUND["packed"] | {"action": {"action": np.hstack([SMALL, GRIP])}},
    "other ranges than the positions of shoulder_pan_joint, elbow_joint,": SOUND["packed"]
    | {"action": {"action": PACKED[:, [2, 1, 0, 3, 4, 5, 6]]}},
    "`joint_pos` had other ranges": {"action": STATE | {"joint_pos": SMALL}},
    "`gripper_pos` had other ranges": {"action": STATE | {"gripper_pos": SMALL[:, :1]}},
    "per cent of each joint's calibrated range": SOUND["data in degrees"]
    | {"state": STATE | {"joint_pos": np.degrees(POSITIONS).clip(-100, 100)}},
    "limits look like degrees, and": {"arm": {"limits": LIMITS | {"range": [-170, 170]}}},
    "limits look like degrees": {"arm": {"limits": LIMITS | {"velocity": 60}}},
    "fit in another order: shoulder_pan_joint, shoulder_lift": {"arm": {"joints": SWAPPED}},
    "not the robot's radians": SOUND["data in degrees"] | {"arm": {}},
    "only without their `scale`": SOUND["data in degrees"] | {"state": STATE},
    "training had 0 to 100": {"state": STATE | {"gripper_pos": 100 * GRIP}},
    "no prompt is known for ur5e": {"prompt": None},
    "has no joint shoulder_pan_joint": {
        "robot": {"more": [("robot_description", text('<robot name="other"/>'))]}
    },
}


@pytest.mark.parametrize("case", SOUND)
def test_a_sound_set_up_has_no_fault(case, tmp_path, capsys):
    assert faults(examine(tmp_path, capsys, **SOUND[case])) == []


@pytest.mark.parametrize("words", WRONG)
def test_each_fault_is_named_alone(words, tmp_path, capsys):
    (fault,) = faults(examine(tmp_path, capsys, **WRONG[words]))
    assert re.search(words, fault)


def test_mistakes_in_the_profile_hide_no_other_finding(tmp_path, capsys):
    arm = {"joints": SWAPPED, "limits": LIMITS | {"jerk": "TODO"}}
    robot = {"cameras": [WRIST]}
    found = faults(examine(tmp_path, capsys, arm=arm, robot=robot, prompt="TODO"))
    expected = ["prompt: replace TODO", "jerk: replace TODO", "no image came", "another order"]
    assert [words for words in expected if not any(words in fault for fault in found)] == []


@pytest.mark.parametrize(
    ("with_raw", "finding"),
    [(False, "FAULT .*its image is grey"), (True, f"note .*so {WRIST} is used")],
)
def test_a_colour_cameras_grey_image_is_reported(with_raw, finding, tmp_path, capsys):
    more = []
    for step in range(16):
        stamp = START + step * 66_666_666
        pixels = np.random.default_rng(step).integers(0, 256, (60, 108, 3), np.uint8)
        grey = cv2.imencode(".jpg", pixels[..., 0])[1].ravel()
        more.append((f"{WRIST}/compressed", compressed(stamp, grey, "rgb8; jpeg compressed mono8")))
        more += [(WRIST, image(stamp, pixels))] * with_raw
    said = examine(tmp_path, capsys, robot={"cameras": ["camera/base/image_raw"], "more": more})
    assert re.search(finding, said)
    assert len(faults(said)) == (not with_raw)


def test_a_camera_that_sends_video_is_named_as_such(tmp_path, capsys):
    kind = "foxglove_msgs/msg/CompressedVideo"
    STORE.register(get_types_from_msg("string format", kind))
    robot = {"cameras": ["camera/base/image_raw"], "more": [(WRIST, STORE.types[kind]("h264"))]}
    assert f"it is video, as {kind}" in examine(tmp_path, capsys, robot=robot)
