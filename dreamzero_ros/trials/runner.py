"""The course of a plan's trials: home, scene, run and verdict, each saved at once."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from dreamzero_ros.schema.errors import DreamZeroError, listing
from dreamzero_ros.schema.parameters import Value
from dreamzero_ros.schema.trial import MAX_NOTE_LENGTH
from dreamzero_ros.trials.console import Console, Leaving
from dreamzero_ros.trials.judging import Judge
from dreamzero_ros.trials.plan import SETTINGS
from dreamzero_ros.trials.results import Attempt, Results, Trial
from dreamzero_ros.trials.robot import Robot

_HOME_KEY = "h"
_OPEN_KEY = "o"
_ARM_KEY = "a"
_MOST_VOIDS = 3
"""With nobody attending, so many void attempts in a row end the run."""


class TrialRunner:
    """Leads the operator through the trials that have no result yet, never naming a variant."""

    def __init__(self, results: Results, folder: Path, robot: Robot, console: Console) -> None:
        self._results = results
        self._folder = folder
        self._robot = robot
        self._console = console
        self._judge = Judge(results, folder, robot, console)

    def run(self, unchanged: bool = False) -> None:
        """Run to the plan's end. Raises `Leaving` if the operator quits before that."""
        results = self._results
        self._check_set_up()
        results.check_resumable(unchanged)
        try:
            self._try_each_variant()
            self._judge_leftover()
            while True:
                self._judge.ask_preferences()
                if trial := results.next_trial():
                    self._try(trial)
                    self._check_headway()
                    continue
                self._release()
                if self._allowed("That was the last trial. [t] show the table", "t", None):
                    return
        finally:
            self._release()

    def _release(self) -> None:
        with suppress(DreamZeroError):  # The nodes may be gone. If not, their lease will lapse.
            self._robot.release()

    def _check_set_up(self) -> None:
        usual = self._robot.parameters()
        if not self._console.attended:
            if not usual["simulated"]:
                raise DreamZeroError("--unattended arms the robot, so it needs simulated:=true")
            if self._results.plan.preference:
                raise DreamZeroError("only an operator gives a preference; leave out --unattended")
            if not self._robot.has_judge():
                raise DreamZeroError("--unattended needs a publisher on dreamzero/verdict")
        self._results.note_parameters(usual)
        special = [f"{n}:={usual[n]}" for n, own in SETTINGS.items() if usual[n] != own.default]
        self._console.say(f"Variants start from {listing(special) if special else 'the defaults'}.")
        if (fastest := max(self._speeds(usual))) > (own_speed := float(usual["speed_scale"])):
            self._console.say(f"The plan raises speed_scale from {own_speed:g} to {fastest:g}.")
        if not usual["record"]:
            self._console.say("The policy node has no record:=DIR, so there will be no review.")

    def _try_each_variant(self) -> None:
        """A variant that cannot work is found now, and no later warm-up gives one away."""
        self._console.say("Checking and warming up each variant...")
        for variant in self._results.plan.variants:
            try:
                self._apply(variant)
            except DreamZeroError as error:
                raise DreamZeroError(f"the variant {variant} cannot run: {error}") from error
        self._results.save(self._folder)

    def _judge_leftover(self) -> None:
        """Ask about a run that had ended, and had no verdict yet, when the last process did."""
        for attempt in self._results.attempts[-1:]:
            if self._console.attended and attempt.judge == "nobody" and attempt.seconds is not None:
                self._console.say(f"Trial {attempt.trial} was run, but has no verdict yet.")
                self._judge.ask(attempt)
            elif attempt.episode_id:  # It may have been corrected while nothing was recording.
                self._judge.keep(attempt)

    def _try(self, trial: Trial) -> None:
        """Make one attempt. An operator is told what prevents it, and may try again."""
        console = self._console
        count = len(self._results.order)
        console.say()
        console.say(f"Trial {trial.number} of {count}, scene {trial.scene}: {trial.instruction}")
        if problem := self._robot.recording_problem():
            console.say(f"Warning: {problem}")
        try:
            if self._prepare(trial):
                self._judge.judge(self._perform(trial))
        except DreamZeroError as error:
            if not console.attended:
                raise
            console.say(f"It cannot go on: {error}")
            self._allowed("[r] try again", "r", trial)

    def _prepare(self, trial: Trial) -> bool:
        """Get robot and scene ready. Returns whether this trial is still the one to run."""
        if self._results.plan.home:
            if not self._allowed("Stand clear. [h] send the arm home", _HOME_KEY, trial):
                return False
            own = self._robot.parameters()
            # The same for every variant, or it would tell which one is next.
            self._robot.apply({"speed_scale": min(float(own["speed_scale"]), *self._speeds(own))})
            left_closed = self._robot.go_home(self._stop_key)
            if left_closed:
                prompt = "Whatever the gripper holds will fall. Stand clear. [o] open it"
                if not self._allowed(prompt, _OPEN_KEY, trial):
                    return False
                self._robot.go_home(self._stop_key, release=True)
        self._robot.announce(self._results.notice("prepare", trial))
        self._apply(trial.variant)
        earlier = [self._results.trial_of(attempt).scene for attempt in self._results.attempts]
        scene = "Put the scene back as it began" if trial.scene in earlier else "Set a new scene"
        return self._allowed(f"{scene}, and stand clear. [a] arm and start", _ARM_KEY, trial)

    def _perform(self, trial: Trial) -> Attempt:
        self._check_in_effect(trial.variant)  # The prompt may have been open for long.
        attempts = self._results.attempts
        began = datetime.now().astimezone().isoformat(timespec="seconds")
        attempt = Attempt(trial=trial.number, began=began)
        attempts.append(attempt)
        self._results.save(self._folder)
        self._judge.start()  # Even a run that never starts must not get an earlier one's.
        if self._console.attended:
            self._console.say("Running. The space bar, or any other key, stops the arm.")
        try:
            outcome = self._robot.perform(
                trial.instruction,
                self._results.plan.time_limits,
                partial(self._on_start, trial, attempt),
                lambda: self._stop_key() or self._stop_verdict(attempt),
            )
        except DreamZeroError:
            if not attempt.episode_id:  # Arming was refused, so it was no attempt.
                attempts.pop()
                self._results.save(self._folder)
            raise
        attempts[-1] = attempt = attempt.model_copy(update=dict(outcome))
        self._results.save(self._folder)
        self._console.say(f"Ended after {attempt.seconds:.1f} s by {attempt.ended_by}.")
        if not attempt.executed:
            self._console.say("No chunk was executed.")
        if attempt.takeovers:
            self._console.say("It was taken over, so a success is not counted as the policy's.")
        if not attempt.fault:
            self._check_attempt(attempt, trial.variant)
        return attempt

    def _check_attempt(self, attempt: Attempt, variant: str) -> None:
        """Make it void if it ran otherwise. A server that was restarted shows only in a call."""
        try:
            self._check_in_effect(variant)
        except DreamZeroError as error:
            self._results.judge(attempt, "void", "rule", note=str(error)[:MAX_NOTE_LENGTH])
            self._judge.keep(attempt)
            raise

    def _on_start(self, trial: Trial, attempt: Attempt, episode_id: int) -> None:
        self._judge.start()
        attempt.episode_id = episode_id
        self._robot.announce(self._results.notice("start", trial, episode_id=episode_id))

    def _allowed(self, prompt: str, key: str, trial: Trial | None) -> bool:
        """Wait for the operator's key. Returns False if a corrected verdict changes the trial."""
        attempts = self._results.attempts
        others = {"c": "correct the last verdict", "e": "an earlier one"} if attempts else {}
        others["q"] = "quit"
        prompt += "".join(f"  [{other}] {meaning}" for other, meaning in others.items())
        while self._console.attended:
            chosen = self._console.choose(prompt, key + "".join(others), self._robot.idle)
            if chosen == key:
                break
            if chosen == "q":
                raise Leaving
            if chosen == "c":
                self._judge.ask(attempts[-1])
            else:
                self._judge.correct_earlier()
            self._judge.ask_preferences()
            if self._results.next_trial() != trial:
                return False
        return True

    def _apply(self, variant: str) -> None:
        self._robot.apply(self._results.plan.settings_of(variant))
        self._check_in_effect(variant)

    def _check_in_effect(self, variant: str) -> None:
        """The nodes or a server may have been restarted, or set otherwise, at any time."""
        self._results.note_parameters(self._robot.parameters())
        self._results.note_fingerprints(variant, self._robot.fingerprints())

    def _speeds(self, own: Mapping[str, Value]) -> list[float]:
        variants = self._results.plan.variants.values()
        return [float(variant.get("speed_scale", own["speed_scale"])) for variant in variants]

    def _stop_key(self) -> str:
        """The keys that start a motion do not stop it, since a key that is held repeats."""
        keys = set(self._console.typed().lower())
        return "the operator" if keys - {_HOME_KEY, _OPEN_KEY, _ARM_KEY} else ""

    def _stop_verdict(self, attempt: Attempt) -> str:
        return "a verdict" if attempt.episode_id and self._judge.hears_verdict(attempt) else ""

    def _check_headway(self) -> None:
        last = self._results.attempts[-_MOST_VOIDS:]
        if not self._console.attended and [a.verdict for a in last] == ["void"] * _MOST_VOIDS:
            raise DreamZeroError(
                f"{_MOST_VOIDS} attempts in a row were void; the last ended by {last[-1].ended_by}"
            )
