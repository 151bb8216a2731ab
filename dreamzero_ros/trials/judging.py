"""Getting each attempt's verdict, and each scene's preference, from the operator or a detector."""

from collections.abc import Callable
from pathlib import Path

from dreamzero_ros.schema.errors import DreamZeroError, InputError
from dreamzero_ros.schema.trial import GRADES, MAX_NOTE_LENGTH
from dreamzero_ros.trials.console import Console, Leaving
from dreamzero_ros.trials.results import Attempt, Results
from dreamzero_ros.trials.robot import Robot
from dreamzero_ros.trials.verdicts import Verdict, parse_verdict

_GRADE_KEYS = {grade[0]: grade for grade in GRADES}


class Judge:
    """Saves and announces each verdict at once. It never names a variant."""

    def __init__(self, results: Results, folder: Path, robot: Robot, console: Console) -> None:
        self._results = results
        self._folder = folder
        self._robot = robot
        self._console = console
        self._heard: Verdict | None = None
        """The first verdict on the topic since the trial's start."""
        self._stage = 0
        """The furthest stage that the topic has told of, before any take-over."""
        self._complained = False

    def start(self) -> None:
        """Forget what the topic has said, which is about an earlier trial."""
        self._robot.take_verdicts()
        self._heard = None
        self._stage = 0

    def hears_verdict(self, attempt: Attempt) -> bool:
        """Take what has come on the topic. Returns whether the attempt has its verdict."""
        for text in self._robot.take_verdicts():
            try:
                verdict = parse_verdict(text, len(self._stages(attempt)))
            except InputError as error:
                if not self._complained:
                    self._console.say(f"Ignored the verdict {text[:80]!r}; {error}.")
                self._complained = True
                continue
            if not (self._heard or self._robot.takeovers()):
                self._stage = max(self._stage, verdict.stage or 0)
            if verdict.grade:
                self._heard = self._heard or verdict
        return self._heard is not None

    def judge(self, attempt: Attempt) -> None:
        """Take the topic's verdict, or else the operator's, or else go by how the run ended."""

        def listen() -> bool:
            self._robot.idle()
            return self.hears_verdict(attempt)

        if self._console.attended and not self._heard and self.ask(attempt, listen):
            return
        stage = self._stage if self._stages(attempt) else None
        if self._heard and self._heard.grade:
            self._results.judge(attempt, self._heard.grade, "topic", stage, self._heard.note)
        elif attempt.executed:
            self._results.judge(attempt, "partial" if stage else "failure", "rule", stage)
        else:
            self._results.judge(attempt, "void", "rule")
        self.keep(attempt)
        self._console.say(f"Verdict: {attempt.verdict}. {attempt.note}")

    def ask(self, attempt: Attempt, idle: Callable[[], object] | None = None) -> bool:
        """Returns whether the operator gave a verdict, before `idle` ended the wait."""
        console = self._console
        prompt = "[s] success  [p] partial progress  [f] failure  [v] void, to run it again"
        key = console.choose(prompt, "".join(_GRADE_KEYS), idle or self._robot.idle)
        if not key:
            return False
        grade = _GRADE_KEYS[key]
        stage = self._ask_stage(attempt) if attempt.needs_stage(grade) else None
        self._results.judge(attempt, grade, "operator", stage, attempt.note)
        self.keep(attempt)
        prompt = f"Verdict: {attempt.verdict}. Type a note, or just Enter: "
        if note := console.line(prompt, self._robot.idle):
            attempt.note = note[:MAX_NOTE_LENGTH]
            self.keep(attempt)
        return True

    def correct_earlier(self) -> None:
        number = self._console.line("The number of the trial to correct: ", self._robot.idle)
        try:
            attempt = self._results.last_attempt(number)
        except DreamZeroError as error:
            self._console.say(f"Nothing is corrected: {error}.")
            return
        self._console.say(f"Trial {attempt.trial} has the verdict {attempt.verdict}.")
        self.ask(attempt)

    def ask_preferences(self) -> None:
        """Ask about each finished scene that lacks one."""
        for scene in self._results.scenes_without_preference():
            trials = [trial for trial in self._results.order if trial.scene == scene]
            choices = {str(key): trial for key, trial in enumerate(trials, 1)}
            offers = "".join(f"  [{key}] trial {trial.number}" for key, trial in choices.items())
            prompt = f"Which went best in scene {scene}?{offers}  [n] none stood out  [q] quit"
            key = self._console.choose(prompt, "".join(choices) + "nq", self._robot.idle)
            if key == "q":
                raise Leaving
            self._results.preferences[scene] = choices[key].variant if key in choices else ""
            self._results.save(self._folder)

    def keep(self, attempt: Attempt) -> None:
        self._results.save(self._folder)
        self._robot.announce(self._results.notice_of(attempt))

    def _stages(self, attempt: Attempt) -> tuple[str, ...]:
        return self._results.plan.stages_of(self._results.trial_of(attempt).instruction)

    def _ask_stage(self, attempt: Attempt) -> int | None:
        if not (stages := self._stages(attempt)):
            return None
        names = dict(enumerate(("none", *stages[:-1])))
        when = " before the first take-over" if attempt.takeovers else ""
        offers = "".join(f"  [{number}] {name}" for number, name in names.items())
        prompt = f"The last stage that the policy reached{when}:{offers}"
        return int(self._console.choose(prompt, "".join(map(str, names)), self._robot.idle))
