"""`dreamzero evaluate`: its figures, its page and its exit code."""

import json
import re

import numpy as np
import pytest

from dreamzero_ros import demo
from dreamzero_ros.cli import main
from dreamzero_ros.data.bag import Bag
from dreamzero_ros.evaluation.limiter import Limiter
from dreamzero_ros.runtime import planning
from dreamzero_ros.schema.reports import JointChunk
from dreamzero_ros.schema.runtime import MemoryPlan
from support.pages import HOSTILE, Page
from support.recordings import generated, stamp, write
from support.reference import BAGS, CHECKPOINTS, RANDOM_CHECKPOINT, ROOT, assert_close, needs_shared
from support.rig import joint_state
from support.robots import ARM, HOME, KNUCKLE, profile

RECORDING = ROOT / "test" / "formats" / "recording-1.mcap"


def evaluate(folder, *options, status=0):
    assert main(["evaluate", "--out", str(folder / "r.html"), *map(str, options)]) == status
    return json.loads((folder / "r.json").read_text()), Page(folder / "r.html")


@pytest.mark.heavy
def test_on_a_demo_recording_the_trained_model_beats_holding_still(tmp_path):
    options = ["--compare", "quality=fast", "--max-error-ratio", 0.25]
    summary, page = evaluate(tmp_path, RECORDING, "--checkpoint", demo.CHECKPOINT, *options)
    usual, fast = summary["variants"]
    assert (summary["version"], fast["name"]) == (1, "with quality=fast")
    assert 0 < usual["error_ratio"] < 0.25
    assert usual["bags"][0]["distance_from_first"] == 0 < fast["bags"][0]["distance_from_first"]
    assert "recording of the policy itself" in page.text
    kinds = {attributes["alt"] for tag, attributes in page.tags if tag == "img"}
    assert kinds == {
        "The model's input",
        "The real video",
        "The predicted video",
        "The joints over time",
    }
    assert "steps: mask8, guidance: 5.0" in page.text
    assert "quality: fast, steps: mask4" in page.text
    (plot,) = page.embedded("image/svg+xml")
    assert all(word in plot for word in (b">rad<", b">time, s<", b"#0969da", b"#e16f24"))


@pytest.mark.heavy
def test_no_distance_from_lossless_is_measured_against_a_plan_that_had_to_quantize(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(planning, "plan_for_host", lambda *_: MemoryPlan(cache8=True))
    options = ["--checkpoint", demo.CHECKPOINT, "--compare", "quality=fastest"]
    summary, page = evaluate(tmp_path, RECORDING, *options)
    for variant in summary["variants"]:
        assert (variant["plan"], variant["distance_from_lossless"]) == ("cache8, quantized", None)
    assert "Plan: cache8, quantized" in page.text
    assert "There is no distance from lossless" in capsys.readouterr().out


@pytest.mark.heavy
def test_a_comparison_leads_with_the_distance_from_lossless_and_says_why(tmp_path, capsys):
    options = ["--checkpoint", demo.CHECKPOINT, "--quality", "realtime"]
    summary, page = evaluate(tmp_path, RECORDING, *options, "--compare", "quality=lossless")
    realtime, lossless = summary["variants"]
    distance = realtime["distance_from_lossless"]
    assert distance == pytest.approx(lossless["bags"][0]["distance_from_first"])
    assert (distance > 0, lossless["distance_from_lossless"]) == (True, None)
    first, second, *_ = capsys.readouterr().out.splitlines()
    assert f"{distance:.3g} from lossless" in first
    assert "rewards too few steps" in second
    assert page.text.index("Distance from lossless") < page.text.index("holding still")
    summary, _ = evaluate(tmp_path, RECORDING, *options, "--compare", "quality=fast")
    assert [variant["distance_from_lossless"] for variant in summary["variants"]] == [None, None]


@pytest.mark.heavy
def test_commands_gaps_and_ranges_are_reported_and_text_stays_text(tmp_path):
    messages = generated(3.3)
    for topic, message in list(messages):
        if topic == "joint_states":
            message.position[6] = 40  # Far beyond training.
            ahead = message.position[:7] + 0.1
            messages.append(("joint_commands", joint_state(stamp(message), ARM, ahead)))
    wrist = [index for index, (topic, _) in enumerate(messages) if "wrist" in topic]
    bag = write(tmp_path / "<b>bag", [m for i, m in enumerate(messages) if i not in wrist[7:10]])
    options = ["--checkpoint", RANDOM_CHECKPOINT, "--quality", "fast", "--instruction", HOSTILE]
    summary, page = evaluate(tmp_path, bag, *options, "--max-error-ratio", 1, status=3)

    (result,) = summary["variants"][0]["bags"]
    first, last, gripper = (result["joints"][name] for name in (ARM[0], ARM[6], KNUCKLE))
    assert (first["compared_with"], gripper["compared_with"]) == ("commands", "measurements")
    assert last["error_holding_still"] == pytest.approx(0.1)
    assert (first["chunks_outside_training"], last["chunks_outside_training"]) == (0, 3)
    assert [chunk["skew"] for chunk in result["chunks"]] == pytest.approx([0, 0.4, 0])
    assert result["inputs"]["camera/wrist/image_raw/compressed"]["longest_gap"] == pytest.approx(
        0.8
    )
    assert result["refused_chunks"] == 3

    assert HOSTILE in page.text
    assert "<b>bag" in page.text
    assert "script" not in {tag for tag, _ in page.tags}
    assert page.fetches() == []
    assert "only 0.1 s to compare" in page.text
    assert f"{result['chunks'][-1]['error_ratio']:.3g}" not in page.text.split()


@pytest.mark.heavy
@needs_shared
def test_the_errors_on_a_real_bag_are_those_of_the_references_actions(tmp_path):
    options = ["--checkpoint", CHECKPOINTS / "droid-tiny-lowres"]
    summary, _ = evaluate(tmp_path, BAGS / "green_towel", *options)
    with Bag(BAGS / "green_towel") as bag:
        recorded = bag.messages({"joint_commands": "sensor_msgs/msg/JointState"})
        commands = np.array([message.position[:7] for _, message, _ in recorded])
    actions = np.load(BAGS / "green_towel.expected.npz")["actions"][..., :7]
    errors = actions.reshape(-1, 7)[: len(commands)] - commands
    joints = [summary["variants"][0]["bags"][0]["joints"][name] for name in ARM]
    assert_close([joint["error"] for joint in joints], np.sqrt((errors**2).mean(axis=0)), 1e-3)
    jumps = abs(actions[1:, 0] - actions[:-1, -1]).max(axis=0)
    assert_close([joint["largest_jump"] for joint in joints], jumps, 1e-3)


@pytest.mark.parametrize(
    ("step", "limits", "refused"),
    [(0.01, (), ""), (0.2, ("position", "velocity"), ""), (0.6, (), "leaps")],
)
def test_what_the_limiter_would_change(step, limits, refused):
    anchor = np.array([*HOME, 0])
    rows = anchor + np.outer(step * np.arange(24), np.eye(8)[0])
    chunk = JointChunk(0, 1, 0, 1, (*ARM, KNUCKLE), 1 / 15, anchor, rows, False)
    verdict = Limiter(profile(controller="soft"), "").judge(chunk)
    assert set(verdict.limits) - {"acceleration"} == set(limits)
    assert bool(verdict.refused) == bool(refused)
    assert refused in verdict.refused
    assert refused or (verdict.seconds > 2) == bool(limits)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--compare", "seed=1140"], "changes nothing"),
        (["--compare", "token_file=second"], "give a token with its server"),
        (["--commands", "absent"], "no topic absent"),
        (["--max-error-ratio", "nan"], "above 0"),
        (["--robot", "yam"], "offers|does not fit"),
    ],
)
def test_a_mistake_is_refused_and_leaves_no_file(options, words, tmp_path, capsys):
    command = ["evaluate", RECORDING, "--checkpoint", demo.CHECKPOINT, "--out", tmp_path / "r.html"]
    assert main([*map(str, command), *options]) == 1
    assert re.search(words, capsys.readouterr().err)
    assert list(tmp_path.iterdir()) == []
