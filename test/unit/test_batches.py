"""`replay` and `evaluate` on data sets and on several sources, where no finished work is lost."""

import json
from dataclasses import replace

import numpy as np
import pytest

from dreamzero_ros.cli import main
from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.sensing import images
from support.checkpoints import DROID, write_checkpoint
from support.data_sets import EpisodeRows, drawn_episode, write_data_set
from support.fine_tunes import POSITIONS, PROMPT, SMALL, fine_tune, mark_as_steps
from support.recordings import generated, read, write
from support.reference import BAGS, CHECKPOINTS, assert_close, needs_shared
from support.robots import profile, profile_text

pytestmark = pytest.mark.heavy

QUICK = ["--quality", "realtime"]
OWN = replace(DROID, tag="ur5e", views=("top",), relative_keys=())


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("checkpoints") / "droid")


def run(*arguments):
    return main([str(argument) for argument in arguments])


def evaluate(folder, *arguments, status=0):
    assert run("evaluate", *arguments, *QUICK, "--out", folder / "r.html") == status
    return json.loads((folder / "r.json").read_text())


def episode_of(bag):
    """Return a real bag's rows, each with the newest image of each camera."""
    robot = profile()
    views = {f"{topic}/compressed": view for view, topic in robot.camera_topics.items()}
    decoded = {view: {} for view in views.values()}
    states = {}
    for topic, message, time in read(bag):
        if topic in views:
            decoded[views[topic]][time] = images.decode(message)
        elif topic == "joint_states":
            named = dict(zip(message.name, message.position, strict=True))
            states[time] = [named[name] for name in robot.joint_names]
        else:
            task = message.data
    rows = {
        view: [own[max(time for time in own if time <= now)] for now in states]
        for view, own in decoded.items()
    }
    state = np.array(list(states.values())) / [*[1] * 7, robot.grippers[0].closed]
    return EpisodeRows(rows, state, state, [task] * len(state))


@needs_shared
@pytest.mark.parametrize(("name", "version"), [("green_towel", "v2.1"), ("blue_block", "v3.0")])
def test_a_real_bag_as_a_data_set_gives_the_expected_actions(name, version, tmp_path):
    data_set = write_data_set(tmp_path / "data", [episode_of(BAGS / name)], version)
    out = tmp_path / "out.npz"
    model = CHECKPOINTS / "droid-tiny-lowres"
    assert run("replay", data_set, "--checkpoint", model, "--out", out) == 0
    expected = np.load(BAGS / f"{name}.expected.npz")
    for key in ("time", "state", "actions"):
        assert_close(np.load(out)[key], expected[key], 1e-4)


@pytest.mark.parametrize(
    ("state", "action", "holding", "words"),
    [
        ({"state": 3}, {"action": 3}, "state", ""),
        ({"joint_pos": 3}, {"joint_vel": 3}, "zero", "a velocity, so it is published but not"),
        ({"joint_pos": 3}, {"eef_pose": 3}, "action", "an end-effector pose, so it is published"),
    ],
)
def test_a_data_set_is_evaluated_without_a_profile(state, action, holding, words, tmp_path, capsys):
    robot = replace(OWN, state_keys=state, action_keys=action)
    model = write_checkpoint(tmp_path / "model", robot)
    episode = drawn_episode(robot, 24)
    data_set = write_data_set(tmp_path / "data", [drawn_episode(robot, 5, first=50), episode])
    options = [data_set, "--episodes", 1, "--checkpoint", model]
    assert run("evaluate", *options, "--out", tmp_path / "r.html") == 1
    assert "no prompt is known for ur5e" in capsys.readouterr().err
    options += ["--prompt", "A robot {instruction}"]
    (variant,) = evaluate(tmp_path, *options)["variants"]
    said = capsys.readouterr().err
    assert run("replay", *options, *QUICK, "--out", tmp_path / "out.npz") == 0

    (predicted,) = np.load(tmp_path / "out.npz")["actions"]
    still = {"state": episode.state[0], "zero": 0, "action": episode.action[0]}[holding]
    ratio = np.linalg.norm(predicted - episode.action) / np.linalg.norm(still - episode.action)
    assert variant["error_ratio"] == pytest.approx(ratio, rel=1e-3)
    for text in (said, (tmp_path / "r.html").read_text()):
        assert words in text


@pytest.mark.parametrize("how", ["marked", "by the statistics"])
def test_steps_under_a_positions_key_are_scored_as_steps(how, tmp_path):
    keys = {"joint_pos": POSITIONS}
    model = fine_tune(tmp_path / "model", keys, {"joint_pos": SMALL}, ("top",), weights=True)
    if how == "marked":
        mark_as_steps(model, "joint_pos")
    episode = drawn_episode(replace(OWN, state_keys={"joint_pos": 6}), 24)
    episode.action = episode.action - episode.state
    episode.state += POSITIONS.mean(axis=0)
    data_set = write_data_set(tmp_path / "data", [episode])
    (variant,) = evaluate(tmp_path, data_set, "--checkpoint", model, "--prompt", PROMPT)["variants"]
    assert variant["error_ratio"] > 1
    assert "published but not executed" in variant["notices"][0]


def test_a_bag_with_no_action_for_its_joints_is_evaluated_to_that_finding(tmp_path, capsys):
    robot = replace(DROID, action_keys={"joint_velocity": 7}, relative_keys=())
    model = write_checkpoint(tmp_path / "model", robot)
    bag = write(tmp_path / "bag", generated(1.7))
    assert evaluate(tmp_path, bag, "--checkpoint", model)["variants"][0]["error_ratio"] is None
    assert "no action is a position of its joints" in capsys.readouterr().out


def test_several_variants_may_differ_in_options_and_in_the_profile(checkpoint, tmp_path):
    cameras = {view: {"topic": t, "rotate": 180} for view, t in profile().camera_topics.items()}
    (tmp_path / "turned.yaml").write_text(profile_text(cameras=cameras))
    bag = write(tmp_path / "bag", generated(0.5))
    changes = ["seed=1", "seed=2", f"seed=1140,robot={tmp_path / 'turned.yaml'}"]
    options = [f"--compare={change}" for change in changes]
    variants = evaluate(tmp_path, bag, "--checkpoint", checkpoint, *options)["variants"]
    names = ["with seed=1", "with seed=2", f"with seed=1140, robot={tmp_path / 'turned.yaml'}"]
    assert [variant["name"] for variant in variants[1:]] == names
    distances = [variant["bags"][0]["distance_from_first"] for variant in variants]
    assert len(set(distances)) == 4


@pytest.mark.parametrize(("command", "out"), [("replay", "out.npz"), ("evaluate", "r.html")])
def test_all_bad_inputs_are_named_before_the_model_is_loaded(
    command, out, checkpoint, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(LocalEngine, "__init__", lambda *_: pytest.fail("it was loaded"))
    good = write(tmp_path / "good", generated(0.5))
    blind = write(tmp_path / "blind", [pair for pair in generated(0.5) if "wrist" not in pair[0]])
    sources = [good, tmp_path / "absent", blind]
    assert run(command, *sources, "--checkpoint", checkpoint, "--out", tmp_path / out) == 1
    said = capsys.readouterr().err
    assert f"there is no {tmp_path / 'absent'}" in said
    assert "blind gave no observation: camera/wrist" in said


@pytest.fixture
def spoilt(tmp_path):
    """A data set whose second episode of three fails only after its first chunk."""
    episodes = [drawn_episode(DROID, 25) for _ in range(3)]
    episodes[1].state[24] = np.nan
    return write_data_set(tmp_path / "data", episodes)


def test_a_late_failure_costs_only_its_own_source(spoilt, checkpoint, tmp_path):
    summary = evaluate(tmp_path, spoilt, "--checkpoint", checkpoint, status=1)
    assert [each["bag"][-1] for each in summary["variants"][0]["bags"]] == ["0", "2"]
    assert "not finite, in row 24" in summary["failures"][0]["why"]
    assert "This report is incomplete" in (tmp_path / "r.html").read_text()
    out = tmp_path / "out.npz"
    assert run("replay", spoilt, "--checkpoint", checkpoint, *QUICK, "--out", out) == 1
    result = np.load(out)
    assert result["source"].tolist() == result["episode"].tolist() == [0, 0, 1, 2, 2]
    assert result["unfinished"].tolist() == [result["sources"][1]]


def test_an_interruption_keeps_what_is_finished(spoilt, checkpoint, tmp_path, monkeypatch):
    infer = LocalEngine.infer
    allowed = iter(range(6))

    def interrupted(*arguments):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        return infer(*arguments)

    monkeypatch.setattr(LocalEngine, "infer", interrupted)
    options = ["--episodes", "0,2", "--checkpoint", checkpoint, "--compare", "seed=1"]
    summary = evaluate(tmp_path, spoilt, *options, status=130)
    assert [len(variant["bags"]) for variant in summary["variants"]] == [2, 1]
    assert [failure["variant"] for failure in summary["failures"]] == ["with seed=1"]


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        ("bag", ["--episodes", "0"], "leave it out for bags"),
        ("data", ["--namespace", "left"], "--namespace has no effect"),
        ("data", ["--commands", "told"], "leave --commands out"),
        ("data", ["--prompt", "A robot"], "must have {instruction}"),
        ("data", ["--compare", "checkpoint=/absent"], "/absent"),
    ],
)
def test_an_option_that_cannot_take_effect_is_refused(
    kind, options, words, spoilt, checkpoint, tmp_path, capsys
):
    source = write(tmp_path / "bag", generated(0.5)) if kind == "bag" else spoilt
    out = tmp_path / "r.html"
    assert run("evaluate", source, "--checkpoint", checkpoint, "--out", out, *options) == 1
    assert words in capsys.readouterr().err
    assert not out.exists()
