"""A gripper's section of a profile: its ends on the robot and in the model, and its output."""

from collections.abc import Sequence

import numpy as np

from dreamzero_ros.bringup.discovery import Controller
from dreamzero_ros.bringup.init.document import Commented, Section, todo, unsure
from dreamzero_ros.bringup.init.joint_groups import JointGroup, known_gripper
from dreamzero_ros.bringup.init.questions import Ask, ask_for, number
from dreamzero_ros.bringup.survey import Survey
from dreamzero_ros.robot.actions import side_of
from dreamzero_ros.robot.urdf.description import Description

_ALIKE = 0.06
"""Two ranges are the same if their ends differ by no more than this share of a stroke."""
_USUAL_SCALES = ((0, 1), (-1, 1), (0, 100), (0, 255))
"""A range like one of these is a whole stroke. Any other may be a part of one, in any unit."""
_LONGEST_TURN = 2.0
"""A URDF that lets a finger turn by more radians than this gives its motor's range."""

_Ends = tuple[float, float]
"""A gripper's values when it is open, and when it is closed."""


def gripper_ends(
    joint: str, trained: np.ndarray | None, description: Description, ask: Ask
) -> Section:
    """`trained` is the range in training, or None where 0 is known to be open and 1 closed."""
    ends, doubt = _own_ends(joint, description)
    ends = ends or _asked_ends(ask, f"The position of {joint} when the gripper is open")
    section: Section = {
        "open": todo(0, "this joint's position when the gripper is open"),
        "closed": todo(1, "and when it is closed"),
    }
    if ends:
        section = {"open": unsure(ends[0], doubt), "closed": ends[1]}
    if trained is None:
        return section
    low, high = (float(f"{end:.3g}") for end in trained)
    doubt = f"training had {low:g} to {high:g}"
    model = next((scale for scale in _USUAL_SCALES if _are_alike(trained, scale)), None)
    if ends and _are_alike(trained, ends) and model != (0, 1):
        doubt = "the statistics suggest that training had the joint's own position"
        return section | {"model_open": unsure(ends[0], doubt), "model_closed": ends[1]}
    if model:
        doubt += ". No statistic tells which end was open; if it was the higher, swap these two"
        return section | {"model_open": unsure(model[0], doubt), "model_closed": model[1]}
    what = f"the data's value for a fully open gripper; {doubt}"
    if answers := _asked_ends(ask, f"For {joint}, {what}"):
        return section | {"model_open": answers[0], "model_closed": answers[1]}
    what += ", which may be only a part of its stroke. If it is the joint's own position, copy "
    return section | {
        "model_open": todo(low, f"{what}`open` and `closed`"),
        "model_closed": todo(high if high > low else low + 1, "and for a fully closed one"),
    }


def gripper_output(
    group: JointGroup, survey: Survey, grippers: int, arms: Sequence[Controller]
) -> Section:
    """Name what commands this joint, of which the robot has `grippers`. `arms` are the arms'."""
    for controller in arms:
        if group.joints[0] in controller.joints:
            return {"output": "arm_controller", "name": controller.name}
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


def _asked_ends(ask: Ask, question: str) -> _Ends | None:
    opened = ask_for(ask, question, number)
    closed = None if opened is None else ask_for(ask, "And when it is closed", number)
    return None if opened is None or closed is None or opened == closed else (opened, closed)


def _own_ends(joint: str, description: Description) -> tuple[_Ends | None, str]:
    """Return a gripper's ends, if anything states them, and what is unsure about them."""
    if known := known_gripper(joint):
        return (known.open, known.closed), ""
    stated = description.joints.get(joint)
    if not stated or not 0 < stated.upper - stated.lower <= _LONGEST_TURN:
        return None, ""
    doubt = "these are the URDF's ends, and it does not tell which is open"
    # A sliding finger mostly reports its distance from the middle, and a turning one its closure.
    if stated.kind == "prismatic":
        return (stated.upper, stated.lower), doubt
    return (stated.lower, stated.upper), doubt


def _are_alike(trained: np.ndarray, ends: _Ends) -> bool:
    return bool(abs(trained - sorted(ends)).max() <= _ALIKE * abs(ends[1] - ends[0]))
