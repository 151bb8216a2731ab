"""Finding what is wrong with a set-up. Nothing here moves anything."""

from typing import Literal, NamedTuple

Level = Literal["ok", "note", "fault"]


class Finding(NamedTuple):
    """One line of the doctor's report."""

    level: Level
    subject: str
    """What was checked, such as a topic or a joint."""
    text: str
    """What was found. For a note or a fault, it ends with the fix."""
