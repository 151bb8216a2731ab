"""Verdicts as text, from a detector's topic or from `--correct`."""

import re
from pathlib import Path
from typing import NamedTuple

from dreamzero_ros.schema.errors import DreamZeroError, InputError, listing
from dreamzero_ros.schema.trial import GRADES, MAX_NOTE_LENGTH, Grade
from dreamzero_ros.trials.results import Attempt, Results

NO_RECORDING = "none"
_PREFERENCES = ("preferred", "tie")


class Verdict(NamedTuple):
    """As in `partial 2: it dropped the cup`. `stage 2` has no grade, and only tells of progress."""

    grade: Grade | None
    stage: int | None
    note: str


def parse_verdict(text: str, stages: int) -> Verdict:
    """`stages` is how many the trial has. Raises InputError with what may be given."""
    head, _, note = text.partition(":")
    match = re.fullmatch(r"([a-z]+)(?:\s+(\d))?", head.strip().lower(), re.ASCII)
    grade = next((grade for grade in GRADES if match and grade == match[1]), None)
    if match is None or not (grade or (match[1] == "stage" and match[2])):
        raise InputError(f"give {listing(GRADES)}")
    stage = int(match[2]) if match[2] else None
    if stage is not None and stage >= stages:
        raise InputError(
            f"give 0 to {stages - 1} stages; reaching all is a success"
            if stages
            else "it has no stages"
        )
    return Verdict(grade, stage, note.strip()[:MAX_NOTE_LENGTH])


def correct(results: Results, number: str, text: str, record: str | None) -> None:
    """Change a verdict or a preference with no node running. The recording is told first."""
    attempt = results.last_attempt(number)
    trial = results.trial_of(attempt)
    if (word := text.strip().lower()) in _PREFERENCES:
        if not results.plan.preference or trial.scene not in results.finished_scenes():
            raise DreamZeroError("only a finished scene of a plan with `preference: true` has one")
        if record:
            raise DreamZeroError("a recording holds no preferences, so --record has no effect")
        results.preferences[trial.scene] = trial.variant if word == "preferred" else ""
        return
    stages = len(results.plan.stages_of(trial.instruction))
    try:
        grade, stage, note = parse_verdict(text, stages)
        if grade is None:
            raise InputError(f"give {listing(GRADES)}")
        if stages and (stage is None) == attempt.needs_stage(grade):
            own = f"the stages that the policy reached, as in '{grade} 1'"
            raise InputError(f"add {own}" if stage is None else f"a {grade} takes no number")
    except InputError as error:
        raise DreamZeroError(f"cannot use the verdict {text[:80]!r}; {error}") from None
    results.judge(attempt, grade, "operator", stage, note or attempt.note)
    _tell_recording(results, attempt, record)


def _tell_recording(results: Results, attempt: Attempt, record: str | None) -> None:
    """`review` and `export` know only the recording, and must not go by the old verdict."""
    from dreamzero_ros.data.recording.notices import add_correction

    folder = record or str(results.parameters.get("record", ""))
    if folder in ("", NO_RECORDING) or not attempt.episode_id:
        return
    try:
        add_correction(Path(folder).expanduser(), results.notice_of(attempt))
    except InputError as error:
        raise DreamZeroError(
            f"{error}; give its folder as --record, or `--record {NO_RECORDING}` if it is gone"
        ) from None
