"""Refusing a chunk that must not be executed."""

import numpy as np

from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema.errors import InputError, listing
from dreamzero_ros.schema.reports import JointChunk

MIN_ROWS, MAX_ROWS = 2, 512


def checked_rows(
    chunk: JointChunk, profile: Profile, limits: Limits, simulated: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The columns of the driven arms, and those of the driven grippers."""
    names, rows = list(chunk.joint_names), chunk.absolute
    if not (chunk.hardware_allowed or simulated):
        raise InputError(
            "its checkpoint was made for tests or the demo and must not move hardware; "
            "if this robot is simulated, set simulated:=true"
        )
    shapes = (rows.shape[1:], chunk.anchor.shape, (len(set(names)),))
    if set(shapes) != {(len(names),)} or not MIN_ROWS <= len(rows) <= MAX_ROWS:
        raise InputError(f"it is malformed: give {MIN_ROWS} to {MAX_ROWS} rows of distinct joints")
    if not (np.isfinite(rows).all() and np.isfinite(chunk.anchor).all()):
        raise InputError("it is not finite; check the checkpoint and its dtype")
    grippers = [gripper.joint for gripper in profile.driven_grippers]
    missing = [name for name in (*limits.names, *grippers) if name not in names]
    unknown = [
        n for n, x in zip(names, chunk.anchor, strict=True) if x and n not in profile.joint_names
    ]
    if missing or unknown:
        raise InputError(
            f"it is for other joints (missing: {listing(missing)}; unknown: {listing(unknown)}); "
            "give both nodes the same robot profile"
        )
    if not abs(chunk.step_period * profile.control_rate - 1) < 1e-3:
        raise InputError(
            f"its step_period is {chunk.step_period:g} s and control_rate "
            f"{profile.control_rate:g} Hz; "
            "give both nodes the same robot profile"
        )
    arms, grips = (rows[:, [names.index(n) for n in part]] for part in (limits.names, grippers))
    return arms, grips


def check_plausible(rows: np.ndarray, first: int, measured: np.ndarray, limits: Limits) -> None:
    """`first` is the row at which execution would begin."""
    for what, distances in (
        ("begins {:.2f} from the arm", abs(rows[first] - measured)),
        ("leaps by {:.2f} between two rows", abs(np.diff(rows, axis=0)).max(axis=0)),
    ):
        worst = (distances / limits.max_jump).argmax()
        if distances[worst] > limits.max_jump[worst]:
            raise InputError(
                f"it is implausible: {limits.names[worst]} {what.format(distances[worst])}, beyond "
                f"its max_jump of {limits.max_jump[worst]:g}; check the profile's units"
            )
