"""A gripper's section of a profile: its ends on the robot and in the model, and its output."""

import math

import numpy as np

from dreamzero_ros.bringup.init.document import Commented, Section, todo, unsure
from dreamzero_ros.bringup.init.joint_groups import JointGroup, known_gripper
from dreamzero_ros.bringup.init.questions import Ask, ask_for, number
from dreamzero_ros.bringup.survey import Survey
from dreamzero_ros.robot.actions import side_of
from dreamzero_ros.robot.urdf.description import Description

_ALIKE = 0.06
"""Two ranges are the same if their ends differ by no more than this share of a stroke."""

_Ends = tuple[float, float]
"""A gripper's values when it is open, and when it is closed."""


def gripper_ends(
    joint: str, trained: np.ndarray | None, description: Description, ask: Ask
) -> Section:
    """`trained` is the range in training, or None where 0 is known to be open and 1 closed."""
    ends, doubt = _own_ends(joint, description)
    if ends is None:
        opened = ask_for(ask, f"The position of {joint} when the gripper is open", number)
        closed = None if opened is None else ask_for(ask, "And when it is closed", number)
        if opened is not None and closed is not None and opened != closed:
            ends = opened, closed
    section: Section = {
        "open": todo(0, "this joint's position when the gripper is open"),
        "closed": todo(1, "and when it is closed"),
    }
    if ends:
        section = {"open": unsure(ends[0], doubt), "closed": ends[1]}
    if trained is None:
        return section
    if ends and _are_alike(trained, ends) and not _are_alike(trained, (0, 1)):
        model = ends
        doubt = "the statistics suggest that training had the joint's own position"
    else:
        low, high = (float(f"{end:.3g}") for end in trained)
        model = (0, 1) if _are_alike(trained, (0, 1)) or low == high else (low, high)
        doubt = (
            f"training had {low:g} to {high:g}. No statistic tells which end was open; if it was "
            "the higher, swap these two"
        )
    return section | {"model_open": unsure(model[0], doubt), "model_closed": model[1]}


def gripper_output(group: JointGroup, survey: Survey, grippers: int) -> Section:
    """Name what commands this joint, of which the robot has `grippers`."""
    named = [each for each in survey.controllers if each.joints == group.joints]
    unnamed = [each for each in survey.controllers if not each.joints]
    if grippers > 1:
        unnamed = [each for each in unnamed if group.side and side_of(each.name) == group.side]
    usable = [each for each in named or unnamed if each.output != "trajectory"]
    usable = [each for each in usable if each.active] or usable
    if len(usable) != 1:
        why = "It is only observed, since no one action or topic was found for it."
        return {"output": Commented("none", why)}
    (controller,) = usable
    if controller.output == "positions":
        return {"output": "topic", "name": f"{controller.name}/commands"}
    hint = "Add `max_effort` if its driver takes a force; `doctor` tells if not."
    return {"output": Commented(controller.output, hint), "name": controller.name}


def _own_ends(joint: str, description: Description) -> tuple[_Ends | None, str]:
    """Return a gripper's ends, if anything states them, and what is unsure about them."""
    if known := known_gripper(joint):
        return (known.open, known.closed), ""
    stated = description.joints.get(joint)
    if not stated or not math.isfinite(stated.upper - stated.lower) or stated.lower >= stated.upper:
        return None, ""
    doubt = "these are the URDF's ends, and it does not tell which is open"
    # A sliding finger mostly reports its distance from the middle, and a turning one its closure.
    if stated.kind == "prismatic":
        return (stated.upper, stated.lower), doubt
    return (stated.lower, stated.upper), doubt


def _are_alike(trained: np.ndarray, ends: _Ends) -> bool:
    return bool(abs(trained - sorted(ends)).max() <= _ALIKE * abs(ends[1] - ends[0]))
