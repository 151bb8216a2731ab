"""A LeRobot data set gives the model what training gave it, or an error that names the cause."""

import json
import shutil
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dreamzero_ros import DreamZeroError
from dreamzero_ros.data.episode import ReadOptions
from dreamzero_ros.data.formats import open_all
from dreamzero_ros.data.series import interpolate
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema import Embodiment, TrainingData
from support.checkpoints import CAMERA_SIZE, INSTRUCTION, Robot, drawn_observation
from support.data_sets import (
    COLOURS_IN_AV1,
    H264,
    LOSSLESS,
    PNG,
    drawn_episode,
    write_data_set,
    write_json,
)
from support.recordings import calls_of
from support.reference import assert_close

KEYS = {"arm": 3, "gripper": 1}
ROBOT = Robot("xdof", ("top", "wrist"), KEYS, KEYS, ("arm",), 15)
TWO_ARMS = {"left_arm": 2, "right_arm": 2, "left_gripper": 1, "right_gripper": 1}


def opened(folder, robot=ROBOT, episodes=None):
    """Return a data set's episodes, and the binding that it gets without a profile."""
    sizes = dict.fromkeys(robot.views, CAMERA_SIZE[::-1])
    keys = robot.state_keys, robot.action_keys, robot.relative_keys
    embodiment = Embodiment(robot.tag, robot.views, sizes, *keys, 24, robot.rate, False)
    sources, _ = open_all([folder], "", episodes, ExitStack())
    profile = sources[0].profile_for(embodiment, TrainingData())
    return sources, Binding(profile, embodiment)


def calls(folder, robot=ROBOT, instruction=None, notify=lambda _: None):
    """Return the captures and observations of a data set's last episode."""
    sources, binding = opened(folder, robot)
    return calls_of(sources[-1], binding, instruction, notify)


def edit_info(folder, **changes):
    path = folder / "meta/info.json"
    write_json(path, json.loads(path.read_text()) | changes)


@pytest.mark.parametrize("version", ["v2.0", "v2.1", "v3.0"])
@pytest.mark.parametrize("codec", [LOSSLESS, PNG], ids=["video", "images"])
def test_each_call_has_the_frames_and_the_state_of_training(version, codec, tmp_path):
    episodes = [drawn_episode(ROBOT, 37, first=100), drawn_episode(ROBOT, 49)]
    found = calls(write_data_set(tmp_path, episodes, version, codec))
    assert [capture.restart for capture, _ in found] == [True, False, False]
    for call, (_, observation) in enumerate(found):
        expected = drawn_observation(ROBOT, call)
        assert observation.instruction == INSTRUCTION
        for view in ROBOT.views:
            assert np.array_equal(observation.images[view], expected.images[view])
        for key in KEYS:
            assert_close(observation.state[key], expected.state[key], 1e-7)


@pytest.mark.parametrize("codec", ["h264", "av1"])
def test_lossy_video_gives_the_right_frames_in_the_right_colours(codec, tmp_path):
    episode = drawn_episode(ROBOT)
    colours = [(8 * row, 240 - 8 * row, 30) for row in range(30)]
    episode.images["top"] = [np.full((*CAMERA_SIZE, 3), colour, np.uint8) for colour in colours]
    folder = write_data_set(tmp_path, [drawn_episode(ROBOT, 13), episode], "v3.0", H264)
    if codec == "av1":
        (path,) = folder.glob("videos/*.top/*/*.mp4")
        shutil.copy(COLOURS_IN_AV1, path)
    video = calls(folder)[1][1].images["top"]
    assert_close(video.mean(axis=(1, 2)), colours[:25:3], 3)


def test_rows_are_chosen_by_time_when_the_rate_is_not_that_of_training(tmp_path):
    episode = drawn_episode(ROBOT, 50)
    notices = []
    _, (_, second) = calls(write_data_set(tmp_path, [episode], fps=30), notify=notices.append)
    assert np.array_equal(second.images["top"], episode.images["top"][:49:6])
    assert "30 rows a second, and a chunk 15" in notices[0]


def test_another_task_restarts_the_model_and_no_task_pauses_it(tmp_path):
    episode = drawn_episode(ROBOT, 100)
    episode.tasks = ["open"] * 30 + [""] * 30 + ["close"] * 40
    found = [(c.instruction, c.restart) for c, _ in calls(write_data_set(tmp_path, [episode]))]
    assert found == [("open", True), ("open", False), ("close", True), ("close", False)]


def test_modality_json_places_keys_views_and_the_instruction(tmp_path):
    episode = drawn_episode(ROBOT, 5)
    write_data_set(tmp_path, [episode])
    (path,) = tmp_path.glob("data/*/*.parquet")
    table = pq.read_table(path).append_column("annotation.task", pa.array(["fold it"] * 5))
    pq.write_table(table, path)
    spans = {"gripper": {"start": 0, "end": 1}, "arm": {"start": 1, "end": 4}}
    views = {"top": {"original_key": "observation.images.wrist"}}
    annotation = {"validity": {"original_key": "task_index"}, "task": {}}
    modality = {"state": spans, "action": spans, "video": views, "annotation": annotation}
    write_json(tmp_path / "meta/modality.json", modality)
    ((_, observation),) = calls(tmp_path)
    assert_close(observation.state["arm"], episode.state[0, 1:], 1e-7)
    assert np.array_equal(observation.images["top"][0], episode.images["wrist"][0])
    assert observation.instruction == "fold it"
    (source,), binding = opened(tmp_path)
    read = source.read(ReadOptions(binding.profile, binding, commands=()))
    told = interpolate(read.commanded["gripper_0"], np.arange(5) / 15, read.longest_gap)
    assert_close(told, episode.action[:, 0], 1e-6)


@pytest.mark.parametrize(
    ("names", "plain"),
    [
        (["left_a", "left_b", "right_a", "right_b", "left_gripper", "right_gripper"], True),
        (["left_a", "left_b", "left_gripper", "right_a", "right_b", "right_gripper"], False),
        (["right_a", "right_b", "left_a", "left_b", "left_gripper", "right_gripper"], False),
        (None, False),
    ],
)
def test_the_order_of_packed_keys_is_never_guessed(names, plain, tmp_path):
    robot = replace(ROBOT, state_keys=TWO_ARMS, action_keys=TWO_ARMS, relative_keys=())
    write_data_set(tmp_path, [drawn_episode(robot, 2)], names=names and {"motors": names})
    if plain:
        assert list(opened(tmp_path, robot)[1].columns) == names
    else:
        with pytest.raises(DreamZeroError, match=r"in which order .* meta/modality\.json"):
            opened(tmp_path, robot)


def test_the_converters_default_keys_belong_together_and_grippers_are_known_by_name(tmp_path):
    robot = replace(ROBOT, state_keys={"state": 4}, action_keys={"action": 4}, relative_keys=())
    names = ["left_waist", "left_gripper", "right_waist", "right_gripper"]
    _, binding = opened(write_data_set(tmp_path, [drawn_episode(robot, 2)], names=names), robot)
    assert list(binding.columns) == names
    assert [gripper.joint for gripper in binding.profile.grippers] == names[1::2]


@pytest.fixture
def data_set(tmp_path):
    return write_data_set(tmp_path, [drawn_episode(ROBOT, 2)] * 5)


@pytest.mark.parametrize("text", ["0,2-3", "0, 2 - 3", "3 2 0", "[0, 2, 3]", "0,2–3,2"])
def test_episodes_are_chosen_as_people_write_them(text, data_set):
    sources, _ = opened(data_set, episodes=text)
    assert [source.name[-9:] for source in sources] == ["episode 0", "episode 2", "episode 3"]


@pytest.mark.parametrize(
    ("text", "words"),
    [("", "as in 0,3"), ("3-1", "as in 0,3"), ("1:3", "as in 0,3"), ("3-7", "no episode 7; it")],
)
def test_a_bad_choice_of_episodes_is_refused(text, words, data_set):
    with pytest.raises(DreamZeroError, match=words):
        opened(data_set, episodes=text)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"codebase_version": "v1.6"}, "format v1.6; convert it"),
        ({"fps": 0}, "info.json is not as LeRobot writes it: fps"),
        ({"data_path": "../{episode_index}.parquet"}, "is outside it"),
        ({"data_path": "{episode_index.real}.parquet"}, "is missing"),
        ({"video_path": "{camera}.mp4"}, "does not say what {camera} is"),
        ({"features": {}}, "its observation.state has 0 values"),
    ],
)
def test_a_bad_info_json_is_refused(changes, words, data_set):
    edit_info(data_set, **changes)
    with pytest.raises(DreamZeroError, match=words):
        calls(data_set)


@pytest.mark.parametrize(
    ("pattern", "content", "words"),
    [
        ("videos/*/*top/*4.mp4", None, "is missing; download it"),
        ("videos/*/*top/*4.mp4", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("videos/*/*top/*4.mp4", b"ffconcat version 1.0\nfile episode_000003.mp4\n", "the video"),
        ("data/*/*4.parquet", b"PAR1 unfinished", "cannot read .*4.parquet"),
        ("meta/tasks.jsonl", b'{"task_index": 0, "task": ""}', "no task; give --instruction"),
        ("meta/episodes.jsonl", b"[" * 100_000, "line 1, is not JSON"),
    ],
    ids=["absent", "pointer", "playlist", "unfinished", "no task", "deep"],
)
def test_a_bad_file_is_named(pattern, content, words, data_set):
    (path,) = data_set.glob(pattern)
    path.unlink()
    if content:
        path.write_bytes(content)
    with pytest.raises(DreamZeroError, match=words):
        calls(data_set)


def test_a_view_that_the_data_set_lacks_is_refused_with_an_example(data_set):
    with pytest.raises(DreamZeroError, match=r'view side.*\{"video": \{"side": \{"original_key"'):
        calls(data_set, replace(ROBOT, views=("top", "side")))


def test_a_short_video_and_a_nan_are_never_papered_over(tmp_path):
    episode = drawn_episode(ROBOT)
    short = replace(episode, images={view: each[:20] for view, each in episode.images.items()})
    with pytest.raises(DreamZeroError, match=r"it ends before 1\.40 s"):
        calls(write_data_set(tmp_path / "short", [short]))
    episode.state[24, 1] = np.nan
    with pytest.raises(DreamZeroError, match="not finite, in row 24"):
        calls(write_data_set(tmp_path / "nan", [episode]))
