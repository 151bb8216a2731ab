"""What a check of a set-up finds, and where in the profile."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from dreamzero_ros.robot.profile import Arm, Gripper, Profile
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.utils.validation import Place

Level = Literal["ok", "note", "fault"]


class Finding(NamedTuple):
    """One line of the doctor's report."""

    level: Level
    subject: str
    """What was checked, such as a topic or a joint."""
    text: str
    """What was found. For a note or a fault, it ends with the fix."""
    place: Place = ()
    """The value in the profile that a fault concerns, if there is one."""


def place_of(profile: Profile, part: Arm | Gripper, *keys: str) -> Place:
    if isinstance(part, Arm):
        return "arms", profile.arms.index(part), *keys
    return "grippers", profile.grippers.index(part), *keys


def grouped(findings: Iterable[Finding]) -> list[Finding]:
    """Name the subjects together that have the same finding."""
    subjects: dict[tuple[Level, str], dict[str, None]] = {}
    for finding in findings:
        subjects.setdefault((finding.level, finding.text), {})[finding.subject] = None
    return [Finding(level, listing(names), text) for (level, text), names in subjects.items()]
