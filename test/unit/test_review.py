"""`dreamzero review`, and the reading of recordings into trials."""

import base64
import hashlib
import io
import json
import shutil
import subprocess
import sys

import av
import numpy as np
import pytest

from dreamzero_ros import DreamZeroError, Observation, Sampling, demo
from dreamzero_ros.cli import main
from dreamzero_ros.data.episode import Trial
from dreamzero_ros.data.selection import Selection
from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.evaluation.review import causes, pages, sections
from dreamzero_ros.evaluation.review.latents import decode_latents
from dreamzero_ros.schema import Chunk
from dreamzero_ros.schema.options import ModelOptions
from dreamzero_ros.schema.trial import TrialNotice
from support.arms import line
from support.pages import HOSTILE, Page
from support.recordings import assert_replays, generated, open_recording, write
from support.reference import ROOT, assert_close, load_pipeline
from support.robots import profile

FORMATS = ROOT / "test" / "formats"
RECORDING = FORMATS / "recording-2.mcap"
"""Two trials of the demo: a success, and one in which the simulator was frozen for 2.5 s."""
FAULT = "shoulder on joint_states: stale, it fell silent; check its driver"


@pytest.fixture
def by_hand(tmp_path):
    pytest.importorskip("rclpy", reason="ROS 2 is not installed")
    from support.hand_recording import HandRecording

    return lambda *arguments: HandRecording(tmp_path / "recordings", *arguments)


def reviewed(source, folder, *options):
    assert main(["review", str(source), "--out", str(folder / "r.html"), *map(str, options)]) == 0
    return Page(folder / "r.html")


def frames_of(video):
    with av.open(io.BytesIO(video)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode()]


@pytest.mark.heavy
def test_a_recording_of_format_3_gives_its_plan_its_latency_and_the_age_of_its_images(tmp_path):
    with open_recording(FORMATS / "recording-3.mcap") as episode:
        chunks = episode.trials[0].chunks
        assert {"armed", "going_home"} <= {mark.code for mark in episode.marks}
    worst = max(chunk.latency for chunk in chunks if chunk.latency)
    text = reviewed(FORMATS / "recording-3.mcap", tmp_path).text
    assert "Plan: resident, exact. Latency: " in text
    assert f"{worst:.2f} s at worst. Age of the images: " in text


def test_a_recording_of_format_2_holds_all_that_happened_in_each_trial():
    with open_recording(RECORDING) as episode:
        first, second = episode.trials
        assert [(t.notice.variant, t.verdict) for t in episode.trials] == [
            ("quick", "success"),
            ("usual", "failure"),
        ]
        assert (first.settings, second.settings) == ({"quality": "fast", "guidance": 1}, {})
        (fault,) = (mark for mark in causes.marks_of(episode) if mark.kind == "fault")
        assert (fault.text, fault.time) == (FAULT, pytest.approx(second.end, abs=0.2))
        assert episode.cameras["wrist"].times[-1] > second.end + 1
        chunk = first.chunks[0]
        assert (len(chunk.predicted), chunk.executed_rows().tolist()) == (8, list(range(23)))
        # The model's targets, the commands and the arm agree at the times that the rows are given.
        rows = np.arange(8, 20)
        for curves in (episode.setpoints, episode.measured):
            positions = np.interp(chunk.times_of(rows), *curves["shoulder"])
            assert_close(positions, chunk.targets["shoulder"][rows], 0.03)
        # What came of a trial is over when the arm sets out for home.
        times, shoulder = episode.measured["shoulder"]
        assert np.ptp(shoulder[(times > first.end) & (times < first.end + first.aftermath)]) < 0.1


@pytest.mark.heavy
def test_a_recording_whose_settings_changed_replays_to_its_chunks(tmp_path, capsys):
    assert len(assert_replays(RECORDING, tmp_path)) == 3
    assert "settings changed during the recording" in capsys.readouterr().err


@pytest.mark.heavy
def test_the_page_needs_no_model_and_shows_the_fault_beside_the_videos(tmp_path):
    code = (
        "from dreamzero_ros.cli import main; import sys; main(); assert 'torch' not in sys.modules"
    )
    command = [sys.executable, "-c", code, "review", RECORDING, "--out", tmp_path / "r.html"]
    subprocess.run(command, check=True)
    page = Page(tmp_path / "r.html")
    assert page.fetches() == []
    assert [link["href"] for link in page.all("a")[:3]] == ["#t1", "#scene1-1", "#t2"]
    section = page.all("section")[1]
    (button,) = (each for each in page.all("button") if each.get("title") == FAULT)
    assert 0 < float(button["data-time"]) < float(section["data-end"])
    frames = frames_of(page.embedded("video/webm")[1])
    assert len(frames) / 5 == pytest.approx(float(section["data-end"]), abs=0.2)
    cameras, canvases = np.hsplit(frames[8], [640])
    assert min(each.std() for each in (cameras[:200], *np.vsplit(canvases, 2))) > 20
    silent = frames[round(5 * float(button["data-time"]))]
    assert silent[40:200, :640].mean() < 0.7 * cameras[40:200].mean()
    plot = page.embedded("image/svg+xml")[1].decode()
    assert all(f">{label}<" in plot for label in ("shoulder", "rad", "m", "time, s"))
    script = (tmp_path / "r.html").read_text().partition("<script>")[2].partition("</script>")[0]
    allowed = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assert f"script-src 'sha256-{allowed}'" in page.all("meta")[2]["content"]


@pytest.mark.heavy
def test_a_recording_of_format_1_is_reviewed_too(tmp_path):
    page = reviewed(FORMATS / "recording-1.mcap", tmp_path)
    assert "Task 1: touch the" in page.text
    assert frames_of(*page.embedded("video/webm"))[-1].shape == (400, 1004, 3)


@pytest.mark.heavy
def test_long_trials_are_shown_in_parts_on_pages_that_link_to_each_other(tmp_path, monkeypatch):
    monkeypatch.setattr(sections, "PART_SECONDS", 3)
    monkeypatch.setattr(pages, "PAGE_BYTES", 1)
    links = [link["href"] for link in reviewed(RECORDING, tmp_path).all("a")[:4]]
    assert links == ["#t1", "r-2.html#t1-2", "r-3.html#t2", "r-4.html#t2-2"]
    (before,), (after,) = (Page(tmp_path / f"r-{n}.html").all("section") for n in (3, 4))
    assert (after["id"], after["data-start"]) == ("t2-2", before["data-end"])


@pytest.mark.heavy
def test_text_stays_text_and_grips_are_marked(by_hand, tmp_path):
    with by_hand("so101") as made:
        made.instruct(HOSTILE)
        made.wait(0.5)
        made.grip("gripper", -0.174)
        made.wait(0.5)
        made.grip("gripper", 1.745)
        made.notice("not JSON")
        facts = {"phase": "verdict", "trial": 7, "scene": 1, "instruction": "", "verdict": "void"}
        texts = dict.fromkeys(("variant", "note", "ended_by"), HOSTILE)
        made.notice(json.dumps(facts | texts | {"episode_id": made.episode_id}))
        made.wait(0.2)
    page = reviewed(tmp_path / "recordings", tmp_path)
    assert (page.text.count(HOSTILE), len(page.all("script")), page.fetches()) == (6, 1, [])
    assert all(words in page.text for words in ("Trial 7", "0.5 s grasp", "1.0 s release"))


@pytest.mark.heavy
def test_a_verdict_in_a_later_file_joins_its_trial_for_review_and_export(by_hand, tmp_path):
    with open_recording(RECORDING) as episode:
        second = episode.trials[1].notice.model_copy(update={"verdict": "success", "note": "late"})
    with by_hand("demo") as made:
        made.notice(second.model_dump_json())
    shutil.copy(RECORDING, made.path.with_name("dreamzero_20200101_000000_0000.mcap"))
    page = reviewed(made.path.parent, tmp_path)
    assert ("late" in page.text, "failure" in page.text.split()) == (True, False)
    out = tmp_path / "set"
    assert main(["export", str(made.path.parent), "--successes", "--out", str(out)]) == 0
    origins = json.loads((out / "meta/dreamzero_ros.json").read_text())["episodes"]
    assert [(origin["verdict"], origin["source"][-9:]) for origin in origins] == [
        ("success", "0000.mcap")
    ] * 2


def test_the_runs_in_a_folder_follow_each_other_although_their_clocks_began_alike(by_hand):
    for number, instruction in enumerate(("one", "two")):
        with by_hand("demo") as made:
            made.instruct(instruction)
            made.wait(3 - number)
        last = made.path.rename(made.path.with_name(f"dreamzero_20200101_00000{number}_0.mcap"))
    with open_recording(last.parent) as episode:
        one, two = episode.trials
        assert (one.instruction, two.instruction, one.end < two.start) == ("one", "two", True)
        assert episode.locate(two.end) == (str(last), pytest.approx(1.9))
        camera = episode.cameras["wrist"]
        assert len(camera.times) == 50
        assert [camera.image(index).shape for index in (24, 0)] == [(18, 32, 3)] * 2


@pytest.mark.parametrize("has_codes", [True, False])
def test_sentences_are_read_only_where_a_recording_has_no_codes(has_codes, by_hand):
    with by_hand("demo") as made:
        made.status(reason="holding")
        made.instruct("one")
        made.wait(1)
        made.instruct("")
        made.wait(0.5)
        made.status(reason="going home")
        made.wait(0.5)
        if has_codes:
            made.event("notice", "going_home", "in other words")
            made.event("of a later release", "unknown", "")
        made.wait(2)
    with open_recording(made.path) as episode:
        assert episode.trials[0].aftermath == pytest.approx(1 if has_codes else 0.5)
        assert causes.marks_of(episode) == []


def test_trials_follow_each_other_when_a_simulators_time_starts_over(by_hand):
    with by_hand("demo") as made:
        for instruction in ("one", "two"):
            made.time = 10**9
            made.instruct(instruction)
            made.wait(5)
            made.instruct("")
    assert len(list(made.path.parent.glob("*.mcap"))) == 2  # So that its times need not go back.
    with open_recording(made.path.parent) as episode:
        spans = [(trial.start, trial.end) for trial in episode.trials]
    assert_close(spans, [(0, 5), (8, 13)], 0.01)


@pytest.mark.heavy
def test_latents_decode_to_the_video_that_the_model_predicted(by_hand):
    engine = LocalEngine(load_pipeline(demo.CHECKPOINT), Sampling("mask4", guidance=1))
    expected = []
    with open_recording(RECORDING) as episode, by_hand("demo", "latents") as made:
        made.instruct(demo.INSTRUCTION)
        for index in range(6):  # The fifth restarts.
            images = {view: own.image(index)[None] for view, own in episode.cameras.items()}
            observation = Observation(images, {"joint_position": np.zeros(3)}, demo.INSTRUCTION)
            made.call(observation, engine.infer(observation, index == 0), engine.video_latents())
            expected.append(engine.video_decoder()())
    with open_recording(made.path) as episode:
        (trial,) = episode.trials
        assert "give --checkpoint" in trial.chunks[0].no_prediction
        decode_latents(episode, ModelOptions(checkpoint=demo.CHECKPOINT, device="cpu"))
        decoded = [[image() for image in chunk.predicted] for chunk in trial.chunks]
    errors = abs(np.array(decoded, float) - expected).mean(axis=(1, 2, 3, 4))
    assert errors.max() < 0.1


@pytest.mark.heavy
def test_a_long_wait_and_a_joints_limit_can_be_read_from_the_page(tmp_path):
    pytest.importorskip("rclpy", reason="ROS 2 is not installed")
    from support.rig_recording import RigRecording

    with RigRecording(tmp_path / "runs", profile(controller="stiff", lag=0)) as made:
        made.begin(line(2))
        made.run_rows(20)
        made.policy.latency = 7
        made.run_rows(10)
        made.end(None)
    page = reviewed(tmp_path / "runs", tmp_path)
    assert page.text.count("waiting for the model, 7.0 s") == 4
    assert "waiting for the model, 7.0 s" in page.embedded("image/svg+xml")[0].decode()
    assert "position limit: panda_joint1" in page.text
    assert "velocity limit: panda_joint1" in page.text
    assert "No prediction: for 2, it was not recorded; use record_video:=pictures" in page.text
    assert [row["data-verdict"] for row in page.all("tr") if row] == ["void"]


@pytest.mark.heavy
def test_each_chunk_shows_its_input_its_surprise_and_why_it_has_no_prediction(by_hand, tmp_path):
    views = dict.fromkeys(("overhead", "front", "wrist"), np.full((1, 32, 48, 3), 200, np.uint8))
    canvas = np.full((64, 96, 3), 200, np.uint8)
    canvas[:32] = 0
    with by_hand("demo", "pictures") as made:
        made.instruct("one")
        for sequence, surprise in enumerate((0.3, 0.3, 0.9, None)):
            name = f"{made.episode_id}:{sequence}"
            made.call(Observation(views, {}), Chunk(np.zeros((24, 3)), np.zeros(3), True), None)
            made.recorder.add_input(name, canvas, made.time)
            made.surprise(sequence, surprise)
        made.recorder.note_no_prediction(f"{made.episode_id}:1", "the GPU had no room")
    page = reviewed(made.path, tmp_path)
    assert "for 3, the recording ended before it was decoded" in page.text
    assert "for 1, the GPU had no room" in page.text
    assert "the highest surprise, at 3.0 s: 0.90, 3.0 × the usual" in page.text
    shown = frames_of(*page.embedded("video/webm"))[5][:200, 700:940]
    assert (shown[:90].mean(), shown[110:].mean()) == pytest.approx((0, 200), abs=10)


def trial_of(number, episode_id, plan="", verdict="success"):
    facts = {
        "trial": number,
        "scene": 1,
        "episode_id": episode_id,
        "plan": plan,
        "verdict": verdict,
    }
    return Trial("", 0, 1, notice=TrialNotice(phase="verdict", instruction="", **facts))


@pytest.mark.parametrize("plans", [("a", "b"), ("", "")])
def test_trials_of_two_plans_do_not_share_a_number(plans):
    first = [trial_of(1, 1, plans[0], "void"), trial_of(1, 2, plans[0]), trial_of(2, 3, plans[0])]
    trials = [*first, Trial("a task", 0, 1), trial_of(1, 4, plans[1]), trial_of(2, 5, plans[1])]
    numbers = [(1, 1, 1), (1, 1, 2), (1, 2, 1), (2, 1, 1), (3, 1, 1), (3, 2, 1)]
    assert list(map(Selection().choose, trials)) == numbers
    chosen = Selection("1.2, 3.1 – 3.2")
    assert list(filter(None, map(chosen.choose, trials))) == [numbers[2], *numbers[4:]]
    chosen.check()
    list(map((bare := Selection("2")).choose, trials))
    with pytest.raises(DreamZeroError, match="is ambiguous"):
        bare.check()


def test_what_cannot_be_reviewed_is_named(tmp_path, capsys):
    bag = write(tmp_path / "bag", generated(0.2))
    assert main(["review", str(bag), "--out", str(tmp_path / "r.html")]) == 1
    assert "was not recorded by the policy node" in capsys.readouterr().err
    assert not (tmp_path / "r.html").exists()
