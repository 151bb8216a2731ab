"""The statistics of trials, their tables, and the file that a run resumes from."""

import csv
import json
import shutil

import pytest

from dreamzero_ros import DreamZeroError
from dreamzero_ros.cli import main
from dreamzero_ros.trials.plan import TrialPlan, load_plan
from dreamzero_ros.trials.results import Attempt, Results, claimed, read_results
from dreamzero_ros.trials.statistics import comparisons, tally
from dreamzero_ros.trials.tables import table, write_csv_files
from support.recordings import open_recording
from support.reference import ROOT

FORMATS = ROOT / "test" / "formats"
GRADES = {"s": "success", "p": "partial", "f": "failure", "v": "void"}


def judged(instruction="wave", **letters):
    """Results in which each variant has, scene by scene, the verdicts with these first letters."""
    scenes = len(next(iter(letters.values())))
    variants = {name: {} for name in letters}
    plan = TrialPlan(
        version=1, instructions=[instruction], trials=scenes, time_limit=9, variants=variants
    )
    results = Results.begin(plan)
    for trial in results.order:
        verdict = GRADES[letters[trial.variant][trial.scene - 1]]
        facts = {"seconds": trial.scene, "latencies": [trial.scene / 10]}
        results.attempts.append(Attempt(trial=trial.number, began="", verdict=verdict, **facts))
    return results


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_tally_has_an_exact_interval_and_leaves_void_trials_out():
    results = judged(a="sssssssspfv")
    results.attempts[-1].fault = "blocked"
    own = tally(results, "a")
    assert (own.trials, own.successes, own.partial, own.failures, own.void) == (10, 8, 1, 1, 1)
    assert (own.interval_low, own.interval_high) == pytest.approx((0.4439, 0.9748), abs=1e-4)
    assert (own.median_seconds_to_success, own.worst_latency, own.faults) == (4.5, 1.0, 1)


@pytest.mark.parametrize(
    ("first", "other", "p_value"),
    [
        ("ssssss", "fffffp", 2 / 2**6),
        ("sssss", "fffff", 2 / 2**5),
        ("sssssssf", "ffffffss", 2 * 8 / 2**7),
        ("sfsf", "sfsf", 1),
        ("ssv", "ffs", 2 / 2**2),
    ],
)
def test_only_scenes_in_which_two_variants_differ_tell_them_apart(first, other, p_value):
    results = judged(a=first, b=other)
    assert comparisons(results)["b"].p_value == pytest.approx(p_value)
    assert ("b is worse than a, beyond chance" in table(results)) == (p_value < 0.05)


def test_more_variants_need_more_evidence():
    compared = comparisons(judged(a="ssssss", b="ffffff", c="ssssss"))
    assert compared["b"].p_value == pytest.approx(2 * 2 / 2**6)
    assert not compared["b"].beyond_chance


def test_a_success_after_a_take_over_is_not_the_policys():
    results = judged(a="ssss", b="ssss")
    for attempt in results.attempts:
        attempt.takeovers = 2 * (results.trial_of(attempt).variant == "b" and attempt.trial > 2)
    own = tally(results, "b")
    assert (own.successes, own.rescued, own.takeovers) == (1, 3, 6)
    assert comparisons(results)["b"].differences["success"].mean == -0.75
    assert "Take-overs  Rescued" in table(results)


def test_stages_and_preferences_tell_variants_apart_that_never_succeed(tmp_path):
    results = judged(a="p" * 10, b="p" * 10)
    results.plan = results.plan.model_copy(update={"stages": tuple("wxyz"), "preference": True})
    for attempt in results.attempts:
        attempt.stage = {"a": 0, "b": 3}[results.trial_of(attempt).variant]
    results.preferences = dict(enumerate([*"bbbbbbbb", "", ""], 1))
    rows = [line.split() for line in table(results).splitlines() if line.startswith("  b ")][1:]
    assert [(row[1], row[2], row[-1]) for row in rows] == [
        ("success", "+0", "chance"),
        ("progress", "+75", "better"),
        ("preference", "+80", "better"),
    ]
    write_csv_files(results, tmp_path)
    row = rows_of(tmp_path / "summary.csv")[1]
    assert 0 < float(row["progress_difference_low"]) < float(row["progress"]) == 0.75
    assert [row["preferred"] for row in rows_of(tmp_path / "trials.csv")].count("True") == 8


def test_a_verdict_is_corrected_without_a_robot_and_the_recording_learns_of_it(tmp_path, capsys):
    (runs := tmp_path / "runs").mkdir()
    shutil.copy(FORMATS / "recording-2.mcap", runs / "dreamzero_20200101_000000_0000.mcap")
    shutil.copy(FORMATS / "trial-results-1.json", tmp_path / "results.json")
    stored = (tmp_path / "results.json").read_bytes()

    def correct(*words):
        plan = str(FORMATS / "plan-1.yaml")
        return main(["trials", plan, "--out", str(tmp_path), "--correct", *map(str, words)])

    for words, cause in [
        ((1, "failure"), "give its folder as --record"),
        ((3, "failure"), "no trial with the number '3'"),
        ((1, "good"), "give success, partial, failure"),
        ((1, "partial 2"), "it has no stages"),
        ((1, "preferred"), "`preference: true`"),
    ]:
        assert correct(*words) == 1
        assert cause in capsys.readouterr().err
    assert (tmp_path / "results.json").read_bytes() == stored
    assert correct(1, "Failure: it had been pushed", "--record", runs) == 0
    assert correct(2, "success", "--record", runs) == 0
    assert [row["successes"] for row in rows_of(tmp_path / "summary.csv")] == ["1", "0"]
    with open_recording(runs) as episode:
        assert [trial.verdict for trial in episode.trials] == ["failure", "success"]
        assert episode.trials[0].notice.note == "it had been pushed"


def test_a_stored_rescue_opens_with_its_take_over_its_stage_and_its_corrected_verdict():
    folder = FORMATS / "takeover"
    results = read_results(folder, load_plan(folder / "plan.yaml"))
    own = tally(results, "blind")
    assert (own.successes, own.rescued, own.progress) == (0, 1, 0.5)
    with open_recording(folder) as episode:
        (trial,) = episode.trials
        assert trial.notice == results.notice_of(results.attempts[0])
        assert (len(trial.takeovers), trial.notice.revision) == (1, 1)
        assert trial.chunks[0].surprise > 1  # The model sees the wrist's view as black.
        (canvas,) = trial.chunks[0].received()
        assert (canvas[:32].any(), canvas[32:].any()) == (False, True)


def test_text_stays_text_in_a_spreadsheet_and_in_the_terminal(tmp_path):
    results = judged('=HYPERLINK("x"), \x1b[2J"ü"', **{"+a": "s", "@b": "f"})
    results.attempts[0].note = " -1+1\nsecond line"
    write_csv_files(results, tmp_path)
    rows = rows_of(tmp_path / "trials.csv")
    assert rows[0]["instruction"] == '\'=HYPERLINK("x"), \x1b[2J"ü"'
    assert rows[0]["note"] == "' -1+1\nsecond line"
    assert [row["variant"] for row in rows_of(tmp_path / "summary.csv")] == ["'+a", "'@b"]
    assert "\x1b" not in table(results)


def test_results_of_format_1_give_their_table_without_a_robot(tmp_path, capsys):
    shutil.copy(FORMATS / "trial-results-1.json", tmp_path / "results.json")
    assert main(["trials", str(FORMATS / "plan-1.yaml"), "--out", str(tmp_path)]) == 0
    assert "could be chance" in capsys.readouterr().out
    usual, quick = rows_of(tmp_path / "summary.csv")
    assert (usual["successes"], usual["faults"], quick["successes"]) == ("0", "1", "1")


def test_the_times_of_format_1_are_kept_and_not_taken_for_latencies(tmp_path):
    shutil.copy(FORMATS / "trial-results-1.json", tmp_path / "results.json")
    stored = json.loads((tmp_path / "results.json").read_text())["attempts"]
    results = read_results(tmp_path, load_plan(FORMATS / "plan-1.yaml"))
    assert [a.inference_times for a in results.attempts] == [a["latencies"] for a in stored]
    assert not any(attempt.latencies for attempt in results.attempts)
    assert "an earlier release, which timed only the model" in table(results)
    results.save(tmp_path)
    assert read_results(tmp_path, results.plan) == results


def test_results_of_format_2_name_the_plan_and_the_age_of_the_images(tmp_path, capsys):
    shutil.copy(FORMATS / "trial-results-2.json", tmp_path / "results.json")
    assert main(["trials", str(FORMATS / "plan-1-fastest.yaml"), "--out", str(tmp_path)]) == 0
    assert read_results(tmp_path, load_plan(FORMATS / "plan-1-fastest.yaml")).verifiable
    assert "The model's plan in fastest: resident, exact." in capsys.readouterr().out
    for row in rows_of(tmp_path / "summary.csv") + rows_of(tmp_path / "trials.csv"):
        assert row["model_plan"] == "resident, exact"
        assert float(row["worst_latency"]) > 0 < float(row["worst_image_age"])


def test_results_do_not_go_on_under_another_plan_model_or_process(tmp_path):
    results = judged(a="sv")
    results.parameters = {"checkpoint": "one", "guidance": 5.0}
    results.save(tmp_path)
    assert read_results(tmp_path, results.plan) == results
    with pytest.raises(DreamZeroError, match="time_limit changed"):
        read_results(tmp_path, results.plan.model_copy(update={"time_limit": 5}))
    with pytest.raises(DreamZeroError, match="began with checkpoint:=one"):
        results.note_parameters({"checkpoint": "two", "guidance": 5.0})
    with claimed(tmp_path), pytest.raises(DreamZeroError, match="is using"), claimed(tmp_path):
        pass


def test_before_the_first_attempt_the_model_may_still_change():
    results = Results.begin(judged(a="s").plan)
    for checkpoint in ("one", "two"):
        results.note_parameters({"checkpoint": checkpoint})
    assert results.parameters == {"checkpoint": "two"}


def test_damaged_results_are_never_started_over(tmp_path):
    (tmp_path / "results.json").write_text('{"version": 1, "pl')
    with pytest.raises(DreamZeroError, match="is damaged"):
        read_results(tmp_path, judged(a="s").plan)
