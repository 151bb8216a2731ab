"""The course of trials, with a scripted operator and a robot that only takes notes."""

import itertools
import os
import pty
import termios
from contextlib import ExitStack, suppress
from signal import SIGCONT, raise_signal

import pytest

from dreamzero_ros import DreamZeroError
from dreamzero_ros.trials.console import Console, Leaving
from dreamzero_ros.trials.plan import SETTINGS, TrialPlan
from dreamzero_ros.trials.results import Results, TrialOutcome, read_results
from dreamzero_ros.trials.runner import TrialRunner

PLAN = TrialPlan(
    version=1,
    instructions=["wave"],
    trials=2,
    time_limit=9,
    seed=1,
    variants={"alpha": {}, "omega": {"guidance": 1, "speed_scale": 0.5}},
)


class Killed(BaseException):
    pass


class NotedRobot:
    """Its detector, if it has one, says that only `alpha` succeeds."""

    def __init__(self, detector=False, weights="first", **launched):
        self.own = {name: parameter.default for name, parameter in SETTINGS.items()}
        self.own |= {"simulated": True, "record": "", "checkpoint": "run"} | launched
        self.leased = {}
        self.loaded = {"weights": weights, "profile": "usual"}
        self.detector = detector
        self.done = []
        self.verdicts = []
        self.refusals = []
        self.executes = True
        self.holding = False
        self.taken_over = 0
        self.notices = []

    def idle(self):
        pass

    @property
    def values(self):
        return self.own | self.leased

    def parameters(self):
        return dict(self.own)

    def apply(self, settings):
        self.leased = settings

    def fingerprints(self):
        return dict(self.loaded)

    def release(self):
        self.leased = {}

    def announce(self, notice):
        assert bool(notice.variant) == (notice.phase == "verdict")
        self.notices.append(notice)

    def takeovers(self):
        return self.taken_over

    def recording_problem(self):
        return "the recording has ended" if self.done else ""

    def has_judge(self):
        return True

    def take_verdicts(self):
        verdicts, self.verdicts = self.verdicts, []
        return verdicts

    def go_home(self, stop_for, release=False):
        self.holding &= not release
        self.done.append(("home", self.values["speed_scale"]))
        self.verdicts.append("success: left over from the trial before")
        return self.holding

    def perform(self, instruction, limits, on_start, stop_for):
        if self.refusals:
            raise DreamZeroError(self.refusals.pop())
        self.done.append(("run", self.values["guidance"]))
        on_start(len(self.done))
        if self.detector:
            self.verdicts += ["?", "Success" if self.values["guidance"] == 5 else "failure: blind"]
        ended_by = stop_for() or "the time limit"
        return TrialOutcome(
            ended_by=ended_by, seconds=1, executed=self.executes, takeovers=self.taken_over
        )


class Operator:
    """Answers the prompts in turn, with keys and notes. With None, nobody attends."""

    def __init__(self, answers):
        self.attended = answers is not None
        self._answers = iter(answers or ())
        self.seen = ""

    def say(self, text=""):
        self.seen += text + "\n"

    def typed(self):
        return ""

    def choose(self, prompt, keys, idle):
        self.say(prompt)
        key = next(self._answers)
        assert key in keys, prompt
        return key

    def line(self, prompt, idle):
        return next(self._answers)


def run_trials(folder, robot, answers, unchanged=False, plan=PLAN):
    operator = Operator(answers)
    with suppress(Leaving):
        TrialRunner(read_results(folder, plan), folder, robot, operator).run(unchanged)
    return read_results(folder, plan), operator.seen


def outcomes(results):
    return [(attempt.trial, attempt.verdict) for attempt in results.attempts]


@pytest.mark.parametrize(("answers", "holding"), [("hq", True), ("hoq", False)])
def test_a_gripper_that_comes_home_closed_opens_only_on_its_own_key(answers, holding, tmp_path):
    robot = NotedRobot()
    robot.holding = True
    _, seen = run_trials(tmp_path, robot, answers)
    assert (robot.holding, "will fall" in seen, "[a]" in seen) == (holding, True, not holding)


def test_each_trial_is_homed_armed_by_a_key_and_marked_without_naming_its_variant(tmp_path):
    robot = NotedRobot()
    answers = [*"has", "", *"hav", "bumped", *"hap", "", *"haf", "", *"has", "", "t"]
    results, seen = run_trials(tmp_path, robot, answers)
    assert outcomes(results) == [
        (1, "success"),
        (2, "void"),
        (2, "partial"),
        (3, "failure"),
        (4, "success"),
    ]
    assert results.attempts[1].note == "bumped"
    variants = [results.trial_of(attempt).variant for attempt in results.attempts]
    assert robot.done[1::2] == [("run", 5 if name == "alpha" else 1) for name in variants]
    assert robot.done[::2] == [("home", 0.5)] * 5
    assert not any(word in seen for word in ("alpha", "omega", "guidance"))
    assert robot.values == NotedRobot().values
    assert seen.count("Warning: the recording has ended") == 4


def test_a_verdict_can_be_corrected_and_a_void_one_brings_its_trial_back(tmp_path):
    results, seen = run_trials(tmp_path, NotedRobot(), [*"has", "", *"cv", "", "q"])
    assert outcomes(results) == [(1, "void")]
    assert seen.count("Trial 1 of 4") == 2


def test_an_earlier_verdict_is_corrected_by_its_number_and_announced_as_a_revision(tmp_path):
    robot = NotedRobot()
    answers = [*"has", "", *"has", "", "e", "9", "e", " 1", "f", "it fell over later", "q"]
    results, seen = run_trials(tmp_path, robot, answers)
    assert outcomes(results) == [(1, "failure"), (2, "success")]
    assert "no trial with the number '9'" in seen
    last = robot.notices[-1]
    assert (last.trial, last.verdict, last.revision, last.plan) == (1, "failure", 1, results.name)


def test_the_stage_is_asked_for_whenever_the_verdict_leaves_it_open(tmp_path):
    plan = PLAN.model_copy(update={"stages": ("reached", "grasped", "lifted", "placed")})
    robot = NotedRobot()
    run_trials(tmp_path, robot, [*"has", "", *"haf", "", *"hap3", "", "q"], plan=plan)
    robot.taken_over = 2
    results, seen = run_trials(tmp_path, robot, [*"has1", "", "t"], plan=plan)
    assert [results.progress(attempt) for attempt in results.attempts] == [1, 0, 0.75, 0.25]
    assert [attempt.succeeded for attempt in results.attempts] == [True, False, False, False]
    assert "before the first take-over:  [0] none  [1] reached  [2] grasped  [3] lifted\n" in seen


@pytest.mark.parametrize(
    ("said", "verdict", "progress"),
    [
        (["stage 1", "stage 2"], "partial", 2 / 3),
        (["stage 1", "failure: dropped"], "failure", 1 / 3),
        (["partial 2"], "partial", 2 / 3),
        (["stage 3", "stage"], "failure", 0),
        (["stage 1", "take over", "stage 2", "success"], "success", 1 / 3),
        (["stage 1", "success"], "success", 1),
    ],
)
def test_a_detector_tells_the_stages_until_a_take_over(said, verdict, progress, tmp_path):
    plan = PLAN.model_copy(update={"stages": ("reached", "grasped", "placed")})
    robot = NotedRobot()

    def perform(instruction, limits, on_start, stop_for):
        on_start(1)
        robot.taken_over = 0
        for text in said:
            robot.taken_over += text == "take over"
            robot.verdicts.append(text)
            stop_for()
        return TrialOutcome(seconds=1, executed=True, takeovers=robot.taken_over)

    robot.perform = perform
    results, _ = run_trials(tmp_path, robot, None, plan=plan)
    assert {(a.verdict, results.progress(a)) for a in results.attempts} == {(verdict, progress)}


def test_each_scene_gets_a_preference_blindly_and_again_if_one_of_its_runs_is_void(tmp_path):
    plan = PLAN.model_copy(update={"preference": True})
    results, seen = run_trials(tmp_path, NotedRobot(), [*"has", "", *"has", "", "q"], plan=plan)
    assert (results.preferences, "[1] trial 1  [2] trial 2" in seen) == ({}, True)
    answers = ["1", *"cv", "", *"haf", "", "2", *"has", "", *"has", "", "n", "t"]
    results, seen = run_trials(tmp_path, NotedRobot(), answers, plan=plan)
    assert (results.preferences, results.is_finished) == (
        {1: results.order[1].variant, 2: ""},
        True,
    )
    assert not any(word in seen for word in ("alpha", "omega"))
    with pytest.raises(DreamZeroError, match="only an operator gives a preference"):
        run_trials(tmp_path, NotedRobot(), None, plan=plan)


def test_a_finished_plan_goes_on_when_it_is_given_more_trials(tmp_path):
    before, _ = run_trials(tmp_path, NotedRobot(detector=True), None)
    more = PLAN.model_copy(update={"trials": 5})
    after, _ = run_trials(tmp_path, NotedRobot(detector=True), None, plan=more)
    assert (after.order[:4], after.attempts[:4]) == (before.order, before.attempts)
    assert (after.finished_scenes(), after.extensions, after.name) == (
        [*range(1, 6)],
        1,
        before.name,
    )
    with pytest.raises(DreamZeroError, match="only `trials` may be raised"):
        read_results(tmp_path, PLAN)


def test_a_refusal_to_arm_is_shown_and_is_no_attempt(tmp_path):
    robot = NotedRobot()
    robot.refusals = ["the arm is moving"]
    results, seen = run_trials(tmp_path, robot, [*"harhas", "", "q"])
    assert "the arm is moving" in seen
    assert outcomes(results) == [(1, "success")]


def test_a_run_that_ended_before_a_kill_is_asked_about_and_not_repeated(tmp_path):
    with pytest.raises(StopIteration):
        run_trials(tmp_path, NotedRobot(), "ha")
    robot = NotedRobot()
    results, _ = run_trials(tmp_path, robot, ["s", "", "q"])
    assert (outcomes(results), robot.done) == ([(1, "success")], [])


def test_a_kill_after_any_save_loses_no_result_and_counts_none_twice(tmp_path, monkeypatch):
    save = Results.save
    for fatal in range(1, 14):
        saves = itertools.count(1)

        def save_and_die(results, folder, saves=saves, fatal=fatal):
            save(results, folder)
            if next(saves) == fatal:
                raise Killed

        monkeypatch.setattr(Results, "save", save_and_die)
        (folder := tmp_path / str(fatal)).mkdir()
        robot = NotedRobot(detector=True)
        robot.release = lambda: None  # A kill does not get that far.
        with pytest.raises(Killed):
            run_trials(folder, robot, None)
        before = read_results(folder, PLAN).counted()
        results, _ = run_trials(folder, robot, None)
        assert before.items() <= results.counted().items()
        expected = [
            (t.number, "success" if t.variant == "alpha" else "failure") for t in results.order
        ]
        assert [pair for pair in outcomes(results) if pair[1] != "void"] == expected


def test_only_a_variant_changes_the_speed_that_the_nodes_were_launched_with(tmp_path):
    run_trials(tmp_path, NotedRobot(), "q")
    robot = NotedRobot(detector=True, speed_scale=0.2)
    speeds = set()
    perform = robot.perform
    robot.perform = lambda *given: speeds.add(robot.values["speed_scale"]) or perform(*given)
    _, seen = run_trials(tmp_path, robot, None)
    assert (speeds, set(robot.done[::2])) == ({0.2, 0.5}, {("home", 0.2)})
    assert "The plan raises speed_scale from 0.2 to 0.5" in seen
    assert robot.values["speed_scale"] == 0.2


@pytest.mark.parametrize(
    ("first", "launched", "words"),
    [
        ("first", {"speed_scale": 0.2}, "began with speed_scale:=1.0, and the nodes have .*0.2"),
        ("first", {"black_views": "all"}, "the nodes have black_views:=all"),
        ("first", {"weights": "newer"}, "the weights changed"),
        ("", {"weights": "", "server": "ws://localhost:1"}, "have server:=ws://localhost:1"),
    ],
)
def test_a_run_does_not_resume_with_other_settings_or_weights(tmp_path, first, launched, words):
    run_trials(tmp_path, NotedRobot(weights=first), [*"has", "", "q"])
    robot = NotedRobot(**launched)
    with pytest.raises(DreamZeroError, match=words):
        run_trials(tmp_path, robot, "ha")
    assert (robot.done, robot.leased) == ([], {})


def test_a_run_resumes_with_its_weights_in_another_place_but_not_with_another_profile(tmp_path):
    run_trials(tmp_path, NotedRobot(), [*"has", "", "q"])
    robot = NotedRobot(checkpoint="moved")
    results, _ = run_trials(tmp_path, robot, [*"haf", "", "q"])
    assert outcomes(results) == [(1, "success"), (2, "failure")]
    robot.loaded["profile"] = "edited"
    with pytest.raises(DreamZeroError, match="the profile changed"):
        run_trials(tmp_path, robot, "ha")


def test_a_run_whose_weights_are_unknown_resumes_only_on_the_users_word(tmp_path):
    robot = NotedRobot(weights="")
    with pytest.raises(DreamZeroError, match="has no effect"):
        run_trials(tmp_path, robot, "q", unchanged=True)
    run_trials(tmp_path, robot, [*"has", "", *"haf", "", "q"])
    with pytest.raises(DreamZeroError, match="add --unchanged"):
        run_trials(tmp_path, robot, "q")
    results, _ = run_trials(tmp_path, robot, [*"has", "", "q"], unchanged=True)
    assert len(results.counted()) == 3


def test_a_trial_whose_server_turns_out_to_have_other_weights_is_void(tmp_path):
    robot = NotedRobot()
    perform = robot.perform
    robot.perform = lambda *given: robot.loaded.update(weights="other") or perform(*given)
    run_trials(tmp_path, robot, "haq")
    results, seen = run_trials(tmp_path, NotedRobot(), "q")
    assert outcomes(results) == [(1, "void")]
    assert "the weights changed" in results.attempts[0].note
    assert "has no verdict yet" not in seen


def test_with_nobody_attending_only_a_simulated_robot_is_armed(tmp_path):
    robot = NotedRobot()
    robot.own["simulated"] = False
    with pytest.raises(DreamZeroError, match="needs simulated:=true"):
        run_trials(tmp_path, robot, None)
    assert robot.done == []


def test_with_nobody_attending_trials_without_motion_are_void_and_end_the_run(tmp_path):
    robot = NotedRobot()
    robot.executes = False
    with pytest.raises(DreamZeroError, match="3 attempts in a row were void"):
        run_trials(tmp_path, robot, None)


@pytest.fixture
def terminal():
    """A console on a pseudo-terminal, its keyboard's descriptor, and its own."""
    keyboard, own = pty.openpty()
    with ExitStack() as stack:
        stack.callback(os.close, own)
        stack.callback(os.close, keyboard)
        yield Console(own, stack), keyboard, own


def test_an_arrow_key_or_a_paste_is_not_taken_for_a_key(terminal, monkeypatch):
    console, _, _ = terminal
    typed = iter(["a", "", "\x1b[A", "a paste", "x", "Q"])
    monkeypatch.setattr(console, "typed", lambda: next(typed))
    assert console.choose("", "aq", lambda: None) == "q"


def test_a_note_is_edited_by_the_terminal_and_single_keys_come_back_after_it(terminal):
    console, keyboard, own = terminal
    keys = iter(["tipped x\x7fü\n".encode()])
    assert console.line("", lambda: os.write(keyboard, next(keys, b""))) == "tipped ü"
    assert not termios.tcgetattr(own)[3] & termios.ICANON


def test_single_keys_come_back_after_the_shell_has_had_the_terminal(terminal):
    _, _, own = terminal
    mode = termios.tcgetattr(own)
    mode[3] |= termios.ICANON
    termios.tcsetattr(own, termios.TCSANOW, mode)
    raise_signal(SIGCONT)
    assert not termios.tcgetattr(own)[3] & termios.ICANON
