"""Take-overs become rows, trials are chosen, and an export is added to a data set."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from dreamzero_ros.cli import main
from dreamzero_ros.data.export import folder as export_folder
from dreamzero_ros.data.export.layouts import Layout
from dreamzero_ros.data.lerobot.data_set import DataSet
from dreamzero_ros.motion.trajectory.smoothing import lagged
from support.exports import Exported
from support.operators import LEADER, takeover
from support.pages import Page
from support.recordings import open_recording
from support.reference import CAMERAS, ROOT, assert_close
from support.rig_recording import RigRecording
from support.robots import HOME, KNUCKLE, profile

pytestmark = pytest.mark.heavy

FORMATS = ROOT / "test" / "formats"
WAY = 0.6 * np.eye(7)[1]


def from_here(made):
    """A policy that turns joint 1 from wherever the arm is, and leaves the gripper."""

    def script(_):
        rows = np.tile([*made.rig.position, made.rig.grippers[KNUCKLE]], (24, 1))
        rows[:, 0] += np.arange(24) / 100
        return rows

    return script


def operated(folder, **changes):
    robot = profile(takeover=takeover(LEADER), **{"controller": "stiff", "lag": 0} | changes)
    return RigRecording(folder, robot)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Trial 1 succeeds alone. In trial 2 an operator waits, grasps, and moves joint 2 for 4 s."""
    folder = tmp_path_factory.mktemp("runs")
    with operated(folder) as made:
        episode_id = made.trial(3, None, from_here(made))
        made.notice(episode_id, "success", variant="alone", plan="first")
        made.begin(from_here(made), announced=False)
        made.run_rows(35)
        made.operator.pressed = True
        made.run(2)
        made.operator.triggers[KNUCKLE] = 0.79
        made.take_over(WAY, 4, hesitation=0)
        made.run_rows(23)
        made.notice(made.end(None), "success", trial=2, variant="rescued", plan="first")
    return folder


def export(*arguments):
    return main(["export", *map(str, arguments)])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_take_over_is_marked_row_by_row_within_its_episode(runs, tmp_path):
    exported = Exported(tmp_path, runs)
    alone, rescued = exported.episodes
    assert not any(alone["intervention"])
    ((first, end),) = exported.origins[1]["interventions"]
    assert np.flatnonzero(rescued["intervention"]).tolist() == list(range(first, end))
    assert (first, len(rescued["action"]) - end) == pytest.approx((37, 23), abs=2)
    # The hesitation is gone, and the 0.6 s between the grasp and the move are not.
    assert end - first == pytest.approx(15 * 4.7, abs=3)
    action, state = (np.array(rescued[name]) for name in ("action", "observation.state"))
    assert_close(action[:, :7], state[:, :7], 0.02)
    assert abs(np.diff(action[:, :7], axis=0)).max() < 0.02
    assert_close(action[end - 1, 1] - action[first, 1], 0.6, 0.005)
    assert action[:, 7].round().tolist() == [0] * first + [1] * (len(action) - first)
    lines = (exported.path / "meta/episodes.jsonl").read_text().splitlines()
    assert [[json.loads(line)[k] for k in ("trial", "variant", "verdict")] for line in lines] == [
        [1, "alone", "success"],
        [2, "rescued", "success"],
    ]


@pytest.mark.parametrize(
    ("options", "variants"),
    [
        (["--corrections"], ["rescued"]),
        (["--trials", "1"], ["alone"]),
        (["--variant", "rescued"], ["rescued"]),
    ],
)
def test_only_what_is_asked_for_is_exported(runs, options, variants, tmp_path):
    exported = Exported(tmp_path, runs, *options)
    assert [origin["variant"] for origin in exported.origins] == variants
    assert all(exported.episodes[0]["intervention"]) == ("--corrections" in options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--trials", "1,3"], "there is no trial 3"),
        (["--trials", "one"], "give numbers and ranges"),
        (["--variant", "other"], "there is no variant other; there are: alone, rescued"),
        (["--trials", "1", "--corrections"], "hold no correction"),
        (["--instruction", "wave"], "--instruction has no effect"),
        (["--append"], "is no data set to add to"),
    ],
)
def test_a_choice_that_cannot_be_met_writes_nothing(runs, options, cause, tmp_path, capsys):
    assert export(runs, "--out", tmp_path / "set", *options) == 1
    assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_stiff_arms_actions_lead_by_its_lag_so_that_running_them_repeats_the_motion(tmp_path):
    with operated(tmp_path / "runs", lag=0.3) as made:
        made.take_over(WAY, 4, hesitation=1)
        made.run(2)
    assert export(tmp_path / "runs", "--out", tmp_path / "unnamed") == 1
    (episode,) = Exported(tmp_path, tmp_path / "runs", "--instruction", "lean").episodes
    assert (set(episode["annotation.task"]), all(episode["intervention"])) == ({"lean"}, True)
    action, state = (np.array(episode[name])[:, :7] for name in ("action", "observation.state"))
    assert (action - state)[30, 1] == pytest.approx(0.3 * 0.6 / 4, abs=0.01)
    assert_close(lagged(action, HOME, 1 / 15, 0.3), state, 0.015)


def test_the_review_shows_who_drove(runs, tmp_path):
    with open_recording(runs) as episode:
        ((start, end, (following,)),) = episode.trials[1].takeovers
        assert (end - start, following - start < 0.5) == (pytest.approx(7.2, abs=0.02), True)
        assert not any(wait.start < end and start + 0.1 < wait.end for wait in episode.waits)
    assert main(["review", str(runs), "--trials", "2", "--out", str(tmp_path / "r.html")]) == 0
    page = Page(tmp_path / "r.html")
    assert ("Trial 1" in page.text, "Trial 2" in page.text) == (False, True)
    assert "the operator took over 1 ×, for 7.2 s" in page.text


@pytest.mark.parametrize("version", ["2.1", "3.0"])
def test_two_exports_into_one_data_set_equal_one_of_both(runs, version, tmp_path, capsys):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    assert export(runs, "--out", whole, "--format", version) == 0
    assert export(runs, "--out", parts, "--format", version, "--trials", "1") == 0
    moved = shutil.copytree(runs, tmp_path / "moved")
    assert export(moved, "--out", parts, "--append") == 0
    assert "1 are left out, since the data set has them already" in capsys.readouterr().err
    one, two = DataSet(whole), DataSet(parts)
    assert (one.info, one.lengths, one.tasks) == (two.info, two.lengths, two.tasks)
    camera = f"observation.images.{CAMERAS[0]}"
    for episode in (0, 1):
        columns = list(one.info.features)
        assert one.rows(episode, columns) == two.rows(episode, columns)
        assert (one.image(episode, camera, 2) == two.image(episode, camera, 2)).all()
    if version == "3.0":
        actions = np.vstack([two.rows(e, ["action"])["action"].to_pylist() for e in (0, 1)])
        stated = json.loads((parts / "meta/stats.json").read_text())["action"]
        for name in ("min", "max", "mean", "std"):
            assert_close(stated[name], getattr(actions, name)(axis=0), 1e-6)
    before = contents(parts)
    assert export(runs, "--out", parts, "--append") == 1
    assert "no new episode" in capsys.readouterr().err
    assert contents(parts) == before


@pytest.fixture
def theirs(tmp_path):
    """A data set of the demo's robot that lerobot 0.7.1 wrote, with AV1 videos."""
    return shutil.copytree(FORMATS / "lerobot-3.0", tmp_path / "sets" / "theirs")


def append_in_a_process(data_set, patch=""):
    """SVT-AV1 gives the process of root real-time priority."""
    code = f"import os, sys\n{patch}\nfrom dreamzero_ros.cli import main\nsys.exit(main())"
    arguments = ["export", FORMATS / "recording-3.mcap", "--include", "failure", "--append"]
    return subprocess.run([sys.executable, "-c", code, *arguments, "--out", data_set]).returncode


def test_a_data_set_of_lerobots_keeps_its_files_its_columns_and_its_codec(theirs):
    before = contents(theirs)
    earlier = DataSet(theirs)
    assert append_in_a_process(theirs) == 0
    after = contents(theirs)
    changed = {str(path.relative_to(theirs)) for path in before if before[path] != after[path]}
    assert changed == {"meta/info.json", "meta/stats.json", "meta/tasks.parquet"}
    data_set = DataSet(theirs)
    assert (data_set.info.features, data_set.remarks) == (earlier.info.features, [])
    assert len(data_set.lengths) > len(earlier.lengths)
    for pattern in ("data/*/*", "meta/episodes/*/*"):
        first, *others = map(pq.read_schema, sorted(theirs.glob(pattern)))
        assert others
        assert all(first.equals(other) for other in others)
    indices = np.hstack([pq.read_table(path)["index"] for path in sorted(theirs.glob("data/*/*"))])
    assert indices.tolist() == list(range(sum(data_set.lengths.values())))
    assert all(b"av01" in path.read_bytes() for path in theirs.glob("videos/*/*/*"))
    assert data_set.image(max(data_set.lengths), "observation.images.wrist", 0.5).std() > 5


def test_a_kill_at_the_last_moment_leaves_the_data_set_as_it_was(theirs):
    before = contents(theirs)
    patch = "os.fsync = lambda _: os.kill(os.getpid(), 9)"
    assert append_in_a_process(theirs, patch) == -signal.SIGKILL
    assert contents(theirs) == before


@pytest.fixture
def ours(runs, tmp_path):
    assert export(runs, "--out", tmp_path / "sets" / "ours", "--trials", "1") == 0
    return tmp_path / "sets" / "ours"


def edit_info(data_set, change):
    path = data_set / "meta" / "info.json"
    change(info := json.loads(path.read_text()))
    path.write_text(json.dumps(info))


def in_degrees(data_set):
    (path,) = data_set.glob("data/*/*")
    table = pq.read_table(path)
    degrees = np.degrees(table["observation.state"].to_pylist()).tolist()
    pq.write_table(table.set_column(0, "observation.state", [degrees]), path)


WRIST = f"observation.images.{CAMERAS[2]}"
MISFITS = {
    "the robot has no next.reward": lambda f: f.update({"next.reward": {"dtype": "float32"}}),
    f"it lacks {WRIST}": lambda f: f.pop(WRIST),
    "is not stored as videos": lambda f: f[WRIST].update(dtype="image"),
    "in one of h264, hevc, av1": lambda f: f[WRIST]["info"].update({"video.codec": "vp9"}),
    "has another shape": lambda f: f[WRIST].update(shape=[48, 64, 3]),
    "30 rows a second": lambda f: next(filter(lambda v: "info" in v, f.values()))["info"].update(
        {"video.fps": 30}
    ),
    "its action has the shape [7]": lambda f: f["action"].update(shape=[7]),
    f"its action is {KNUCKLE}, panda_joint7": lambda f: f["action"]["names"].reverse(),
}


@pytest.mark.parametrize(
    "cause", [*MISFITS, "the units of", "was changed meanwhile", "is full", "in one step"]
)
def test_a_data_set_that_differs_or_a_failure_changes_nothing(
    runs, ours, cause, capsys, monkeypatch
):
    def failing(number):
        def fail(*_):
            raise OSError(number, os.strerror(number))

        return fail

    if cause in MISFITS:
        edit_info(ours, lambda info: MISFITS[cause](info["features"]))
    elif cause == "the units of":
        in_degrees(ours)
    elif cause == "is full":
        monkeypatch.setattr(os, "fsync", failing(28))
    elif cause == "in one step":
        monkeypatch.setattr(export_folder, "_exchange", failing(22))
    else:
        monkeypatch.setattr(Layout, "finish", lambda _: (ours / "meta/info.json").touch() or [])
    before = contents(ours)
    assert export(runs, "--out", ours, "--append") == 1
    assert cause in capsys.readouterr().err
    assert (contents(ours), list(ours.parent.iterdir())) == (before, [ours])
