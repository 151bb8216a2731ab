"""What `dreamzero trials` tells simulators, detectors and the recording about a trial."""

from typing import Literal, get_args

from pydantic import BaseModel

Grade = Literal["success", "partial", "failure", "void"]
"""A verdict. A void trial says nothing about the policy, and is run again."""
GRADES: tuple[Grade, ...] = get_args(Grade)

MAX_NOTE_LENGTH = 1000
MAX_NOTICE_LENGTH = 1 << 16


class TrialNotice(BaseModel):
    """The JSON on `dreamzero/trial`. docs/trials.md explains each key."""

    version: Literal[1] = 1
    phase: Literal["prepare", "start", "verdict"]
    trial: int
    scene: int
    instruction: str
    episode_id: int = 0
    variant: str = ""
    verdict: Grade | None = None
    note: str = ""
    ended_by: str = ""
    plan: str = ""
    """It tells one plan's results from another's."""
    revision: int = 0
    """How often the verdict was corrected. The highest counts, wherever it is stored."""
