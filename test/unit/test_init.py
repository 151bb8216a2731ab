"""`dreamzero init` writes what it can know, marks what it cannot, and makes up no limit."""

import sys

import numpy as np
import pytest
import yaml

from dreamzero_ros import DreamZeroError
from dreamzero_ros.cli import main
from dreamzero_ros.motion.trajectory.smoothing import lagged
from dreamzero_ros.robot.profile.loading import load_profile
from support.cells import ur5
from support.checkpoints import drawn_image
from support.data_sets import EpisodeRows, name_actions, write_data_set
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
from support.recordings import array, trajectory
from support.reference import BAGS, CHECKPOINTS, assert_close, needs_shared
from support.rig import START, image, joint_state
from support.robots import KNUCKLE, UR_JOINTS, UR_START, text

LETTERS = ["f", "b", "e", "a", "d", "c"]
"""Names from base to hand that no shipped profile has, and that sort into another order."""


def init(folder, bag, checkpoint, *options):
    """Return the profile's path, or None if the command fails."""
    out = folder / "robot.yaml"
    arguments = ["init", "--bag", bag, "--checkpoint", checkpoint, "--out", out, *options]
    return None if main([str(each) for each in arguments]) else out


def initialized(folder, state=STATE, action=None, views=("base", "wrist"), **robot):
    """Return the profile for a robot and a fine-tune, as far as it senses, and its text."""
    checkpoint = fine_tune(folder / "model", state, action, views)
    out = init(folder, ur_bag(folder / "bag", **robot), checkpoint, "--prompt", PROMPT)
    return load_profile(out, sensing_only=True), " ".join(out.read_text().replace("#", "").split())


def urdf(names, more=""):
    """A chain of these joints, which turn by ±3 at 2 rad/s. The last has no end stops."""
    joints = [
        f'<joint name="{name}" type="{"continuous" if name == names[-1] else "revolute"}">'
        f'<parent link="link{index}"/><child link="link{index + 1}"/>'
        '<limit lower="-3" upper="3" velocity="2" effort="1"/></joint>'
        for index, name in enumerate(names)
    ]
    return ("robot_description", text(f'<robot name="r">{"".join(joints[::-1])}{more}</robot>'))


def controlled(names):
    return ("arm/joint_trajectory", trajectory(START, [UR_START], 1, names))


@pytest.mark.heavy
@needs_shared
@pytest.mark.parametrize("name", ["blue_block", "green_towel"])
def test_a_real_bags_profile_replays_it_to_the_expected_actions(name, tmp_path):
    checkpoint = CHECKPOINTS / "droid-tiny-lowres"
    robot = init(tmp_path, BAGS / name, checkpoint)
    out = tmp_path / "out.npz"
    arguments = ["replay", BAGS / name, "--checkpoint", checkpoint, "--robot", robot, "--out", out]
    assert main([str(each) for each in arguments]) == 0
    assert_close(np.load(out)["actions"], np.load(BAGS / f"{name}.expected.npz")["actions"], 1e-4)


@pytest.mark.parametrize(("stroke", "checks"), [(0.15, (0.05, 0.015)), (3, (0.16667, 0.05))])
def test_a_sliding_joint_is_checked_in_metres_and_not_by_the_defaults(stroke, checks, tmp_path):
    topic, robot = urdf(UR_JOINTS)
    rail = robot.data.replace('pan_joint" type="revolute"', 'pan_joint" type="prismatic"')
    rail = rail.replace('lower="-3" upper="3"', f'lower="0" upper="{stroke}"')
    bag = ur_bag(tmp_path / "bag", more=[(topic, text(rail))])
    out = init(tmp_path, bag, fine_tune(tmp_path / "model", STATE), "--prompt", PROMPT)
    sliding, turning, *_ = yaml.safe_load(out.read_text())["arms"][0]["joints"].values()
    assert (sliding["max_jump"], sliding["tracking_error"]) == checks
    assert "max_jump" not in turning


@pytest.mark.parametrize("prefix", ["", "my_"])
def test_a_known_arm_gets_its_order_and_its_grippers_ends_from_its_names(prefix, tmp_path):
    pose = {prefix + name: value for name, value in UR_POSE.items()}
    pose[f"{prefix}robotiq_85_right_knuckle_joint"] = -0.3
    told = ("joint_commands", joint_state(START, ["other"], [0]))
    profile, _ = initialized(tmp_path, pose=pose, more=[told])
    assert profile.joint_names == [prefix + name for name in UR_POSE]
    assert (profile.grippers[0].open, profile.grippers[0].closed) == (0, 0.7929)
    assert (profile.control_rate, profile.joint_state_topics) == (15, ("joint_states",))


def test_limits_are_the_urdfs_with_a_margin_and_the_rest_must_be_filled_in(tmp_path):
    pose = dict(zip([*LETTERS, KNUCKLE], UR_POSE.values(), strict=True))
    profile, written = initialized(tmp_path, pose=pose, more=[urdf(LETTERS), controlled(LETTERS)])
    assert profile.joint_names[:6] == LETTERS
    assert "limits: {range: TODO, acceleration: TODO, jerk: TODO}" in written
    path = tmp_path / "robot.yaml"
    with pytest.raises(DreamZeroError, match="replace TODO"):
        load_profile(path)
    known = "{range: [-9, 9], acceleration: 1, jerk: 30}"
    path.write_text(
        path.read_text().replace("{range: TODO, acceleration: TODO, jerk: TODO}", known)
    )
    with pytest.raises(DreamZeroError, match=r"(?s)floor: replace TODO.*check: replace TODO"):
        load_profile(path)
    filled = path.read_text().replace("floor: TODO", "floor: 0.1")
    path.write_text(filled.replace("check: TODO", "check: off"))
    (arm,) = load_profile(path).driven_arms
    assert (arm.controller_name, arm.tip_link, arm.floor) == ("arm", "link6", 0.1)
    assert [joint.range for joint in arm.joints.values()] == [(-2.985, 2.985)] * 5 + [(-9, 9)]
    assert {joint.velocity for joint in arm.joints.values()} == {1}


def test_a_rail_under_the_arm_is_left_out(tmp_path):
    more = [urdf(["rail", *UR_JOINTS]), controlled(UR_JOINTS)]
    profile, _ = initialized(tmp_path, pose=UR_POSE | {"rail": 0}, more=more)
    assert profile.joint_names == list(UR_POSE)


def test_the_statistics_overrule_the_urdfs_order_and_that_is_marked(tmp_path):
    alphabetical = POSITIONS[:, np.argsort(UR_JOINTS)]
    pose = UR_POSE | {"shoulder_pan_joint": -0.5}
    profile, written = initialized(tmp_path, STATE | {"joint_pos": alphabetical}, pose=pose)
    assert profile.joint_names[:6] == sorted(UR_JOINTS)
    assert "CHECK: only in this order" in written


def test_data_in_degrees_gets_a_scale_and_a_gripper_its_own_range(tmp_path):
    profile, written = initialized(
        tmp_path, {"joint_pos": np.degrees(POSITIONS), "gripper": 100 * GRIP}
    )
    assert {joint.scale for joint in profile.arms[0].joints.values()} == {57.29578}
    assert profile.grippers[0].model_closed == 100
    assert "CHECK: the statistics suggest that one side has degrees" in written


@pytest.mark.parametrize(
    ("columns", "order"),
    [([0, 1, 2, 0, 1, 2], "a1 a2 g b1 b2 h"), ([0, 1, 0, 1, 2, 2], "a1 a2 b1 b2 g h")],
    ids=["ALOHA's", "grippers last"],
)
def test_the_statistics_tell_how_two_arms_are_packed(columns, order, tmp_path):
    names = {"a1": "left_j1", "a2": "left_j2", "b1": "right_j1", "b2": "right_j2"}
    names |= {"g": f"left_{KNUCKLE}", "h": f"right_{KNUCKLE}"}
    ranges = np.hstack([POSITIONS[:, :2], GRIP])[:, columns]
    pose = {name: -1.5 if name.endswith("2") else 0.2 for name in names.values()}
    profile, _ = initialized(tmp_path, {"state": ranges}, {"action": ranges}, pose=pose)
    assert list(profile.action_keys["action"]) == [names[short] for short in order.split()]


@pytest.mark.parametrize(
    ("state", "action"),
    [(STATE, {"joint_vel": SMALL}), ({"state": PACKED}, {"action": np.hstack([SMALL, GRIP])})],
)
def test_an_action_that_is_no_position_gets_no_output(state, action, tmp_path):
    _, written = initialized(tmp_path, state, action, more=[controlled(UR_JOINTS)])
    assert "published but not executed" in written
    assert "output: none" in written
    assert "controller_name" not in written
    assert "action_key" not in written


def test_an_unknown_grippers_ends_come_from_the_urdf_or_are_left_open(tmp_path):
    pose = dict(zip([*UR_JOINTS, "finger"], [*UR_START, 0.01], strict=True))
    finger = (
        '<joint name="finger" type="prismatic"><parent link="link6"/><child link="tip"/>'
        '<limit lower="0" upper="0.04" velocity="1" effort="1"/></joint>'
    )
    state = STATE | {"gripper_pos": 0.04 * GRIP}
    profile, _ = initialized(tmp_path / "a", state, pose=pose, more=[urdf(UR_JOINTS, finger)])
    assert (profile.grippers[0].open, profile.keys["gripper_pos"]["finger"].scale) == (0.04, 1)
    with pytest.raises(DreamZeroError, match="open: replace TODO"):
        initialized(tmp_path / "b", pose=pose)


def test_cameras_are_matched_by_their_words_and_colour_is_preferred(tmp_path):
    views = ("cam_high", "cam_left_wrist", "cam_right_wrist")
    topics = ["overhead/color/image_raw", "left_hand/color/image_raw", "right_hand/image_color"]
    others = [
        ("overhead/depth/image_raw", image(START, np.ones((9, 16), "u2"), "16UC1")),
        ("right_hand/image_raw", image(START, np.ones((9, 16), "u1"), "mono8")),
    ]
    cameras = [*topics[::-1], "overhead/color/image_rect"]
    profile, written = initialized(tmp_path, views=views, cameras=cameras, more=others)
    assert list(profile.camera_topics.values()) == topics
    assert "which camera" not in written


def test_cameras_that_cannot_be_told_apart_are_marked_and_a_missing_one_is_left_open(tmp_path):
    _, written = initialized(tmp_path / "a", cameras=["usb0/image_raw", "usb1/image_raw"])
    assert written.count("CHECK: the names do not tell which camera") == 2
    with pytest.raises(DreamZeroError, match=r"cameras\.base: replace TODO"):
        initialized(tmp_path / "b", cameras=["wrist/image_raw"])


def test_on_a_terminal_it_asks_until_the_answers_can_be_used(tmp_path, monkeypatch):
    floor = ["5 cm", "0.05"]
    limits = ["2,5", "-1", "2.5", "49", "60"]
    answers = iter(["no place for the task", PROMPT, "7", "2", "1", *floor, *limits])
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda _: next(answers))
    more = [("robot_description", text(ur5().urdf)), controlled(UR_JOINTS)]
    bag = ur_bag(tmp_path / "bag", cameras=["usb0/image_raw", "usb1/image_raw"], more=more)
    out = init(tmp_path, bag, fine_tune(tmp_path / "model"))
    out.write_text(out.read_text().replace("check: TODO", "check: off"))  # No URDF has its gripper.
    profile = load_profile(out)
    assert (profile.prompt, profile.cameras["base"]) == (PROMPT, "usb1/image_raw")
    assert {(j.acceleration, j.jerk) for j in profile.driven_joints.values()} == {(2.5, 60)}
    assert profile.arms[0].floor == 0.05


def test_a_robots_names_stay_text(tmp_path):
    names = ["yes", "1.5", "a: b", "#c", "d\nversion: 2", "[e"]
    pose = dict(zip([*names, KNUCKLE], UR_POSE.values(), strict=True))
    profile, _ = initialized(tmp_path, pose=pose)
    assert sorted(profile.joint_names) == sorted(pose)
    assert yaml.safe_load((tmp_path / "robot.yaml").read_text())["version"] == 1


@pytest.mark.parametrize(
    ("state", "words"),
    [({"eef_pose": POSITIONS}, "an end-effector pose"), ({"arm": PACKED[:, :4]}, "has 4 values")],
)
def test_a_checkpoint_for_another_robot_is_refused(state, words, tmp_path, capsys):
    assert init(tmp_path, ur_bag(tmp_path / "bag"), fine_tune(tmp_path / "model", state)) is None
    assert words in capsys.readouterr().err
    assert not (tmp_path / "robot.yaml").exists()


def test_a_fault_that_no_value_could_mend_leaves_no_profile(tmp_path, capsys):
    bag = ur_bag(tmp_path / "bag", more=[("instruction", array([1]))])
    assert init(tmp_path, bag, fine_tune(tmp_path / "model")) is None
    assert "would not work. instruction: its type is" in capsys.readouterr().err
    assert not (tmp_path / "robot.yaml").exists()


def test_a_limit_that_is_typed_in_degrees_is_not_written(tmp_path, monkeypatch):
    answers = iter(["none", "300", "6000"])
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda _: next(answers))
    _, written = initialized(tmp_path, more=[urdf(UR_JOINTS), controlled(UR_JOINTS)])
    assert "limits: {range: TODO, acceleration: TODO, jerk: 6000.0}" in written
    assert "What was checked is `acceleration: 300.0`" in written


def test_a_profile_is_never_overwritten(tmp_path):
    (tmp_path / "robot.yaml").write_text("mine")
    assert init(tmp_path, ur_bag(tmp_path / "bag"), fine_tune(tmp_path / "model")) is None
    assert (tmp_path / "robot.yaml").read_text() == "mine"


def finger(name, ends=(0, 0.85), leader=None):
    mimic = f'<mimic joint="{leader}"/>' if leader else ""
    return (
        f'<joint name="{name}" type="revolute"><parent link="link6"/><child link="{name}"/>'
        f'<limit lower="{ends[0]}" upper="{ends[1]}" velocity="1" effort="1"/>{mimic}</joint>'
    )


def written_for(folder, state=STATE, action=None, options=(), **robot):
    """Return the content of the profile that is written, with its TODOs, and its text."""
    checkpoint = fine_tune(folder / "model", state, action, weights=bool(options))
    out = init(folder, ur_bag(folder / "bag", **robot), checkpoint, *options)
    return yaml.safe_load(out.read_text()), " ".join(out.read_text().replace("#", "").split())


def with_gripper(name, position=0.3):
    return dict(zip([*UR_JOINTS, name], [*UR_START, position], strict=True))


def test_a_gripper_is_known_by_the_fingers_that_mimic_it(tmp_path):
    fingers = finger("drive_joint") + finger("left_pad", leader="drive_joint")
    linkage = finger("parallel_link", leader=UR_JOINTS[1])
    more = [urdf(UR_JOINTS, fingers + linkage)]
    profile, _ = initialized(tmp_path, pose=with_gripper("drive_joint"), more=more)
    assert (list(profile.arms[0].joints), profile.grippers[0].joint) == (UR_JOINTS, "drive_joint")


@pytest.mark.parametrize(
    ("joint", "ends", "trained", "asked"),
    [
        ("finger", (-6.283, 6.283), 0.7, {"open", "closed", "model_open", "model_closed"}),
        ("finger", (-6.283, 6.283), 1, {"open", "closed"}),
        (KNUCKLE, (0, 0.8), 0.5, {"model_open", "model_closed"}),
        (KNUCKLE, (0, 0.8), 0.79, set()),
    ],
)
def test_trainings_range_is_not_stretched_over_a_stroke(joint, ends, trained, asked, tmp_path):
    robot = {"pose": with_gripper(joint), "more": [urdf(UR_JOINTS, finger(joint, ends))]}
    content, _ = written_for(tmp_path, STATE | {"gripper_pos": trained * GRIP}, **robot)
    assert {key for key, value in content["grippers"][0].items() if value == "TODO"} == asked


def test_a_gripper_in_the_arms_controller_is_driven_through_that(tmp_path):
    names = [KNUCKLE, *UR_JOINTS]
    command = ("arm/joint_trajectory", trajectory(START, [[0.3, *UR_START]], 1, names))
    content, _ = written_for(tmp_path, more=[command])
    assert (content["arms"][0]["controller_name"], list(content["arms"][0]["joints"])) == (
        "arm",
        UR_JOINTS,
    )
    assert content["grippers"][0].items() >= {"output": "arm_controller", "name": "arm"}.items()


def published(topics):
    """Messages at 15 Hz of each topic's positions, by the joints' names."""
    return [
        (topic, joint_state(START + step * 10**9 // 15, list(pose), list(pose.values())))
        for topic, pose in topics.items()
        for step in range(16)
    ]


@pytest.mark.parametrize(("topic", "shift"), [("right/joint_states", 0), ("b/joint_states", 1)])
def test_two_arms_with_the_same_names_are_refused_with_both_topics(topic, shift, tmp_path, capsys):
    other = {name: position + shift for name, position in UR_POSE.items()}
    more = published({"left/joint_states": UR_POSE, topic: other})
    assert not init(
        tmp_path, ur_bag(tmp_path / "bag", {}, more=more), fine_tune(tmp_path / "model")
    )
    said = capsys.readouterr().err
    assert all(words in said for words in ("left/joint_states", topic, "the same names"))


def test_a_relay_and_a_topic_of_torques_are_passed_over(tmp_path):
    arm = dict(zip(UR_JOINTS, UR_START, strict=True))
    topics = {"robot/joint_states": arm, "robot_gripper/joint_states": {KNUCKLE: 0.3}}
    torques = {"robot/external_joint_torques": dict.fromkeys(arm, 0)}
    profile, _ = initialized(tmp_path, more=published(topics | torques))
    assert profile.joint_state_topics == tuple(topics)


def test_data_in_per_cent_is_not_taken_for_degrees(tmp_path):
    state = STATE | {"joint_pos": np.tile([[-100], [100]], 6)}
    content, written = written_for(tmp_path, state, more=[urdf(UR_JOINTS)])
    *ended, endless = content["arms"][0]["joints"].values()
    assert {(joint["scale"], joint["offset"]) for joint in ended} == {(33.333, 0)}
    assert endless["scale"] == "TODO"
    assert "per cent of its calibrated range" in written


def test_a_sliding_joint_does_not_get_the_scale_of_degrees(tmp_path):
    topic, robot = urdf(UR_JOINTS)
    rail = text(robot.data.replace('pan_joint" type="revolute"', 'pan_joint" type="prismatic"'))
    ranges = np.hstack([POSITIONS[:, :1], np.degrees(POSITIONS[:, 1:])])
    profile, _ = initialized(tmp_path, STATE | {"joint_pos": ranges}, more=[(topic, rail)])
    assert [joint.scale for joint in profile.arms[0].joints.values()] == [1] + [57.29578] * 5


def test_a_motors_speed_is_not_taken_for_the_arms(tmp_path):
    topic, robot = urdf(UR_JOINTS)
    fast = text(robot.data.replace('velocity="2"', 'velocity="37"'))
    content, written = written_for(tmp_path, more=[(topic, fast), controlled(UR_JOINTS)])
    assert {joint["velocity"] for joint in content["arms"][0]["joints"].values()} == {1.5}
    assert "CHECK: the URDF's velocity of 37" in written


def demonstrated(folder, scale=1, order=slice(None), names=None):
    """Write three episodes of a UR that trails by 0.2 s. Its commands swing at 0.9 rad/s."""
    episodes = []
    for number in (-1, 0, 1):
        start = np.add(UR_START, 0.1 + number / 50)
        commands = start + 0.6 * np.sin(np.arange(45) / 10)[:, None]
        state, action = (
            np.pad(scale * own, [(0, 0), (0, 1)])
            for own in (lagged(commands, start, 1 / 15, 0.2), commands)
        )
        images = {view: [drawn_image(view, 0)] * 45 for view in ("base", "wrist")}
        episodes.append(EpisodeRows(images, state, action[:, order], ["wave"] * 45))
    return write_data_set(folder / "data", episodes, names=names)


@pytest.mark.heavy
@pytest.mark.parametrize("scale", [1, np.degrees(1)], ids=["radians", "degrees"])
def test_with_its_data_a_ur_needs_three_lines_and_the_doctor_takes_those_suggested(
    scale, tmp_path, capsys
):
    state = STATE | {"joint_pos": scale * POSITIONS}
    hand = (
        f'{finger(KNUCKLE, (0, 0.8)).replace("link6", "tool0")}<link name="{KNUCKLE}"><collision>'
        '<origin xyz="0 0 0.1"/><geometry><sphere radius="0.04"/></geometry></collision></link>'
    )
    robot = ("robot_description", text(ur5().urdf.replace("</robot>", f"{hand}</robot>")))
    options = ["--data", demonstrated(tmp_path, scale)]
    _, written = written_for(tmp_path, state, options=options, more=[robot, controlled(UR_JOINTS)])
    assert "as in `acceleration: 3, jerk: 75`" in written
    path = tmp_path / "robot.yaml"
    lines = path.read_text()
    for key, value in {
        "prompt": repr(PROMPT),
        "floor": -0.1,
        "acceleration": 3,
        "jerk": 75,
    }.items():
        assert lines.count(f"{key}: TODO") == 1
        lines = lines.replace(f"{key}: TODO", f"{key}: {value}")
    path.write_text(lines)
    profile = load_profile(path)
    joints = profile.driven_joints.values()
    assert profile.lag == 0.2
    assert_close([joint.home for joint in joints], np.add(UR_START, 0.1), 1e-3)
    assert_close([joint.max_jump for joint in joints], [0.26] * 6, 0.01)
    capsys.readouterr()
    doctor = ["--bag", tmp_path / "bag", "--robot", path, "--checkpoint", tmp_path / "model"]
    assert (main(["doctor", *map(str, doctor)]), faults(capsys.readouterr().out)) == (0, [])


@pytest.mark.heavy
def test_the_datas_names_give_the_actions_their_order_and_its_motion_the_missing_limits(tmp_path):
    order = [2, 1, 0, 3, 4, 5, 6]
    names = np.array(list(UR_POSE))
    data = demonstrated(tmp_path, order=order, names=names.tolist())
    name_actions(data, names[order].tolist())
    ranges = {"state": PACKED}, {"action": PACKED[:, order]}
    content, _ = written_for(tmp_path, *ranges, ["--data", data], more=[controlled(UR_JOINTS)])
    assert content["order"]["action"] == names[order].tolist()
    elbow = content["arms"][0]["joints"]["elbow_joint"]
    assert elbow["range"][0] < 1.1 < 2.2 < elbow["range"][1] < 2.7
    assert elbow["velocity"] == pytest.approx(1.3, abs=0.1)
