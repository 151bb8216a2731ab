"""A UR5e's fine-tunes, with statistics that a real one would have, and a bag of that robot."""

import json
from dataclasses import replace

import numpy as np

from dreamzero_ros.schema.time import SECOND
from support.checkpoints import Robot, describe, drawn_image, write_checkpoint
from support.recordings import write
from support.rig import START, joint_state
from support.robots import KNUCKLE, UR_JOINTS, UR_START, compressed, encoded

UR_POSE = dict(zip(UR_JOINTS, UR_START, strict=True)) | {KNUCKLE: 0.3}

POSITIONS = np.array([[-1, -2.2, 0.6, -2.4, -2.2, -1], [1, -0.8, 2.2, -0.8, -1, 1]])
SMALL = np.array([[-0.1] * 6, [0.1] * 6])
GRIP = np.array([[0], [1]])
PACKED = np.hstack([POSITIONS, GRIP])
STATE = {"joint_pos": POSITIONS, "gripper_pos": GRIP}
PROMPT = "A video shows that a robot {instruction}"

_UR = Robot("ur5e", ("base", "wrist"), {}, {}, (), 15)


def fine_tune(folder, state=STATE, action=None, views=_UR.views, weights=False):
    """Write a checkpoint with absolute actions. Each key maps to its range in training."""
    ranges = {"state": state, "action": action or state}
    states, actions = ({key: own[key].shape[1] for key in own} for own in ranges.values())
    robot = replace(_UR, views=views, state_keys=states, action_keys=actions)
    (write_checkpoint if weights else describe)(folder, robot)
    path = folder / "experiment_cfg/metadata.json"
    metadata = json.loads(path.read_text())
    metadata[robot.tag]["statistics"] = {
        kind: {key: {"q01": low.tolist(), "q99": high.tolist()} for key, (low, high) in own.items()}
        for kind, own in ranges.items()
    }
    path.write_text(json.dumps(metadata))
    return folder


def mark_as_steps(folder, action):
    path = folder / "experiment_cfg/metadata.json"
    metadata = json.loads(path.read_text())
    metadata[_UR.tag]["modalities"]["action"][action]["absolute"] = False
    path.write_text(json.dumps(metadata))


def ur_bag(
    folder, pose=UR_POSE, cameras=("camera/base/image_raw", "camera/wrist/image_raw"), more=()
):
    """Write a second of a robot at rest. Its joints are in alphabetical order, as a UR's are."""
    names = sorted(pose)
    messages = list(more)
    for step in range(16):
        stamp = START + step * SECOND // 15
        messages.append(("joint_states", joint_state(stamp, names, [pose[n] for n in names])))
        for topic in cameras:
            image = compressed(stamp, encoded(drawn_image(topic, step), ".jpg"))
            messages.append((f"{topic}/compressed", image))
    return write(folder, messages)
