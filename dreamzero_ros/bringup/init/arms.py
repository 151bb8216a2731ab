"""An arm's section of a profile. Each limit is the URDF's with a margin, or the user's."""

import math
from functools import partial

from dreamzero_ros.bringup.discovery import Controller
from dreamzero_ros.bringup.init.document import Commented, Inline, Section, todo, unsure
from dreamzero_ros.bringup.init.joint_groups import JointGroup
from dreamzero_ros.bringup.init.questions import Ask, ask_for, number
from dreamzero_ros.bringup.init.state_keys import StateKey
from dreamzero_ros.bringup.survey import Survey
from dreamzero_ros.robot.profile.parts import LEAST_JERK
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.robot.urdf.kinematics import UrdfJoint

_RANGE_SHARE = 0.01
_MOST_INSET = 0.015
"""Each end of a URDF's range is moved in by that share of the range, and by at most this."""
_VELOCITY_SHARE = 0.5
_LONGEST_STROKE = 0.5
"""A joint that slides further than so many metres gets no looser checks for that."""
_LEAST_ACCELERATION = 0.001
_PLACEHOLDERS = {"range": (-1000, 1000), "velocity": 1, "acceleration": 1, "floor": -10}
"""For the checks, in the place of what the user has yet to give. None of them is ever written."""


def controller_of(arm: JointGroup, survey: Survey) -> Controller | None:
    """The controller of exactly these joints: an active one, and one of trajectories, if any."""
    own = [
        controller
        for controller in survey.controllers
        if sorted(controller.joints) == sorted(arm.joints)
        and controller.output in ("trajectory", "positions")
    ]
    return min(own, key=lambda each: (not each.active, each.output != "trajectory"), default=None)


def listed_order(key: StateKey, arm: JointGroup, controller: Controller | None) -> list[str]:
    """A forward controller's commands have no names, so its arm is listed in its order."""
    if controller and controller.output == "positions":
        return list(controller.joints)
    return [name for name in key.order if name in arm.joints]


def arm_section(
    key: StateKey,
    arm: JointGroup,
    controller: Controller | None,
    description: Description,
    ask: Ask,
) -> Section:
    """All of an arm but its keys. Without a `controller`, it is only observed."""
    why = (
        "It is only observed, since no position controller of these joints was found. To drive "
        "it, run `dreamzero init` on the live robot, or see docs/profiles.md."
    )
    section: Section = {"output": Commented("none", why)}
    if controller:
        section = {"output": controller.output, "controller_name": controller.name}
    if last := description.joints.get(arm.joints[-1]):
        section["tip_link"] = last.child
        if controller:
            section["workspace"] = Inline(floor=_asked_floor(controller, description, ask))
    # A URDF is in radians and metres, so it says nothing of a driver that is not.
    stated = {} if key.scale < 1 else description.joints
    joints = {name: _urdf_limits(stated.get(name)) for name in listed_order(key, arm, controller)}
    shared = Inline()
    if key.scale != 1:
        doubt = "the statistics suggest that one side has degrees and the other radians"
        shared["scale"] = unsure(key.scale, doubt)
    if controller:
        shared |= _driving_limits(joints, controller, ask)
    if shared:
        section["limits"] = shared
    origin = "The URDF's ranges, a little narrower, and half of its velocities."
    return section | {"joints": Commented(joints, origin if any(joints.values()) else "")}


def _asked_floor(controller: Controller, description: Description, ask: Ask) -> object:
    """No URDF says where the table is, and the robot does not arm without knowing."""

    def height(answer: str) -> object:
        return "none" if answer.lower() == "none" else number(answer)

    what = f"the table's height above {description.root} in metres, or `none` if it can reach none"
    floor = ask_for(ask, f"For the arm of {controller.name}, {what}", height)
    return todo(_PLACEHOLDERS["floor"], what) if floor is None else floor


def _urdf_limits(joint: UrdfJoint | None) -> Inline:
    limits = Inline()
    if joint and math.isfinite(joint.upper - joint.lower) and joint.lower < joint.upper:
        inset = min(_RANGE_SHARE * (joint.upper - joint.lower), _MOST_INSET)
        limits["range"] = round(joint.lower + inset, 4), round(joint.upper - inset, 4)
        if joint.kind == "prismatic":  # The defaults suit radians, and may exceed its whole range.
            stroke = min(joint.upper - joint.lower, _LONGEST_STROKE)
            limits |= {"max_jump": round(stroke / 3, 5), "tracking_error": round(stroke / 10, 5)}
    if joint and math.isfinite(joint.velocity):
        limits["velocity"] = float(f"{_VELOCITY_SHARE * abs(joint.velocity):.3g}")
    return limits


def _driving_limits(joints: dict[str, Inline], controller: Controller, ask: Ask) -> Section:
    """What these joints lack to be driven. No URDF has an acceleration or a jerk."""
    limits: Section = {
        key: None for key in ("range", "velocity") if any(key not in j for j in joints.values())
    }
    question = f"The acceleration that the joints of {controller.name} may have, in rad/s²"
    acceleration = ask_for(ask, question, partial(number, least=_LEAST_ACCELERATION))
    least = LEAST_JERK * (acceleration or 1)
    question = f"Their jerk, in rad/s³, at least {least:g}"
    jerk = acceleration and ask_for(ask, question, partial(number, least=least))
    limits |= {"acceleration": acceleration, "jerk": jerk}
    unknown = [key for key, value in limits.items() if value is None]
    what = (
        f"the robot does not state its {' and '.join(unknown)}. Give them in the driver's units, "
        f"well below the maker's; jerk must be at least {LEAST_JERK} × acceleration"
    )
    placeholders = _PLACEHOLDERS | {"jerk": least}
    return limits | {key: todo(placeholders[key], what * (key == unknown[0])) for key in unknown}
