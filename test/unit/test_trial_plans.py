"""Plans of trials as users type them, and the order that is drawn for them."""

from collections import Counter

import pytest

from dreamzero_ros import DreamZeroError
from dreamzero_ros.trials.plan import SETTINGS, load_plan
from dreamzero_ros.trials.results import Results
from support.reference import ROOT

PLAN = """\
version: 1
instructions:
  - put the cup in the sink
  - öffne die Tür
trials: 10
time_limit: 30
variants:
  usual:
  fast: {quality: fast, guidance: 2, mode: continuous}
"""
DEFAULTS = {name: parameter.default for name, parameter in SETTINGS.items()}


def loaded(folder, text=PLAN, encoding="utf-8"):
    (folder / "plan.yaml").write_bytes(text.encode(encoding))
    return load_plan(folder / "plan.yaml")


def test_a_plan_of_format_1_loads_with_typed_settings():
    plan = load_plan(ROOT / "test" / "formats" / "plan-1.yaml")
    assert (plan.instructions, plan.trials, plan.seed) == (("touch the red block",), 1, 5)
    assert plan.variants == {"usual": {}, "quick": {"quality": "fast", "guidance": 1.0}}
    assert type(plan.variants["quick"]["guidance"]) is float


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_plan_from_windows_is_the_same_plan(tmp_path, encoding):
    assert loaded(tmp_path, PLAN.replace("\n", "\r\n"), encoding) == loaded(tmp_path)


def test_nothing_is_taken_for_what_yaml_would_make_of_it(tmp_path):
    text = (
        PLAN.replace("trials: 10", "trials: 010").replace("usual", "no").replace("fast:", "1.10:")
    )
    plan = loaded(tmp_path, text.replace("öffne die Tür", "off  # Turn the lamp off."))
    assert (plan.trials, list(plan.variants), plan.instructions[1]) == (10, ["no", "1.10"], "off")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("version: 1", "version: 2", "line 1: version: this release reads version 1"),
        ("the cup", "cup #2", "line 3: # begins a comment"),
        ("put the cup", "first: put the cup", "line 3: instructions.0: give text, in quotes"),
        ("öffne die Tür", "put the cup in the sink", "has one twice"),
        ("trials:", "trails:", "line 5: plan: unknown key 'trails'"),
        ("trials: 10", "trials: 501", "2004 in all"),
        ("limit: 30", "limit: 30 s", "line 6: time_limit: give a valid number"),
        ("limit: 30", "limit: 1:30", "line 6: time_limit: give a valid number"),
        ("fast: {", "usual: {", "line 9: usual is repeated"),
        ("guidance: 2", "guidance: 2,5", "line 9: variants.fast: unknown key '5'"),
        ("guidance: 2", "robot: other", "a variant may set quality"),
        ("guidance: 2", "checkpoint: my run; ls", "`dreamzero serve '--checkpoint=my run; ls' "),
        ("time_limit: 30", "", "as in `time_limit: 30` or `motion_limit: 20`"),
        ("limit: 30", "limit: 30\nmotion_limit: 30", "no effect unless it is below time_limit"),
        ("limit: 30", "limit: 30\nstages: 3", "`stages: [reached, grasped, placed]`"),
        ("limit: 30", "limit: 30\nstages: {wave: [a, b]}", "under each of the instructions"),
        ("guidance: 2", "guidance: 200", "guidance is '200'; give a number from 0 to 100"),
        ("guidance: 2", "steps: all", "give only one of the two"),
        ("mode: continuous", "mode: smooth", "choose one of stop_and_go, continuous"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, words):
    with pytest.raises(DreamZeroError) as caught:
        loaded(tmp_path, PLAN.replace(old, new))
    assert words in str(caught.value)


def test_stages_may_differ_by_instruction_and_a_limit_may_be_of_motion_alone(tmp_path):
    stages = "stages:\n  put the cup in the sink: [grasp, drop]\n  öffne die Tür: [a, b, c]\n"
    plan = loaded(tmp_path, PLAN.replace("time_limit", "motion_limit") + stages)
    assert list(map(plan.stages_of, plan.instructions)) == [("grasp", "drop"), ("a", "b", "c")]
    assert plan.time_limits == (3600, 30)
    results = Results.begin(plan)
    assert Results.model_validate_json(results.model_dump_json()) == results


def test_a_variant_displaces_the_usual_schedule_and_another_servers_token(tmp_path):
    plan = loaded(tmp_path, PLAN + "  other: {server: 'ws://localhost:1', black_views: [a, b]}\n")
    assert plan.settings_of("usual") == {}
    assert plan.settings_of("fast")["steps"] == ""
    changes = {"server": "ws://localhost:1", "token_file": "", "black_views": "a,b"}
    assert plan.settings_of("other") == changes


def test_each_scene_has_every_variant_in_an_order_that_follows_the_seed(tmp_path):
    def order(text):
        return Results.begin(loaded(tmp_path, PLAN + text)).order

    trials = order("seed: 1")
    assert trials == order("seed: 1") != order("seed: 2")
    assert [trial.number for trial in trials] == list(range(1, 41))
    assert set(Counter((trial.scene, trial.variant) for trial in trials).values()) == {1}
    assert set(Counter((trial.instruction, trial.variant) for trial in trials).values()) == {10}
    assert {trial.variant for trial in trials[::2]} == {"usual", "fast"}
    assert len({Results.begin(loaded(tmp_path)).seed for _ in range(3)}) > 1
