"""Running the doctor's checks on a new profile, so that one with a fault never loads."""

import json
from collections import defaultdict
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dreamzero_ros.bringup.doctor.checks import check_profile
from dreamzero_ros.bringup.findings import Finding, grouped
from dreamzero_ros.bringup.init.document import Commented, Inline, Section, is_todo, plain, todo
from dreamzero_ros.bringup.init.pose_conventions import fill_from_data
from dreamzero_ros.bringup.survey import Surveyor
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.profile.errors import explain
from dreamzero_ros.schema import Embodiment, ProfileError, TrainingData
from dreamzero_ros.utils.validation import Place

_REFUSAL = "no profile was written, since it would not work"


def mark_faults(
    content: Section,
    survey_of: Surveyor,
    embodiment: Embodiment,
    training: TrainingData,
    data: Path | None = None,
) -> None:
    """Make a TODO of each value that a fault concerns. Raises ProfileError if it concerns none."""
    profile = _validated(content)
    survey = survey_of(profile)
    if data and profile.pose_arms:
        urdf = survey.texts.get(profile.description_topic, "")
        fill_from_data(content, Binding(profile, embodiment, training), urdf, data)
        profile = _validated(content)
    # A placeholder is no convention, and would only make the right values look wrong.
    is_stated = not any(is_todo(value) for own in content["arms"] for value in own.values())
    faults = defaultdict[Place, list[Finding]](list)
    for finding in check_profile(
        profile, survey, embodiment, training, data if is_stated else None
    ):
        if finding.level == "fault":
            faults[finding.place].append(finding)
    if () in faults:
        raise ProfileError(f"{_REFUSAL}. {_sentences(faults[()])}")
    values: Any = profile.model_dump()
    for place, own in faults.items():
        value = json.dumps(reduce(getitem, place, values))
        _mark(content, place, f"{_sentences(own)}. What was checked is `{place[-1]}: {value}`")


def _validated(content: Section) -> Profile:
    try:
        return Profile.model_validate(plain(content))
    except ValidationError as error:
        raise ProfileError(f"{_REFUSAL}: {explain(error.errors()[0])}") from None


def _sentences(faults: list[Finding]) -> str:
    """A subject is left out if it is the key above which the sentence stands, or begins it."""
    above = faults[0].place
    return ". ".join(
        text if subject in above or text.startswith(subject) else f"{subject}: {text}"
        for _, subject, text, _ in grouped(faults)
    )


def _mark(content: Section, place: Place, comment: str) -> None:
    *path, key = place
    section: Any = content
    shared: Section = {}
    for part in path:
        section = section[part] if isinstance(part, int) else section.setdefault(part, Inline())
        section = section.value if isinstance(section, Commented) else section
        if isinstance(part, int):
            shared = section.get("limits", {})
    if key in shared and key not in section:  # The joint has it from its arm.
        section = shared
    if not is_todo(section.get(key)):  # Or the fault is only its placeholder's.
        section[key] = todo(section.get(key), comment)
