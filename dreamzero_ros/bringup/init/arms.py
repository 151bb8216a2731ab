"""An arm's section of a profile. Each limit is the URDF's, the data's or the user's."""

from collections.abc import Collection
from functools import partial

from dreamzero_ros.bringup.discovery import Controller
from dreamzero_ros.bringup.init.document import Commented, Inline, Section, todo, unsure
from dreamzero_ros.bringup.init.joint_groups import JointGroup
from dreamzero_ros.bringup.init.joint_limits import joint_line
from dreamzero_ros.bringup.init.questions import Ask, ask_for, number
from dreamzero_ros.bringup.init.state_keys import StateKey
from dreamzero_ros.bringup.survey import Survey
from dreamzero_ros.robot.profile.parts import LEAST_JERK
from dreamzero_ros.robot.urdf.description import Description

_LEAST_ACCELERATION = 0.001
_PLACEHOLDERS = {"range": (-1000, 1000), "velocity": 1, "acceleration": 1, "floor": -10}
"""For the checks, in the place of what the user has yet to give. None of them is ever written."""


def controller_of(arm: JointGroup, grippers: Collection[str], survey: Survey) -> Controller | None:
    """The controller of these joints, and perhaps of `grippers`. An active one is preferred."""
    own = [
        controller
        for controller in survey.controllers
        if set(controller.joints).difference(grippers) == set(arm.joints)
        and controller.output in ("trajectory", "positions")
    ]
    return min(own, key=lambda each: (not each.active, each.output != "trajectory"), default=None)


def listed_order(key: StateKey, arm: JointGroup, controller: Controller | None) -> list[str]:
    """A forward controller's commands have no names, so its arm is listed in its order."""
    if controller and controller.output == "positions":
        return [name for name in controller.joints if name in arm.joints]
    return [name for name in key.order if name in arm.joints]


def arm_section(
    key: StateKey,
    arm: JointGroup,
    controller: Controller | None,
    description: Description,
    ask: Ask,
) -> Section:
    """All of an arm but its keys and its output. Without a `controller`, it is only observed."""
    section: Section = {}
    if last := description.joints.get(arm.joints[-1]):
        section["tip_link"] = last.child
        if controller:
            section["workspace"] = Inline(floor=_asked_floor(controller, description, ask))
    # A URDF is in radians and metres, so it says nothing of a driver that is not.
    stated = {} if key.scale < 1 else description.joints
    names = listed_order(key, arm, controller)
    joints = {name: joint_line(name, key, stated.get(name)) for name in names}
    shared = Inline()
    if key.scale != 1 and not all("scale" in own for own in joints.values()):
        doubt = "the statistics suggest that one side has degrees and the other radians"
        if key.scale > 1 and abs(key.arm_ranges).max() <= 100:
            doubt += ". But LeRobot may have -100 to 100, as per cent of each calibrated range"
        shared["scale"] = unsure(key.scale, doubt)
    if controller:
        shared |= _driving_limits(joints, controller, ask)
    if shared:
        section["limits"] = shared
    origin = "The URDF's ranges, a little narrower, and half of its velocities. " * bool(stated)
    if key.habits:
        origin += "Each `home` is where training's episodes began."
    elif controller:
        origin += "`trials` needs each `home`, which `init --data` takes from training's joints."
    return section | {"joints": Commented(joints, origin.strip())}


def _asked_floor(controller: Controller, description: Description, ask: Ask) -> object:
    """No URDF says where the table is, and the robot does not arm without knowing."""

    def height(answer: str) -> object:
        return "none" if answer.lower() == "none" else number(answer)

    what = f"the table's height above {description.root} in metres, or `none` if it can reach none"
    floor = ask_for(ask, f"For the arm of {controller.name}, {what}", height)
    return todo(_PLACEHOLDERS["floor"], what) if floor is None else floor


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
        f"well below the maker's, as in `acceleration: 3, jerk: 75`; jerk must be at least "
        f"{LEAST_JERK} × acceleration"
    )
    placeholders = _PLACEHOLDERS | {"jerk": least}
    return limits | {key: todo(placeholders[key], what * (key == unknown[0])) for key in unknown}
