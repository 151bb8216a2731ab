"""Where in a chunk the grippers are told something new, and whether the hand is in place."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dreamzero_ros.motion.gripper import GripperLogic, next_closure
from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.robot.profile import Arm, Gripper
from dreamzero_ros.schema.events import Reason

JUST_BEFORE = 1e-3
"""The plan waits this many rows before a grip until the hand is in place."""

_JOINT_TOLERANCES = 3
"""How many tolerances a joint may be from a grip's place, if the tip's position is unknown."""


class GripperCommand(NamedTuple):
    """A new closure for one gripper, and the arm that carries that gripper."""

    gripper: Gripper
    closure: float
    """0 is open and 1 closed."""
    arm: Arm | None


@dataclass(frozen=True)
class Grip:
    """All gripper commands of one row."""

    row: float
    commands: list[GripperCommand]
    halts: bool
    """Whether the arm stands still until they are carried out."""


def find_grips(
    grippers: Sequence[GripperLogic], targets: np.ndarray, first: float, rate: float, steady: int
) -> list[Grip]:
    """Find the rows from `first` on at which a gripper gets a new command.

    `targets` is rows × grippers, and is run at `rate` rows a second from the steady time `steady`.
    """
    commands: dict[int, list[GripperCommand]] = {}
    halting = set()
    for logic, column in zip(grippers, targets.T.tolist(), strict=True):
        gripper = logic.gripper
        closure = logic.closure
        free_from = first + logic.seconds_until_free(steady) * rate
        for row in range(math.floor(first), len(column)):
            wanted = next_closure(gripper, closure, column[row])
            if wanted is None:
                continue
            closure = wanted
            commands.setdefault(row, []).append(GripperCommand(gripper, closure, logic.arm))
            deferred = gripper.mode == "binary" and max(row, first) < free_from
            if gripper.is_slow or deferred:
                halting.add(row)
            free_from = max(row, first) + gripper.min_interval * rate
    # One that is due at once lies just ahead, so that the plan passes it like any other.
    soonest = first + 2 * JUST_BEFORE
    grips = [Grip(max(row, soonest), commands[row], row in halting) for row in sorted(commands)]
    return [grip for grip in grips if grip.row <= len(targets) - 1]


def misplacement(
    grip: Grip, limits: Limits, position: np.ndarray, intended: np.ndarray
) -> Reason | None:
    """Which hand or joint at `position` is too far from `intended` for a grip."""
    for gripper, _, arm in grip.commands:
        if arm and (chain := limits.tips.get(str(arm.controller_name))):
            tip, intended_tip = chain.tip(np.array([position, intended]))
            offset = np.linalg.norm(tip - intended_tip)
            if offset > gripper.max_offset:
                text = (
                    f"{arm.tip_link} stays {100 * offset:.1f} cm from where the model put it, "
                    f"beyond the max_offset of {gripper.joint}"
                )
                return Reason("grip", text, gripper.joint, str(arm.tip_link))
            continue
        errors = abs(position - intended)
        for name, error, tolerance in zip(limits.names, errors, limits.tolerance, strict=True):
            if (arm is None or name in arm.joints) and error > _JOINT_TOLERANCES * tolerance:
                text = f"{name} stays {error:.2f} from where the model put it"
                return Reason("grip", text, gripper.joint, name)
    return None
