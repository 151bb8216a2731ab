"""`dreamzero replay` on real recordings, in every form that a driver might have recorded them."""

import runpy
import shutil
import subprocess

import cv2
import numpy as np
import pytest

from dreamzero_ros.cli import main
from dreamzero_ros.schema.time import SECOND, stamp_of
from dreamzero_ros.sensing import images
from support.recordings import generated, read, write
from support.reference import BAGS, CHECKPOINTS, RANDOM_CHECKPOINT, ROOT, assert_close, needs_shared
from support.rig import image, joint_state
from support.robots import compressed, encoded, profile_text

LOWRES = CHECKPOINTS / "droid-tiny-lowres"


def replay(bag, folder, *options, checkpoint=LOWRES):
    out = folder / "out.npz"
    status = main(
        ["replay", str(bag), "--checkpoint", str(checkpoint), "--out", str(out), *map(str, options)]
    )
    return dict(np.load(out)) if status == 0 else None


def assert_expected(result, name):
    expected = np.load(BAGS / f"{name}.expected.npz")
    for key in ("time", "state", "actions"):
        assert_close(result[key], expected[key], 1e-4)


@pytest.mark.heavy
@needs_shared
@pytest.mark.parametrize(
    "path",
    ["blue_block", "blue_block/blue_block.mcap", "green_towel", "green_towel/green_towel.db3"],
)
def test_a_real_recording_gives_the_expected_actions(path, tmp_path):
    assert_expected(replay(BAGS / path, tmp_path), path.split("/")[0])


def raw(rgb, stamp, camera):
    forms = [(rgb, "rgb8", 0), (rgb[..., ::-1], "bgr8", 7), (rgb[..., [2, 1, 0, 0]], "bgra8", 0)]
    return [image(stamp, *forms[camera])]


def large(rgb, stamp, camera):
    doubled = cv2.resize(rgb, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    return [
        image(stamp, doubled[..., [0, 1, 2, 0]], "rgba8")
        if camera
        else compressed(stamp, encoded(doubled), "png")
    ]


def fast(rgb, stamp, camera):
    """At 30 Hz, where every added frame is one that must not be chosen."""
    return [image(stamp + index * SECOND // 30, 255 - rgb if index else rgb) for index in range(6)]


@pytest.mark.heavy
@needs_shared
@pytest.mark.parametrize(
    ("name", "form"),
    [("blue_block", raw), ("green_towel", raw), ("green_towel", large), ("green_towel", fast)],
)
def test_a_lossless_reencoding_gives_the_same_actions(name, form, tmp_path):
    cameras = ("exterior_1", "exterior_2", "wrist")
    messages = []
    for topic, message, stamp in read(BAGS / name):
        if topic.startswith("camera"):
            for made in form(images.decode(message), stamp, cameras.index(topic.split("/")[1])):
                suffix = "" if hasattr(made, "format") else "/compressed"
                messages.append((topic.removesuffix(suffix), made))
        elif (
            topic == "joint_states"
        ):  # Reversed, among others, and over three messages on two topics.
            pairs = [*zip(message.name, message.position, strict=True)][::-1]
            for part, where in ((pairs[:1], "hand"), (pairs[1:4], "arm"), (pairs[4:], "arm")):
                messages.append(
                    (where, joint_state(stamp, *zip(("wheel", 9.0), *part, strict=True)))
                )
        else:
            messages.append((topic, message))
    (tmp_path / "robot.yaml").write_text(profile_text(joint_state_topics=["arm", "hand"]))
    bag = write(tmp_path / "bag", messages)
    assert_expected(replay(bag, tmp_path, "--robot", tmp_path / "robot.yaml"), name)


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return write(tmp_path_factory.mktemp("bags") / "bag", generated(1.7))


@pytest.fixture(scope="module")
def plain(bag, tmp_path_factory):
    return replay(bag, tmp_path_factory.mktemp("out"), checkpoint=RANDOM_CHECKPOINT)


def test_the_result_has_a_version_and_the_robots_own_units(plain):
    assert (plain["version"], plain["time"].tolist(), plain["restarted"].tolist()) == (
        1,
        [0, 1.6],
        [True, False],
    )
    assert_close(plain["absolute"], plain["actions"] * [1, 1, 1, 1, 1, 1, 1, 0.7929], 1e-9)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "form", ["no metadata", "split", "zstd files", "zstd messages", "namespace"]
)
def test_other_forms_of_a_bag_give_the_same(form, plain, tmp_path):
    messages = generated(1.7)
    options = []
    if form == "split":
        (copy := tmp_path / "bag").mkdir()
        for name, part in (("a", messages[:30]), ("b", messages[30:])):
            shutil.move(next(write(tmp_path / name, part).glob("*.mcap")), copy)
    elif form == "namespace":
        copy = write(tmp_path / "bag", [(f"left/{topic}", message) for topic, message in messages])
        options = ["--namespace", "/left"]
    else:
        copy = write(
            tmp_path / "bag", messages, {"zstd files": "FILE", "zstd messages": "MESSAGE"}.get(form)
        )
    if form == "no metadata":
        (copy / "metadata.yaml").unlink()
    assert_close(
        replay(copy, tmp_path, *options, checkpoint=RANDOM_CHECKPOINT)["actions"],
        plain["actions"],
        0,
    )


@pytest.mark.heavy
def test_a_grey_twin_is_not_used_although_it_comes_first(plain, tmp_path):
    messages = []
    for topic, message in generated(1.7):
        if topic.endswith("/compressed"):
            rgb, stamp = images.decode(message), stamp_of(message.header.stamp)
            messages.append((topic, compressed(stamp, encoded(rgb[..., 0], ".jpg"))))
            messages.append((topic.removesuffix("/compressed"), image(stamp, rgb)))
        else:
            messages.append((topic, message))
    result = replay(write(tmp_path / "bag", messages), tmp_path, checkpoint=RANDOM_CHECKPOINT)
    assert_close(result["actions"], plain["actions"], 0)


def test_a_gap_is_reported_and_starts_a_new_episode(tmp_path, capsys):
    messages = generated(4.2)
    wrist = [index for index, (topic, _) in enumerate(messages) if "wrist" in topic]
    gappy = write(
        tmp_path / "bag", [m for index, m in enumerate(messages) if index not in wrist[3:17]]
    )
    result = replay(gappy, tmp_path, checkpoint=RANDOM_CHECKPOINT)
    assert (result["time"].tolist(), result["episode"].tolist()) == ([0, 3.4], [0, 1])
    assert "camera/wrist/image_raw/compressed: stale" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("lacking", "words"),
    [("wrist", "camera/wrist/image_raw: missing"), ("instruction", "give --instruction")],
)
def test_a_bag_that_lacks_an_input_is_refused_and_the_old_result_is_kept(
    lacking, words, tmp_path, capsys
):
    (tmp_path / "out.npz").write_text("old")
    partial = write(tmp_path / "bag", [pair for pair in generated(1) if lacking not in pair[0]])
    assert replay(partial, tmp_path, checkpoint=RANDOM_CHECKPOINT) is None
    assert words in capsys.readouterr().err
    assert (tmp_path / "out.npz").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bag", "out.npz"]


def test_the_instruction_can_be_replaced(bag, plain, tmp_path):
    result = replay(bag, tmp_path, "--instruction", "open the drawer", checkpoint=RANDOM_CHECKPOINT)
    assert set(result["instruction"]) == {"open the drawer"}
    assert abs(result["actions"] - plain["actions"]).max() > 1e-4


def test_a_bag_that_was_cut_short_is_refused_with_the_fix(bag, tmp_path, capsys):
    content = next(bag.glob("*.mcap")).read_bytes()
    (tmp_path / "cut.mcap").write_bytes(content[: len(content) // 2])
    assert replay(tmp_path / "cut.mcap", tmp_path, checkpoint=RANDOM_CHECKPOINT) is None
    assert "mcap recover" in capsys.readouterr().err


def test_an_unusable_output_is_refused_before_the_work(bag, tmp_path, capsys):
    assert replay(bag, tmp_path / "no" / "folder", checkpoint="/no/checkpoint") is None
    assert "cannot write" in capsys.readouterr().err


@pytest.mark.heavy
def test_the_manuals_replay_test_passes_until_the_profile_changes(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "simulation.md").read_text("utf-8")
    (tmp_path / "test_task.py").write_text(page.partition("```python\n")[2].partition("```")[0])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CHECKPOINT", str(RANDOM_CHECKPOINT))
    monkeypatch.setattr(subprocess, "run", lambda words, check: main(list(map(str, words[3:]))))
    write(tmp_path / "task", generated(0.2))
    (tmp_path / "robot.yaml").write_text("version: 1\nextends: droid\n")
    flags = ["--robot=robot.yaml", f"--checkpoint={RANDOM_CHECKPOINT}", "--out=expected.npz"]
    assert main(["replay", "task", *flags]) == 0
    test = runpy.run_path("test_task.py")["test_the_task_gives_the_same_chunks"]
    test(tmp_path)
    (tmp_path / "robot.yaml").write_text('version: 1\nextends: droid\nprompt: "{instruction}"\n')
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        test(tmp_path)
