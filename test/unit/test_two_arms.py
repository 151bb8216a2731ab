"""Robots with two arms: each camera and joint reaches its place in the model, and comes back."""

from dataclasses import replace

import numpy as np
import pytest

from dreamzero_ros import Observation, Policy, Sampling
from dreamzero_ros.cli import main
from dreamzero_ros.schema.time import SECOND
from support.checkpoints import (
    CAMERA_SIZE,
    INSTRUCTION,
    VIEW_SIZE,
    Robot,
    drawn_image,
    drawn_observation,
    drawn_state,
    quantiles,
    write_checkpoint,
)
from support.recordings import write
from support.reference import ACTIONS, assert_close
from support.rig import START, image, joint_state
from support.robots import profile_text, text

QUICK = Sampling(steps=2)
SIDES = ("left", "right")
CAMERAS = ("top", "left", "right")

YAM_KEYS = {
    "left_joint_pos": 6,
    "left_gripper_pos": 1,
    "right_joint_pos": 6,
    "right_gripper_pos": 1,
}
YAM = Robot(
    tag="yam",
    views=tuple(f"{camera}_camera-images-rgb" for camera in CAMERAS),
    state_keys=YAM_KEYS,
    action_keys=YAM_KEYS,
    relative_keys=tuple(YAM_KEYS),
    rate=30,
)
YAM_PROMPT = (
    "A multi-view video shows that a robot {instruction} The video is split into four views: "
    "The top-left view shows the top camera, the top-right view shows the right camera, the "
    "bottom-left view shows the left camera, and the bottom-right view is a black screen. "
    "The robot {instruction}"
)

AGIBOT_KEYS = {
    "left_arm_joint_position": 7,
    "right_arm_joint_position": 7,
    "left_effector_position": 1,
    "right_effector_position": 1,
    "head_position": 2,
    "waist_position": 2,
}
AGIBOT = Robot(
    tag="agibot",
    views=("top_head", "hand_left", "hand_right"),
    state_keys=AGIBOT_KEYS,
    action_keys=AGIBOT_KEYS | {"robot_velocity": 2},
    relative_keys=tuple(AGIBOT_KEYS),
    rate=30,
)

for_both_robots = pytest.mark.parametrize("robot", [YAM, AGIBOT], ids=lambda robot: robot.tag)


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    return {r.tag: write_checkpoint(tmp_path_factory.mktemp(r.tag), r) for r in (YAM, AGIBOT)}


@pytest.fixture(scope="module")
def policies(checkpoints):
    return {tag: Policy.from_pretrained(folder, "cpu") for tag, folder in checkpoints.items()}


def first_chunk(policy, observation):
    return policy.session(QUICK).step(observation)


def ranges(kind, keys):
    """Return q01 and q99 of every column, with the keys in the model's order."""
    return np.hstack([quantiles(kind, key, size) for key, size in keys.items()])


@for_both_robots
def test_the_head_is_top_left_the_hands_are_beside_and_below_it(robot, policies):
    colours = [(200, 10, 10), (10, 200, 10), (10, 10, 200)]
    images = {
        view: np.full((*CAMERA_SIZE, 3), colour, np.uint8)
        for view, colour in zip(robot.views, colours, strict=True)
    }
    observation = Observation(images, drawn_state(robot, 0), INSTRUCTION)
    head, left, right = colours
    cells = np.array([[head, right], [left, (0, 0, 0)]])
    expected = cells.repeat(VIEW_SIZE[0], axis=0).repeat(VIEW_SIZE[1], axis=1)
    assert_close(first_chunk(policies[robot.tag], observation).canvas, expected, 1)


@for_both_robots
def test_the_state_is_normalized_key_by_key_in_the_order_of_training(robot, policies, tmp_path):
    """The same weights, with one unnormalized key, are given what the test has normalized."""
    observation = drawn_observation(robot, 0)
    low, high = ranges("state", robot.state_keys)
    values = np.concatenate([observation.state[key] for key in robot.state_keys])
    state = {"all": 2 * (values - low) / (high - low) - 1}
    keys = {"all": len(values)}
    plain = replace(robot, state_keys=keys, action_keys=keys, relative_keys=(), normalized=False)
    policy = Policy.from_pretrained(write_checkpoint(tmp_path, plain), "cpu")
    expected = first_chunk(policy, replace(observation, state=state))

    backwards = replace(observation, state=dict(reversed(observation.state.items())))
    chunk = first_chunk(policies[robot.tag], backwards)
    assert_close(chunk.normalized, expected.normalized, ACTIONS)


@for_both_robots
def test_actions_are_offsets_from_the_same_keys_state_and_a_velocity_is_none(robot, policies):
    observation = drawn_observation(robot, 0)
    chunk = first_chunk(policies[robot.tag], observation)
    low, high = ranges("action", robot.action_keys)
    offsets = (chunk.normalized[:, : len(low)] + 1) / 2 * (high - low) + low
    state = {"robot_velocity": [0, 0], **observation.state}
    anchor = np.concatenate([state[key] for key in robot.action_keys])
    assert_close(chunk.anchor, anchor, 1e-6)
    assert_close(chunk.absolute, anchor + offsets, 1e-5)


def test_the_prompt_is_the_one_that_yam_was_trained_with(checkpoints, policies):
    observation = drawn_observation(YAM, 0)

    def actions(prompt):
        policy = Policy.from_pretrained(checkpoints["yam"], "cpu", prompt=prompt)
        return first_chunk(policy, observation).absolute

    default = first_chunk(policies["yam"], observation).absolute
    assert_close(default, actions(YAM_PROMPT), 0)
    assert abs(default - actions("{instruction}")).max() > ACTIONS


def two_arm_bag(path, steps, stroke):
    """Write what `drawn_observation` samples, as two drivers and three cameras would publish it.

    The left gripper's joint is `stroke` where the model has 1.
    """
    messages = [("instruction", text(INSTRUCTION))]
    for step in range(steps + 1):
        stamp = START + round(step * SECOND / YAM.rate)
        state = drawn_state(YAM, step)
        state["left_gripper_pos"] *= stroke
        for side in SIDES:
            positions = [*state[f"{side}_joint_pos"], *state[f"{side}_gripper_pos"]]
            backwards = joint_state(stamp, joint_names(side)[::-1], positions[::-1])
            messages.append((f"{side}/joint_states", backwards))
        for camera, view in zip(CAMERAS, YAM.views, strict=True):
            messages.append((f"camera/{camera}/image_raw", image(stamp, drawn_image(view, step))))
    return write(path, messages)


def joint_names(side):
    return [*(f"{side}_joint{number}" for number in range(1, 7)), f"{side}_gripper"]


def test_a_replayed_bag_of_two_arms_gives_a_sessions_chunks_in_the_robots_units(
    checkpoints, policies, tmp_path
):
    stroke = 0.04
    topics = [f"{side}/joint_states" for side in reversed(SIDES)]
    robot = tmp_path / "robot.yaml"
    robot.write_text(profile_text("yam", gripper={"open": stroke}, joint_state_topics=topics))
    bag = two_arm_bag(tmp_path / "bag", 50, stroke)
    out = tmp_path / "out.npz"
    options = ["--checkpoint", checkpoints["yam"], "--robot", robot, "--quality", "fast"]
    assert main(["replay", *map(str, [bag, *options, "--out", out])]) == 0

    session = policies["yam"].session(Sampling.for_quality("fast"))
    chunks = [session.step(drawn_observation(YAM, call)) for call in range(3)]
    actions = np.stack([chunk.absolute for chunk in chunks])
    result = np.load(out)
    assert_close(result["time"], [0, 0.8, 1.6], 1e-9)
    assert result["joint_names"].tolist() == joint_names("left") + joint_names("right")
    assert_close(result["state"], [chunk.anchor for chunk in chunks], 1e-6)
    assert_close(result["actions"], actions, ACTIONS)
    assert_close(result["absolute"], actions * [*[1] * 6, stroke, *[1] * 7], ACTIONS)
