"""An export of the policy's trials is fit to train on, and a recording loses none of them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from dreamzero_ros.cli import main
from dreamzero_ros.data.bag import writer
from dreamzero_ros.data.export.layouts import LEAST_ROWS
from dreamzero_ros.schema.time import SECOND
from support.arms import line
from support.exports import Exported
from support.recordings import open_recording
from support.reference import CAMERAS, assert_close
from support.rig_recording import RigRecording, swaying
from support.robots import HOME, profile

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A run with trials of every fate. The last is interrupted, and so is one without a plan."""
    folder = tmp_path_factory.mktemp("mixed")
    with RigRecording(folder) as made:
        for chunks, verdict in ((3, "success"), (2, "success"), (3, "failure"), (3, "void")):
            made.trial(chunks, verdict)
        made.trial(3, verdict=None)
        made.begin(announced=False)
        made.run_rows(55)
    return folder


def verdicts(exported):
    return [origin["verdict"] for origin in exported.origins]


def test_by_default_the_trainer_gets_only_what_it_can_use_and_should_learn(mixed, tmp_path):
    exported = Exported(tmp_path, mixed)
    assert verdicts(exported) == ["success", None]
    assert [origin["cut"] for origin in exported.origins] == [None, "the recording ends during it"]
    assert min(len(episode["action"]) for episode in exported.episodes) >= LEAST_ROWS
    assert "1 × failure, 2 × void are left out" in exported.notices
    assert "1 episodes are too short" in exported.notices
    assert "repeat a sample" not in exported.notices
    assert "discarded_episode_indices" not in exported.meta("info")
    reds = exported.images(CAMERAS[0])[..., 0].mean(axis=(1, 2))
    assert (abs(np.diff(reds)) > 4).all()


def test_failures_and_padding_are_there_for_the_asking(mixed, tmp_path):
    exported = Exported(tmp_path, mixed, "--include", "failure", "--pad")
    assert verdicts(exported) == ["success", "success", "failure", None]
    assert [origin["padding"] for origin in exported.origins] == [0, 2, 0, 0]
    actions = exported.episodes[1]["action"]
    assert actions[-3:] == [actions[45]] * 3
    assert len(actions) == len(exported.images(CAMERAS[0], 1)) == LEAST_ROWS


@pytest.mark.parametrize("given_as", ["folder", "files", "first file", "two folders"])
def test_a_corrected_verdict_counts_wherever_it_was_recorded(given_as, tmp_path, capsys):
    folders = [tmp_path / "a", tmp_path / ("b" if given_as == "two folders" else "a")]
    with RigRecording(folders[0]) as first:
        episode_id = first.trial(3)
    with RigRecording(folders[1], first_episode=50) as second:
        second.run(0.1)
        second.notice(episode_id, "failure")
    files = [
        made.recorder.writer.path.rename(folder / f"dreamzero_2026010{day}_090000_ab.mcap")
        for day, made, folder in zip((1, 2), (first, second), folders, strict=True)
    ]
    sources = {"folder": folders[:1], "files": files, "first file": files[:1]}.get(
        given_as, folders
    )
    assert main(["export", *map(str, sources), "--out", str(tmp_path / "set")]) == 1
    assert "1 × failure are left out" in capsys.readouterr().err


@pytest.mark.parametrize("controller", ["soft", "stiff"])
def test_no_action_lies_beyond_a_limit_that_held_the_arm_back(controller, tmp_path):
    joints = {name: j.model_dump(exclude_unset=True) for name, j in profile().driven_joints.items()}
    joints["panda_joint1"]["range"] = [-2.8, 0.25]
    with RigRecording(
        tmp_path / "runs", profile(arm={"joints": joints}, controller=controller)
    ) as made:
        made.trial(4, script=lambda progress: swaying(progress) * [2.2, *[1] * 7])
    assert made.rig.reasons("limit")
    exported = Exported(tmp_path, tmp_path / "runs", "--pad")
    assert exported.column("action", 0).max() <= 0.25
    cuts = {origin["cut"] for origin in exported.origins}
    assert cuts == {None if controller == "soft" else "a limit overrode the model's targets"}


def test_a_binary_grippers_action_is_what_it_was_told(tmp_path):
    def hesitant(rows):
        return 0.7929 * np.select([rows < 20, rows < 30, rows < 50], [0.2, 0.55, 0.8], 0.45)

    with RigRecording(tmp_path / "runs") as made:
        made.trial(3, script=line(0.1, hesitant))
    assert [position for _, position in made.rig.grips] == [0.7929]
    grips = Exported(tmp_path, tmp_path / "runs").column("action", 7)
    assert_close(grips, [0] * 30 + [1] * 39, 1e-6)


def test_a_black_view_is_written(tmp_path):
    robot = profile(cameras=profile().cameras | {CAMERAS[0]: "black"})
    with RigRecording(tmp_path / "runs", robot) as made:
        made.trial(3)
    exported = Exported(tmp_path, tmp_path / "runs")
    assert tuple(exported.meta("modality")["video"]) == CAMERAS
    assert exported.images(CAMERAS[0]).shape == exported.images(CAMERAS[1]).shape
    assert exported.images(CAMERAS[0]).max() == 0


def test_a_recording_that_goes_on_in_new_files_is_the_same_as_one_that_does_not(
    tmp_path, monkeypatch
):
    results = []
    for name, size in (("one", 1 << 30), ("many", 200 << 10)):
        monkeypatch.setattr(writer, "FILE_BYTES", size)
        with RigRecording(tmp_path / name / "runs") as made:
            made.trial(3)
            made.trial(3)
        results.append(Exported(tmp_path / name, tmp_path / name / "runs"))
    one, many = results
    assert len(list(tmp_path.glob("many/runs/*.mcap"))) > 10
    assert many.episodes == one.episodes
    assert np.array_equal(many.images(CAMERAS[2], 1), one.images(CAMERAS[2], 1))
    assert not many.notices


def test_the_reason_for_an_early_end_is_stored_and_told(tmp_path):
    with RigRecording(tmp_path / "runs", record_limit=1) as made:
        made.begin(announced=False)
        made.run_rows(200)
    (origin,) = Exported(tmp_path, tmp_path / "runs", "--pad").origins
    assert origin["cut"].endswith("it has reached its limit of 1 MiB")


def test_an_empty_file_does_not_block_its_folder(tmp_path):
    with RigRecording(tmp_path / "runs") as made:
        made.trial(3)
    (tmp_path / "runs/dreamzero_20990101_000000_ab.mcap").touch()
    assert verdicts(Exported(tmp_path, tmp_path / "runs")) == ["success"]
    assert main(["review", str(tmp_path / "runs"), "--out", str(tmp_path / "r.html")]) == 0


@settings(max_examples=5)
@given(step=st.floats(-0.5, 9).map(lambda power: 10**power), is_back=st.booleans())
def test_a_step_of_the_recorders_clock_never_joins_two_times(tmp_path_factory, step, is_back):
    folder = tmp_path_factory.mktemp("stepped")
    with RigRecording(folder / "runs") as made:
        made.begin(line(0.15))
        made.run_rows(30)
        made.clock_step = round(SECOND * (-step if is_back else 1 + step))
        made.run_rows(62)
        made.end("success")
    exported = Exported(folder, folder / "runs", "--pad")
    assert len(exported.episodes) == 2
    assert all(origin["cut"] for origin in exported.origins)
    for episode, origin in zip(exported.episodes, exported.origins, strict=True):
        rows = LEAST_ROWS - origin["padding"]
        actions, states = (np.array(episode[n])[:rows, 0] for n in ("action", "observation.state"))
        assert_close(np.diff(actions), np.full(rows - 1, 0.01), 1e-5)
        assert_close(states, actions - HOME[0], 0.06)
    with open_recording(folder / "runs") as recorded:  # Which is what a review costs.
        assert sum(trial.end - trial.start for trial in recorded.trials) < 70
    assert main(["review", str(folder / "runs"), "--out", str(folder / "r.html")]) == 0


def test_rows_of_a_recording_for_which_two_publishers_disagree_are_left_out(tmp_path):
    with RigRecording(tmp_path / "runs") as made:
        made.trial(3)
        add_joints = made.recorder.add_joints
        made.recorder.add_joints = lambda stamp, positions: add_joints(
            stamp, dict.fromkeys(positions, 0) if stamp // 10**7 % 20 < 4 else positions
        )
        made.trial(3)
    exported = Exported(tmp_path, tmp_path / "runs")
    assert len(exported.episodes) == 1
    assert exported.column("observation.state", 3).max() < -2
    assert "two publishers disagree" in exported.notices
