"""A LeRobot data set gives the model what training gave it, or an error that names the cause."""

import json
import shutil
from contextlib import ExitStack
from dataclasses import replace

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dreamzero_ros import DreamZeroError
from dreamzero_ros.data.episode import ReadOptions
from dreamzero_ros.data.formats import open_all
from dreamzero_ros.data.series import interpolate
from dreamzero_ros.policy.loading import read_transforms
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema import Embodiment, TrainingData
from support.checkpoints import CAMERA_SIZE, INSTRUCTION, Robot, describe, drawn_observation
from support.data_sets import (
    COLOURS_IN_AV1,
    H264,
    LOSSLESS,
    OPEN_GOP,
    PNG,
    drawn_episode,
    edit_json,
    name_actions,
    write_data_set,
    write_json,
    write_video,
)
from support.recordings import calls_of
from support.reference import assert_close

KEYS = {"arm": 3, "gripper": 1}
ROBOT = Robot("xdof", ("top", "wrist"), KEYS, KEYS, ("arm",), 15)
TWO_ARMS = {"left_arm": 2, "right_arm": 2, "left_gripper": 1, "right_gripper": 1}


def opened(folder, robot=ROBOT, episodes=None, training=None):
    """Return a data set's episodes, and the binding that it gets without a profile."""
    sizes = dict.fromkeys(robot.views, CAMERA_SIZE[::-1])
    keys = robot.state_keys, robot.action_keys, robot.relative_keys
    embodiment = Embodiment(robot.tag, robot.views, sizes, *keys, 24, robot.rate, False)
    sources, _ = open_all([folder], "", episodes, ExitStack())
    profile = sources[0].profile_for(embodiment, training or TrainingData())
    return sources, Binding(profile, embodiment, training)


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


def read(folder, robot=ROBOT, training=None):
    """Return each of a data set's usable episodes, with its actions."""
    sources, binding = opened(folder, robot, training=training)
    return [source.read(ReadOptions(binding.profile, binding, commands=())) for source in sources]


def edit_episodes(folder, column, episode, value):
    (path,) = folder.glob("meta/episodes/*/*.parquet")
    entries = pq.read_table(path).to_pylist()
    entries[episode][f"videos/observation.images.wrist/{column}"] = value
    pq.write_table(pa.Table.from_pylist(entries), path)


@pytest.mark.parametrize(
    ("column", "value", "kept", "words"),
    [
        ("to_timestamp", 19 / 15, [0, 1, 2], ""),
        (
            "to_timestamp",
            15 / 15,
            [0, 2],
            "(1), since their clips of observation.images.wrist have",
        ),
        (
            "from_timestamp",
            6 / 15,
            [2],
            "(0, 1), since their clips of observation.images.wrist over",
        ),
        ("file_index", None, [0, 2], "(1), since their videos were never encoded"),
    ],
    ids=["last frame lost", "short", "overlapping", "never encoded"],
)
def test_episodes_whose_clips_do_not_fit_are_left_out_and_named(
    column, value, kept, words, tmp_path
):
    write_data_set(tmp_path, [drawn_episode(ROBOT, 10)] * 3, "v3.0")
    edit_episodes(tmp_path, column, 1, value)
    episodes = read(tmp_path)
    assert [int(episode.name[-1]) for episode in episodes] == kept
    assert words in episodes[0].warnings[0]
    if words:
        with pytest.raises(DreamZeroError, match="episodes are left out"):
            opened(tmp_path, episodes="1")


def test_episodes_that_meta_does_not_list_are_counted(data_set):
    edit_info(data_set, total_episodes=7)
    assert "lists only 5 of its 7 episodes" in read(data_set)[0].warnings[0]


def test_rows_are_found_although_their_files_number_is_stale(tmp_path):
    episodes = [drawn_episode(ROBOT, 6, first) for first in (0, 30, 60)]
    (path,) = write_data_set(tmp_path, episodes, "v3.0").glob("data/*/*.parquet")
    rows = pq.read_table(path)
    pq.write_table(rows[:6], path)
    pq.write_table(rows[6:], path.with_name("file-001.parquet"))
    for found, episode in zip(read(tmp_path), episodes, strict=True):
        assert_close(found.measured["arm_0"][1], episode.state[:, 0], 1e-7)


def test_a_file_of_many_episodes_is_searched_and_opened_only_once(tmp_path, monkeypatch):
    write_data_set(tmp_path, [drawn_episode(ROBOT, 5)] * 100, "v3.0")
    reads = []
    for owner, name in ((pq.ParquetFile, "read_row_group"), (av, "open")):
        usual = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, f=usual, **k: reads.append(f) or f(*a, **k))
    sources, binding = opened(tmp_path)
    assert all(calls_of(source, binding) for source in sources)
    assert len(reads) == 2 * 10 + len(ROBOT.views)


def test_an_episode_may_begin_within_an_open_gop_and_be_read_in_any_order(tmp_path):
    episodes = [drawn_episode(ROBOT, rows, 3 * rows) for rows in (5, 6, 71, 4)]
    (path,) = write_data_set(tmp_path, episodes, "v3.0", OPEN_GOP).glob("videos/*.top/*/*.mp4")
    with av.open(str(path)) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode()]
    cameras = [episode.cameras["top"] for episode in read(tmp_path)]
    for index, first in ((3, 82), (1, 5), (0, 0), (2, 11), (1, 5)):
        assert np.array_equal(cameras[index].image(0), frames[first])


def test_frames_count_from_a_videos_first_and_rows_follow_its_rate(tmp_path):
    episode = drawn_episode(ROBOT, 25)
    (path,) = write_data_set(tmp_path, [episode]).glob("videos/*/*.top/*.mp4")
    write_video(path, episode.images["top"], first_frame=2)

    def convert(info):
        info["fps"] = 30
        info["features"]["observation.images.top"]["info"] = {"video.fps": 15}

    edit_json(tmp_path / "meta/info.json", convert)
    _, (_, second) = calls(tmp_path)
    assert np.array_equal(second.images["top"], episode.images["top"][::3])


@pytest.mark.parametrize("step", [-0.5, 1e9])
def test_a_step_of_the_clock_within_an_episode_is_refused(step, tmp_path):
    (path,) = write_data_set(tmp_path, [drawn_episode(ROBOT, 9)]).glob("data/*/*.parquet")
    rows = np.arange(9)
    table = pq.read_table(path).drop_columns("timestamp")
    pq.write_table(table.append_column("timestamp", [rows / 15 + step * (rows > 4)]), path)
    with pytest.raises(DreamZeroError, match=r"its clock steps by .* at row 5"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("language", "instruction"),
    [(("sub_task",), "lift it"), (("whole_task",), INSTRUCTION), (("other",), None)],
)
def test_the_instruction_is_the_annotation_of_training(language, instruction, tmp_path):
    (path,) = write_data_set(tmp_path, [drawn_episode(ROBOT, 2)]).glob("data/*/*.parquet")
    pq.write_table(
        pq.read_table(path).append_column("annotation.sub_task", [["lift it"] * 2]), path
    )
    annotation = {"whole_task": {"original_key": "task_index"}, "sub_task": {}}
    write_json(tmp_path / "meta/modality.json", {"annotation": annotation})
    training = TrainingData(language=language)
    if instruction:
        assert read(tmp_path, training=training)[0].trials[0].instruction == instruction
    else:
        with pytest.raises(DreamZeroError, match="trained on the annotation other"):
            read(tmp_path, training=training)


def test_a_checkpoint_names_the_annotations_that_it_was_trained_on(tmp_path):
    configs = {"xdof": {"language": {"modality_keys": ["annotation.agibot.sub_task"]}}}
    folder = describe(tmp_path, ROBOT, training={"modality_configs": configs})
    assert read_transforms(str(folder), None, None).data.language == ("agibot.sub_task",)


@pytest.mark.parametrize("action", ["action", "state"])
def test_actions_in_another_order_are_paired_by_their_names_or_refused(action, tmp_path):
    robot = replace(ROBOT, state_keys={"state": 3}, action_keys={action: 3}, relative_keys=())
    episode = drawn_episode(robot, 5)
    episode.action = episode.state[:, ::-1]
    name_actions(write_data_set(tmp_path, [episode], names=list("abc")), list("cba"))
    if action == "state":
        with pytest.raises(DreamZeroError, match="has c in the place of a, in action"):
            read(tmp_path, robot)
    else:
        (found,) = read(tmp_path, robot)
        assert all(np.array_equal(found.commanded[n][1], found.measured[n][1]) for n in "abc")


def test_unnamed_actions_that_the_joints_did_not_follow_are_refused(tmp_path):
    episode = drawn_episode(ROBOT, 5)
    episode.state[:, 1] += 2
    training = TrainingData({"arm": np.array([[0, 2, 0], [1, 3, 1]])})
    episode.action = episode.state[:, [1, 0, 2, 3]]
    with pytest.raises(DreamZeroError, match="arm_0, arm_1 did not follow their actions"):
        read(write_data_set(tmp_path, [episode]), training=training)
