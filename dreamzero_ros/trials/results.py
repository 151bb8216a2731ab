"""The results of a plan so far, which are on the disk after every change."""

import fcntl
import random
import secrets
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError, model_validator

from dreamzero_ros.schema.errors import DreamZeroError, listing
from dreamzero_ros.schema.fingerprints import WEIGHTS
from dreamzero_ros.schema.options import LoadingOptions
from dreamzero_ros.schema.parameters import Value, parameters_of
from dreamzero_ros.schema.trial import Grade, TrialNotice
from dreamzero_ros.trials.plan import SETTINGS, TrialPlan
from dreamzero_ros.utils.files import replacing

FILE_NAME = "results.json"

_PLACES = ("robot", "checkpoint", "revision", "base", "tokenizer", "server")
"""The parameters that say where something is. They count only where fingerprints are lacking."""
_SETTINGS = [name for name in SETTINGS if name != "token_file"]
_SET_UP = ("robot", "simulated", *parameters_of(LoadingOptions), *_SETTINGS)
"""The parameters that must not change within one plan's trials."""

JudgedBy = Literal["nobody", "operator", "topic", "rule"]


class Trial(BaseModel):
    """One place in the order. Every variant has one trial in each scene."""

    number: int
    scene: int
    instruction: str
    variant: str


class TrialOutcome(BaseModel):
    """How one run of the robot went, as far as the nodes can tell."""

    ended_by: str = "an interruption"
    fault: str = ""
    seconds: float | None = None
    executed: bool = False
    """Whether the arm began any chunk."""
    motion_seconds: float | None = None
    """For how long the policy moved the arm."""
    takeovers: int = 0
    latencies: list[float] = []
    """For each chunk, the seconds from the motion node's request until it had the chunk."""
    inference_times: list[float] = []
    """What version 1 called latencies. They leave out the wait before the model began."""
    image_ages: list[float] = []
    model_plan: str = ""
    """How the model was held, and whether that is exact."""
    episode_id: int = 0
    """It finds the run in a recording."""


class Attempt(TrialOutcome):
    """One try at a trial. It is void until it gets a verdict, so a kill leaves it void."""

    trial: int
    began: str
    verdict: Grade = "void"
    judge: JudgedBy = "nobody"
    note: str = ""
    stage: int | None = None
    """How many of the plan's stages the policy reached by itself, unless it succeeded."""
    revision: int = 0
    """How often its verdict was corrected."""

    @property
    def succeeded(self) -> bool:
        """A success after a take-over is the operator's."""
        return self.verdict == "success" and not self.takeovers

    def needs_stage(self, verdict: Grade) -> bool:
        """Whether this verdict leaves open how far the policy got."""
        return verdict == "partial" or (verdict != "void" and self.takeovers > 0)


class Results(BaseModel):
    """The content of results.json."""

    version: Literal[2] = 2
    name: str = ""
    """It tells these trials from all others in a recording. Version 1 has none."""
    plan: TrialPlan
    seed: int
    order: list[Trial]
    parameters: dict[str, Value] = {}
    """The nodes' parameters before the first trial. Variants differ from these."""
    fingerprints: dict[str, dict[str, str]] = {}
    """For each variant, those of the weights and the profiles that it runs with."""
    attempts: list[Attempt] = []
    preferences: dict[int, str] = {}
    """For each scene the variant that went best, or "" if none stood out."""
    extensions: int = 0
    """How often the plan was given more trials."""

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, content: Any) -> Any:
        match content:
            case {"version": 1, "attempts": list(attempts)}:
                for attempt in attempts:
                    if isinstance(attempt, dict):
                        attempt["inference_times"] = attempt.pop("latencies", [])
                return content | {"version": 2}
        return content

    @classmethod
    def begin(cls, plan: TrialPlan) -> "Results":
        seed = secrets.randbelow(10**9) if plan.seed is None else plan.seed
        results = cls(name=secrets.token_hex(6), plan=plan, seed=seed, order=[])
        results._add_scenes(plan.trials)
        return results

    def extend(self, plan: TrialPlan) -> None:
        """Take a plan with more `trials`. Its new scenes come after all the others."""
        self._add_scenes(plan.trials - self.plan.trials)
        self.plan = plan
        self.extensions += 1

    def _add_scenes(self, count: int) -> None:
        """Draw their order. Each scene has all variants, so that drift favours none of them."""
        order = self.order
        variants = list(self.plan.variants)
        generator = random.Random(f"{self.seed} {len(order)}" if order else self.seed)
        scenes = [instruction for instruction in self.plan.instructions for _ in range(count)]
        for scene, instruction in enumerate(scenes, len(order) // len(variants) + 1):
            for variant in generator.sample(variants, len(variants)):
                number = len(order) + 1
                order.append(
                    Trial(number=number, scene=scene, instruction=instruction, variant=variant)
                )

    def trial_of(self, attempt: Attempt) -> Trial:
        return self.order[attempt.trial - 1]

    def counted(self) -> dict[int, Attempt]:
        """The attempt that counts for each trial that has one, by the trial's number."""
        return {attempt.trial: attempt for attempt in self.attempts if attempt.verdict != "void"}

    def next_trial(self) -> Trial | None:
        counted = self.counted()
        return next((trial for trial in self.order if trial.number not in counted), None)

    def finished_scenes(self) -> list[int]:
        counts = Counter(self.trial_of(attempt).scene for attempt in self.counted().values())
        return sorted(scene for scene, count in counts.items() if count == len(self.plan.variants))

    def scenes_without_preference(self) -> list[int]:
        scenes = self.finished_scenes() if self.plan.preference else []
        return [scene for scene in scenes if scene not in self.preferences]

    @property
    def is_finished(self) -> bool:
        return not (self.next_trial() or self.scenes_without_preference())

    def last_attempt(self, number: str) -> Attempt:
        """That of the trial whose number a user has typed. Only it may count."""
        for attempt in reversed(self.attempts):
            if number.strip().lstrip("0") == str(attempt.trial):
                return attempt
        raise DreamZeroError(f"no trial with the number {number[:20]!r} has been run")

    def judge(
        self,
        attempt: Attempt,
        verdict: Grade,
        by: JudgedBy,
        stage: int | None = None,
        note: str = "",
    ) -> None:
        """Give or correct a verdict."""
        attempt.revision += attempt.judge != "nobody"
        attempt.verdict = verdict
        attempt.judge = by
        attempt.note = note
        attempt.stage = None if attempt.succeeded else stage
        if verdict == "void":  # The preference was about this run.
            self.preferences.pop(self.trial_of(attempt).scene, None)

    def progress(self, attempt: Attempt) -> float | None:
        """The share of its stages that the policy reached by itself, if the plan has stages."""
        stages = self.plan.stages_of(self.trial_of(attempt).instruction)
        if not stages or attempt.verdict == "void":
            return None
        return 1.0 if attempt.succeeded else (attempt.stage or 0) / len(stages)

    def notice(self, phase: str, trial: Trial, **facts: object) -> TrialNotice:
        place = {"trial": trial.number, "scene": trial.scene, "instruction": trial.instruction}
        return TrialNotice.model_validate({"phase": phase, "plan": self.name, **place, **facts})

    def notice_of(self, attempt: Attempt) -> TrialNotice:
        trial = self.trial_of(attempt)
        facts = attempt.model_dump(
            include={"episode_id", "verdict", "note", "ended_by", "revision"}
        )
        return self.notice("verdict", trial, variant=trial.variant, **facts)

    def note_parameters(self, parameters: Mapping[str, Value]) -> None:
        """Keep the nodes' own parameters until the first attempt, and then refuse others."""
        if not self.attempts:
            self.parameters = dict(parameters)
        before = self.parameters
        compared = [n for n in _SET_UP if n in before and not (n in _PLACES and self.verifiable)]
        if differing := [name for name in compared if before[name] != parameters[name]]:
            then, now = (listing(f"{n}:={v[n]}" for n in differing) for v in (before, parameters))
            raise DreamZeroError(
                f"these trials began with {then}, and the nodes have {now}; "
                "set them as they were, or give another --out"
            )

    def note_fingerprints(self, variant: str, fingerprints: Mapping[str, str]) -> None:
        """Keep a variant's fingerprints until the first attempt, and then refuse others."""
        before = self.fingerprints.get(variant, {}) if self.attempts else {}
        if differing := [name for name in before if before[name] != fingerprints.get(name)]:
            raise DreamZeroError(
                f"the {listing(differing)} changed after these trials began; "
                "start the nodes with what they had then, or give another --out"
            )
        self.fingerprints[variant] = dict(fingerprints)

    @property
    def verifiable(self) -> bool:
        """Whether it can be told that a run goes on with the weights of its earlier attempts."""
        known = (self.fingerprints.get(name, {}).get(WEIGHTS) for name in self.plan.variants)
        return not self.attempts or all(known)

    def check_resumable(self, unchanged: bool) -> None:
        """`unchanged` is the user's word for what cannot be verified."""
        if unchanged and self.verifiable:
            raise DreamZeroError("these trials need no --unchanged, so it has no effect; remove it")
        if not (unchanged or self.verifiable):
            raise DreamZeroError(
                "it cannot be told whether the weights are those of the earlier attempts, which "
                "ran on another maker's server or an earlier release; if they and the profile are "
                "the same, add --unchanged, or else give another --out"
            )

    def save(self, folder: Path) -> None:
        with replacing(folder / FILE_NAME) as draft:
            draft.write_text(self.model_dump_json(indent=1) + "\n", "utf-8")


def read_results(folder: Path, plan: TrialPlan) -> Results:
    """The results in a folder, or new ones if it has none."""
    path = folder / FILE_NAME
    if not path.exists():
        return Results.begin(plan)
    try:
        results = Results.model_validate_json(path.read_bytes())
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise DreamZeroError(
            f"{path} is damaged, or from a later release ({place}: {problem['msg']})"
        ) from None
    changed = [key for key, value in plan if getattr(results.plan, key) != value]
    if changed and not results.attempts:
        return Results.begin(plan)
    if changed == ["trials"] and plan.trials > results.plan.trials:
        results.extend(plan)
    elif changed:
        raise DreamZeroError(
            f"the plan's {listing(changed)} changed after the trials in {folder} began, and only "
            "`trials` may be raised; undo that to go on, or give another --out"
        )
    return results


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Make the folder, and keep any second run out of it. A kill gives it up."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DreamZeroError(f"another `dreamzero trials` is using {folder}; end it") from None
        yield
