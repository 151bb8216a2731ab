"""Refusing a chunk that must not be executed."""

import numpy as np

from dreamzero_ros.motion.execution import Execution
from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.motion.readings import Readings
from dreamzero_ros.motion.ticks import Now
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.events import Refusal
from dreamzero_ros.schema.reports import JointChunk, PolicyReport
from dreamzero_ros.schema.time import SECOND

MIN_ROWS = 2
MAX_ROWS = 512

_FUTURE_SLACK = 0.5
"""The seconds by which a chunk's stamp may be ahead of our clock."""


def why_outdated(
    chunk: JointChunk, policy: PolicyReport, last_sequence: int, wanted_since: int
) -> str:
    """Say why a chunk does not answer the request that is open, or return ""."""
    if chunk.episode_id != policy.episode_id:
        return "it is from another episode"
    if chunk.instruction_id != policy.instruction_id:
        return "it is for another instruction"
    if chunk.sequence <= last_sequence:
        return "it is out of order"
    if not wanted_since:
        return "none was asked for"
    if chunk.stamp < wanted_since:
        return "it is stale: observed before it was asked for"
    return ""


def check_age(chunk: JointChunk, now: int, timeout: float) -> None:
    age = (now - chunk.stamp) / SECOND
    if not -_FUTURE_SLACK <= age <= timeout:
        raise Refusal(
            "invalid_chunk",
            f"it is stale or early: its age is {age:.1f} s; "
            "give both nodes the same clock, or raise timeouts.chunk",
        )


def checked_rows(
    chunk: JointChunk, profile: Profile, limits: Limits, simulated: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Split a chunk into rows × driven joints and rows × driven grippers.

    Raises Refusal if it is malformed, or is not meant for this robot.
    """
    names = list(chunk.joint_names)
    rows = chunk.absolute
    if not (chunk.hardware_allowed or simulated):
        raise Refusal(
            "invalid_chunk",
            "its checkpoint was made for tests or the demo and must not move hardware; "
            "if this robot is simulated, set simulated:=true",
        )
    shapes = (rows.shape[1:], chunk.anchor.shape, (len(set(names)),))
    if set(shapes) != {(len(names),)} or not MIN_ROWS <= len(rows) <= MAX_ROWS:
        raise Refusal(
            "invalid_chunk",
            f"it is malformed: give {MIN_ROWS} to {MAX_ROWS} rows of distinct joints",
        )
    if not (np.isfinite(rows).all() and np.isfinite(chunk.anchor).all()):
        raise Refusal("invalid_chunk", "it is not finite; check the checkpoint and its dtype")
    grippers = [gripper.joint for gripper in profile.driven_grippers]
    missing = [name for name in (*limits.names, *grippers) if name not in names]
    # A column that is no joint's position has an anchor of 0, and is left alone.
    anchored = [name for name, anchor in zip(names, chunk.anchor, strict=True) if anchor]
    unknown = [name for name in anchored if name not in profile.joint_names]
    if missing and (others := dict.fromkeys(n.partition("[")[0] for n in names if "[" in n)):
        raise Refusal(
            "invalid_chunk",
            f"it has no position of {listing(missing)}; actions such as {listing(others)} are "
            "published but not executed. Run `dreamzero doctor`",
        )
    if missing or unknown:
        raise Refusal(
            "invalid_chunk",
            f"it is for other joints (missing: {listing(missing)}; unknown: {listing(unknown)}); "
            "give both nodes the same robot profile",
        )
    if not abs(chunk.step_period * profile.control_rate - 1) < 1e-3:
        raise Refusal(
            "invalid_chunk",
            f"its step_period is {chunk.step_period:g} s and control_rate "
            f"{profile.control_rate:g} Hz; give both nodes the same robot profile",
        )
    arm_columns = [names.index(name) for name in limits.names]
    grips = np.empty((len(rows), len(grippers)))
    for index, name in enumerate(grippers):
        column = names.index(name)
        grips[:, index] = profile.withheld_as_nan(name, rows[:, column], chunk.anchor[column])
    return rows[:, arm_columns], grips


def placed_rows(
    chunk: JointChunk, rows: np.ndarray, execution: Execution, readings: Readings, now: Now
) -> np.ndarray:
    """A chunk's checked rows on the controller's turns. Raises Refusal if they are implausible."""
    limits = execution.limits
    first_row = min(int(execution.first_row(chunk.stamp, now)), len(rows) - 1)
    # The policy node may have seen a continuous joint on another turn than the controller's.
    setpoint = execution.setpoint(now)
    anchor = chunk.anchor[[chunk.joint_names.index(name) for name in limits.names]]
    rows = rows + readings.turns_between(anchor, setpoint)
    check_plausible(rows, first_row, readings.measured_near(setpoint), limits)
    return rows


def check_plausible(rows: np.ndarray, first: int, measured: np.ndarray, limits: Limits) -> None:
    """Raise Refusal if the rows begin far from the arm, or leap from one to the next.

    `first` is the row at which execution would begin.
    """
    for what, distances in (
        ("begins {:.2f} from the arm", abs(rows[first] - measured)),
        ("leaps by {:.2f} between two rows", abs(np.diff(rows, axis=0)).max(axis=0)),
    ):
        worst = (distances / limits.max_jump).argmax()
        if distances[worst] > limits.max_jump[worst]:
            name = limits.names[worst]
            text = (
                f"it is implausible: {name} {what.format(distances[worst])}, beyond "
                f"its max_jump of {limits.max_jump[worst]:g}; check the profile's units"
            )
            raise Refusal("implausible_chunk", text, name)
