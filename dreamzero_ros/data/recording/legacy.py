"""The events of a recording that has none, from its statuses. Only this reads their sentences."""

from collections.abc import Iterator
from typing import Any

from dreamzero_ros.data.episode import Mark
from dreamzero_ros.schema.reports import MotionState

_GOING_HOME = "going home"
"""The motion node's reason, as the releases without events worded it."""


def motion_marks(before: Any, status: Any, time: float) -> Iterator[Mark]:
    if status.reason == _GOING_HOME != before.reason:
        yield Mark(time, "notice", status.reason, "going_home")
    if status.limited_chunks > before.limited_chunks:
        yield Mark(time, "limit", "a limit clipped, slowed or deflected the chunk")
    if status.refused_chunks > before.refused_chunks:
        yield Mark(time, "refusal", "a chunk was refused")
    if status.state == MotionState.FAULT != before.state:
        yield Mark(time, "fault", status.reason)
    elif status.state == MotionState.DISARMED != before.state:
        yield Mark(time, "stop", status.reason)


def policy_marks(before: Any, status: Any, time: float) -> Iterator[Mark]:
    if status.problem and not before.problem:
        yield Mark(time, "problem", status.problem)
