"""Finding what is wrong with a set-up. Nothing here moves anything."""

from typing import Literal, NamedTuple

Level = Literal["ok", "note", "fault"]


class Finding(NamedTuple):
    level: Level
    subject: str
    text: str
    """For a note or a fault, it ends with the fix."""
