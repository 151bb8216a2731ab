"""A Panda's fine-tunes that predict poses, their data sets, and bags of that robot."""

import json

import numpy as np
import yaml

from dreamzero_ros.schema.time import SECOND
from support import cells
from support.checkpoints import INSTRUCTION, Robot, describe, drawn_image, write_checkpoint
from support.data_sets import EpisodeRows, edit_json, write_data_set, write_json
from support.fine_tunes import GRIP, PROMPT, fine_tune
from support.poses import Reference, as_actions, with_poses
from support.recordings import trajectory, write
from support.rig import START, joint_state
from support.robots import ARM, compressed, encoded, text

FINGER = "panda_finger_joint1"
VIEWS = ("base", "wrist")
ANSWERS = {
    "prompt": '"a robot does: {instruction}"',
    "tip_link": "panda_hand_tcp",
    "model_open": 0.08,
    "model_closed": 0,
}
"""What a user replies to the TODOs that `init` leaves for `rlinf_franka`."""
_ROWS = 60


def wandering(episode=0, rows=_ROWS + 1):
    """Rows of the Panda's joints, each of which swings at a pace of its own."""
    paces, phases = np.random.default_rng(episode).uniform([0.03, 0], [0.07, 6], (7, 2)).T
    return cells.PANDA_HOME + 0.3 * np.sin(np.arange(rows)[:, None] * paces + phases)


def pose_fine_tune(folder, convention, weights=False, joints=True):
    """Write a data set in this convention, and a checkpoint with its statistics. Return both.

    Each action leads to the next row. With `joints`, the data set has those beside its poses.
    """
    cell = cells.panda()
    arm = with_poses(cell, convention | {"state_space": "pose"}).arms[0]
    seen = arm.model_copy(update={"action_space": "pose"})
    reference = Reference(cell.urdf, arm)
    episodes = []
    for episode in range(3):
        rows = wandering(episode)
        path = reference.path(rows)
        grip = np.zeros((_ROWS, 1))
        state = [as_actions(seen, path[:-1], path[0], path[0]), grip]
        action = np.hstack([as_actions(arm, path[1:], path[0], path[0]), grip])
        images = {view: [drawn_image(view, step) for step in range(_ROWS)] for view in VIEWS}
        state = np.hstack([*state, rows[:-1]] if joints else state)
        episodes.append(EpisodeRows(images, state, action, [INSTRUCTION] * _ROWS))
    data = write_data_set(folder / "data", episodes)
    size = action.shape[1] - 1
    places = {"eef_pose": (0, size), "gripper_pos": (size, size + 1)}
    more = {"joint_position": (size + 1, size + 8)} if joints else {}
    modality = {
        kind: {key: {"start": start, "end": end} for key, (start, end) in own.items()}
        for kind, own in (("state", places | more), ("action", places))
    }
    write_json(data / "meta/modality.json", modality)
    tables = (np.vstack([getattr(own, kind)[:, :size] for own in episodes]) for kind in modality)
    ranges = (
        {"eef_pose": np.quantile(own, [0.01, 0.99], 0), "gripper_pos": GRIP} for own in tables
    )
    return fine_tune(folder / "model", *ranges, weights=weights), data


def rlinf_franka(folder, state_size=7, weights=False):
    """Write a checkpoint as RLinf saves one for `franka_pnp`: all but its settings are in code."""
    sizes = {"state": {"state": state_size}, "action": {"actions": 7}}
    robot = Robot("franka_pnp", ("image", "wrist_image"), *sizes.values(), (), 10)
    (write_checkpoint if weights else describe)(folder, robot)
    (folder / "experiment_cfg/conf.yaml").unlink()
    settings = {"model_type": "dreamzero", "embodiment_tag": robot.tag, "relative_action": False}
    edit_json(folder / "config.json", lambda config: config.update(settings))
    steps = np.array([0.2] * 6 + [1])
    state = {"q01": [0] + [-0.3] * (state_size - 1), "q99": [0.08] + [0.3] * (state_size - 1)}
    statistics = {
        "state": {"state": state},
        "action": {"actions": {"q01": (-steps).tolist(), "q99": steps.tolist()}},
    }
    path = folder / "experiment_cfg/metadata.json"
    metadata = json.loads(path.read_text())
    metadata[robot.tag]["statistics"] = statistics
    write_json(path, metadata)
    return folder


def write_profile(folder, convention):
    """Write a profile that observes the Panda of a `pose_fine_tune`."""
    arm = {"key": "eef_pose", "joints": ARM, "state_space": "pose", "tip_link": "panda_hand_tcp"}
    gripper = {"key": "gripper_pos", "joint": FINGER, "open": 0.04, "closed": 0}
    cameras = {view: f"camera/{view}/image_raw" for view in VIEWS}
    content = {"version": 1, "control_rate": 15, "prompt": PROMPT, "cameras": cameras}
    content |= {"arms": [arm | convention], "grippers": [gripper]}
    (folder / "robot.yaml").write_text(yaml.safe_dump(content))
    return folder / "robot.yaml"


def panda_bag(folder, rows=(cells.PANDA_HOME,) * 16, described=True, controlled=False, more=()):
    """Write a row of joints at each step of 15 Hz. The `more` joints are all at 0."""
    messages = [("instruction", text(INSTRUCTION))]
    messages += [("robot_description", text(cells.panda().urdf))] if described else []
    messages += [("arm/joint_trajectory", trajectory(START, rows[:1], 1))] if controlled else []
    for step, row in enumerate(rows):
        stamp = START + round(step * SECOND / 15)
        positions = [*row, 0.04, *[0] * len(more)]
        messages.append(("joint_states", joint_state(stamp, [*ARM, FINGER, *more], positions)))
        for view in VIEWS:
            image = compressed(stamp, encoded(drawn_image(view, step), ".jpg"))
            messages.append((f"camera/{view}/image_raw/compressed", image))
    return write(folder, messages)
