"""`dreamzero export`: what is written, what is left out, and what the user is told."""

import json

import numpy as np
import pytest

from dreamzero_ros.cli import main
from dreamzero_ros.schema.time import SECOND
from support.exports import Exported
from support.recordings import open_recording, stamp, write
from support.reference import BAGS, CAMERAS, CHECKPOINTS, ROOT, assert_close, needs_shared
from support.rig import START, image, joint_state
from support.robots import ARM, HOME, KNUCKLE, TOPICS, profile_text, text

pytestmark = pytest.mark.heavy

FORMATS = ROOT / "test" / "formats"


def teleoperated(rows=45, shift=0):
    """At row n joint 1 is at n / 100, is told to go 0.1 further, and each image has the grey 4n.

    The gripper is told to close at row 20, and only then.
    """
    messages = [("instruction", text("pick up the cup"), START)]
    for row in range(rows):
        now = START + round(row * SECOND / 15)
        arm = HOME + np.eye(7)[0] * row / 100
        stamped = now + shift
        messages.append(("joint_states", joint_state(stamped, [*ARM, KNUCKLE], [*arm, 0.2]), now))
        messages.append(("joint_commands", joint_state(stamped, ARM, arm + 0.1), now))
        if row == 20:
            messages.append(("joint_commands", joint_state(stamped, [KNUCKLE], [0.7929]), now))
        pixels = np.full((18, 32, 3), 4 * row, np.uint8)
        late = now + (SECOND // 5 if shift else 0)
        messages += [(topic, image(stamped, pixels), late) for topic in TOPICS]
    return messages


def without(messages, topic, rows):
    lost = {START + round(row * SECOND / 15) for row in rows}
    return [entry for entry in messages if not (entry[0] == topic and stamp(entry[1]) in lost)]


@pytest.mark.parametrize("shift", [0, -(10**6) * SECOND], ids=["own clock", "foreign clock"])
def test_each_row_has_its_own_state_command_and_image_in_the_models_units(tmp_path, shift):
    exported = Exported.of(tmp_path, teleoperated(shift=shift))
    (episode,) = exported.episodes
    state, action = (np.array(episode[column]) for column in ("observation.state", "action"))
    assert exported.rows() == list(range(45))
    assert_close(action[:, :7], state[:, :7] + 0.1, 1e-5)
    assert_close(state[:, 7], np.full(45, 0.2 / 0.7929), 1e-6)
    assert_close(action[:, 7], [0.2 / 0.7929] * 20 + [1] * 25, 1e-6)
    assert_close(exported.images(CAMERAS[2]).mean(axis=(1, 2, 3)), 4 * np.arange(45), 1.9)
    assert set(episode["annotation.task"]) == {"pick up the cup"}
    modality = exported.meta("modality")
    assert [(k, v["start"], v["end"]) for k, v in modality["action"].items()] == [
        ("joint_position", 0, 7),
        ("gripper_position", 7, 8),
    ]
    assert tuple(modality["video"]) == CAMERAS
    assert f"{KNUCKLE}: until the first command, at 1.3 s, actions are the" in exported.notices


def test_if_every_episode_is_short_they_are_written_but_kept_from_the_trainer(tmp_path, capsys):
    assert Exported.of(tmp_path, teleoperated(47)).meta("info")["discarded_episode_indices"] == [0]
    assert "of which DreamZero's trainer can use none" in capsys.readouterr().out


@pytest.mark.parametrize("topic", [TOPICS[2], "joint_states"])
def test_a_gap_cuts_the_episode_and_is_reported(tmp_path, topic, capsys):
    exported = Exported.of(tmp_path, without(teleoperated(), topic, range(15, 30)))
    assert set(range(15)) <= set(exported.rows(0)) <= set(range(16))
    assert set(range(30, 45)) <= set(exported.rows(1)) <= set(range(29, 45))
    assert "a gap from 1." in exported.notices
    assert "the episode is cut there" in capsys.readouterr().err
    assert exported.meta("info")["total_frames"] == exported.episodes[1]["index"][-1] + 1


def test_a_short_gap_a_corrupt_image_and_a_pause_in_the_commands_are_reported(tmp_path):
    messages = without(teleoperated(), TOPICS[0], range(10, 15))
    messages = without(messages, "joint_commands", range(25, 40))
    broken = next(entry[1] for entry in messages[100:] if entry[0] == TOPICS[1])
    broken.data = broken.data[:9]
    exported = Exported.of(tmp_path, messages)
    assert f"{CAMERAS[0]}: from 0.0 s on, 5 of 45 rows repeat a sample" in exported.notices
    assert f"{TOPICS[1]}: 1 images are left out" in exported.notices
    assert "no command came for up to 1.0 s" in exported.notices
    assert_close([row[0] for row in exported.episodes[0]["action"][24:40]], [0.34] * 16, 1e-5)


def test_without_commands_the_user_is_told_that_the_actions_are_measurements(tmp_path):
    exported = Exported.of(tmp_path, without(teleoperated(), "joint_commands", range(45)))
    assert exported.episodes[0]["action"] == exported.episodes[0]["observation.state"]
    assert "the actions are the measured positions" in exported.notices


def test_each_instruction_is_an_episode_and_the_time_without_one_is_left_out(tmp_path):
    changes = [("instruction", text(t), START + s * SECOND) for s, t in ((1, ""), (2, "pour"))]
    exported = Exported.of(tmp_path, teleoperated() + changes)
    assert [exported.rows(0), exported.rows(1)] == [list(range(15)), list(range(30, 45))]
    assert [episode["task_index"][0] for episode in exported.episodes] == [0, 1]


def test_images_are_turned_and_sized_as_the_model_would_see_them(tmp_path):
    messages = teleoperated(4)
    for _, message, _ in (entry for entry in messages if entry[0] == TOPICS[2]):
        message.data[: len(message.data) // 2] = 250
    wrist = {"topic": TOPICS[2], "rotate": 180, "grey": True}
    cameras = dict(zip(CAMERAS, [*TOPICS[:2], wrist], strict=True))
    (tmp_path / "robot.yaml").write_text(profile_text(cameras=cameras))
    exported = Exported.of(tmp_path, messages, "--size", "64x36", robot=tmp_path / "robot.yaml")
    image = exported.images(CAMERAS[2])[0]
    assert (image.shape, image[:12].max() < 20, image[24:].min() > 230) == (
        (36, 64, 3),
        True,
        True,
    )


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("options", "shape", "notice"),
    [
        ("", (64, 96, 3), "wrist is enlarged to 96×64"),
        ("--size 48x32", (32, 48, 3), "videos that are 48 wide, which DreamZero's trainer cannot"),
        ("--format 3.0", (32, 48, 3), ""),
    ],
)
def test_the_demos_videos_get_a_width_that_the_trainer_reads(tmp_path, options, shape, notice):
    """decord 0.6 raises an error for any video that is 48 wide."""
    exported = Exported(tmp_path, ROOT / "test/formats/takeover", *options.split())
    feature = exported.meta("info")["features"]["observation.images.wrist"]
    assert exported.images("wrist").shape[1:] == tuple(feature["shape"]) == shape
    assert notice in exported.notices
    assert ("DreamZero" in exported.notices) == bool(notice)


def test_a_recordings_successes_are_the_rows_that_the_arm_executed(tmp_path):
    exported = Exported(tmp_path, FORMATS / "recording-2.mcap", "--successes")
    (episode,) = exported.episodes
    with open_recording(FORMATS / "recording-2.mcap") as recorded:
        first, second = (chunk.targets["shoulder"] for chunk in recorded.trials[0].chunks)
    shoulder = np.array(episode["action"])[:, 0]
    assert len(shoulder) > 23
    assert_close(shoulder, np.append(first[:23], second)[: len(shoulder)], 1e-6)
    assert_close(np.array(episode["observation.state"])[:, 0], shoulder, 0.08)
    assert [origin["verdict"] for origin in exported.meta("dreamzero_ros")["episodes"]] == [
        "success"
    ]


def test_recordings_of_both_formats_go_into_one_data_set(tmp_path):
    exported = Exported(
        tmp_path,
        FORMATS / "recording-1.mcap",
        FORMATS / "recording-2.mcap",
        "--include",
        "failure",
        "--pad",
    )
    assert [origin["verdict"] for origin in exported.origins] == [None, "success", "failure"]
    for index, episode in enumerate(exported.episodes):
        assert len(exported.images("wrist", index)) == len(episode["action"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("BAG", "give its --robot"),
        ("BAG --robot ur5e", "it has no camera/exterior/image_raw"),
        ("BAG --robot fr3", "it lacks fr3_joint1"),
        ("BAG --robot droid --successes", "has no verdicts"),
        ("BAG --robot droid --include void", "--include has no effect"),
        ("BAG BAG --robot droid", "given twice"),
        ("BAG --robot droid --size 321x180", "an even width and height"),
        ("NEW --robot demo", "--robot has no effect on a recording"),
        ("NEW BAG --robot droid --pad", "differ from the first source's"),
        ("OLD --successes", "no successful trial"),
    ],
)
def test_what_cannot_be_exported_is_named_and_leaves_nothing(tmp_path, capsys, arguments, words):
    paths = {"BAG": write(tmp_path / "bag", teleoperated(4))}
    paths |= {"OLD": FORMATS / "recording-1.mcap", "NEW": FORMATS / "recording-2.mcap"}
    given = [str(paths.get(word, word)) for word in arguments.split()]
    assert main(["export", *given, "--out", str(tmp_path / "set")]) == 1
    assert words in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["bag"]


def test_a_folder_that_holds_anything_is_left_alone(tmp_path, capsys):
    (tmp_path / "mine").touch()
    assert main(["export", str(FORMATS / "recording-2.mcap"), "--out", str(tmp_path)]) == 1
    assert "give a new or empty folder" in capsys.readouterr().err


@needs_shared
def test_a_real_bag_evaluates_as_its_data_set_does(tmp_path):
    bag = BAGS / "green_towel"
    results = []
    for source in (bag, Exported(tmp_path, bag, "--robot", "droid").path):
        options = ["--checkpoint", CHECKPOINTS / "droid-tiny-lowres", "--quality", "fast"]
        command = ["evaluate", source, "--robot", "droid", *options, "--out", tmp_path / "r.html"]
        assert main(list(map(str, command))) == 0
        results += json.loads((tmp_path / "r.json").read_text())["variants"][0]["bags"]
    original, copy = results
    assert [c["time"] for c in copy["chunks"]] == pytest.approx(
        [c["time"] for c in original["chunks"]]
    )
    assert copy["error_ratio"] == pytest.approx(original["error_ratio"], rel=0.01)
