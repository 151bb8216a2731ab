"""The codes of faults, refusals and limits. Programs read these, and people the sentences."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from dreamzero_ros.schema.errors import DreamZeroError

Kind = Literal["fault", "stop", "refusal", "limit", "problem", "notice"]
"""What came of a reason. msg/Event.msg explains each."""

Code = Literal[
    # The robot and its drivers
    "joint_states",
    "implausible_reading",
    "undriven_joint",
    "tracking_error",
    "controller_unavailable",
    "controller_parameters",
    "controller_paused",
    "speed_scaling",
    "link",
    "foreign_command",
    "foreign_goal",
    "gripper_unavailable",
    "gripper_parameters",
    "gripper_failed",
    # The nodes and their clocks
    "clock",
    "inactive",
    "overloaded",
    "crashed",
    "second_motion_node",
    "second_policy_node",
    "policy_silent",
    "policy_problem",
    "keep_alive",
    "lease",
    # Arming and homing
    "stop_requested",
    "profile",
    "description",
    "unguarded",
    "not_at_rest",
    "out_of_range",
    # Chunks
    "outdated_chunk",
    "invalid_chunk",
    "implausible_chunk",
    "chunk_timeout",
    "no_progress",
    # Taking over
    "taken_over",
    "following",
    "handed_back",
    "operator_device",
    # Limits
    "position",
    "velocity",
    "acceleration",
    "workspace",
    "collision",
    "grip",
    "given_up",
    "unreachable",
    # The policy node's problems
    "stale_input",
    "camera",
    "applying_settings",
    "inference",
    "recording_ended",
    "recording_gap",
    "no_prediction",
    # Notices
    "armed",
    "going_home",
    "at_home",
    "left_closed",
]
"""docs/interfaces.md explains each. A code that was released keeps its name and its meaning."""


@dataclass(frozen=True, init=False)
class Reason:
    """Why something happened, or must not."""

    code: Code
    text: str
    """The cause and the fix, for people. No program may depend on its wording."""
    subjects: tuple[str, ...]
    """The joints, links, obstacles, controllers, topics or nodes that it is about."""

    def __init__(self, code: Code, text: str, *subjects: str) -> None:
        vars(self).update(code=code, text=text, subjects=subjects)

    def __str__(self) -> str:
        return self.text

    def saying(self, text: str) -> "Reason":
        """The same reason in other words."""
        return Reason(self.code, text, *self.subjects)


class Event(NamedTuple):
    """Something that a node did or refused to do. It is published as `Event`."""

    kind: Kind
    reason: Reason


class Refusal(DreamZeroError):
    """A request or a chunk that would not be safe to carry out."""

    def __init__(self, code: Code, text: str, *subjects: str) -> None:
        super().__init__(text)
        self.reason = Reason(code, text, *subjects)


def first(reasons: Iterable[Reason | None]) -> Reason | None:
    return next(filter(None, reasons), None)


def refuse_for(reason: Reason | None) -> None:
    """Raise a `Refusal` if there is a reason."""
    if reason:
        raise Refusal(reason.code, reason.text, *reason.subjects)
