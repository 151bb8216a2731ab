"""An arm's section of a profile. Each limit is the URDF's with a margin, or the user's."""

import math
from typing import Any

from dreamzero_ros.bringup.init.anatomy import Limb
from dreamzero_ros.bringup.init.fitting import Fit
from dreamzero_ros.bringup.init.inventory import Controller, Inventory
from dreamzero_ros.bringup.init.sheet import Ask, Sheet, ask_number
from dreamzero_ros.robot.profile.errors import TODO
from dreamzero_ros.robot.profile.parts import LEAST_JERK
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.robot.urdf.kinematics import UrdfJoint

_RANGE_SHARE = 0.01
_MOST_INSET = 0.015
"""Each end of a URDF's range is moved in by that share of the range, and by at most this."""
_VELOCITY_SHARE = 0.5


def controller_of(limb: Limb, inventory: Inventory) -> Controller | None:
    """The controller of exactly these joints: an active one, and one of trajectories, if any."""
    own = [
        controller
        for controller in inventory.controllers
        if sorted(controller.joints) == sorted(limb.joints)
        and controller.output in ("trajectory", "positions")
    ]
    return min(own, key=lambda each: (not each.active, each.output != "trajectory"), default=None)


def listed_order(fit: Fit, limb: Limb, controller: Controller | None) -> list[str]:
    """A forward controller's commands have no names, so its arm is listed in its order."""
    if controller and controller.output == "positions":
        return list(controller.joints)
    return [name for name in fit.order if name in limb.joints]


def write_arm(
    sheet: Sheet,
    fit: Fit,
    limb: Limb,
    controller: Controller | None,
    inventory: Inventory,
    description: Description | None,
    ask: Ask,
) -> None:
    """Write all of an arm but its keys. Without a `controller`, it is only observed."""
    stated = description.joints if description else {}
    # A URDF is in radians and metres, so it says nothing of a driver that is not.
    if fit.scale < 1:
        stated = {}
    joints = {name: _limits(stated.get(name)) for name in listed_order(fit, limb, controller)}
    if controller:
        sheet.entry("output", controller.output, 4)
        doubt = "" if controller.active else "it is not active; activate it before arming"
        sheet.entry("controller_name", inventory.relative(controller.name), 4, doubt)
    else:
        sheet.comment(
            "It is only observed, since no position controller of these joints was found. To "
            "drive it, run `dreamzero init` on the live robot, or see docs/profiles.md.",
            4,
        )
    if tip := _tip_link(limb, description):
        sheet.entry("tip_link", tip, 4)
    if controller and tip and description:
        _write_floor(sheet, controller, description, ask)
    shared: dict[str, Any] = {}
    doubts = []
    if fit.scale != 1:
        shared["scale"] = fit.scale
        doubts.append("the statistics suggest that one side has degrees and the other radians")
    if controller:
        unstated = [
            key for key in ("range", "velocity") if any(key not in j for j in joints.values())
        ]
        shared |= dict.fromkeys(unstated, TODO) | _asked_limits(controller, ask)
    if unknown := [key for key, value in shared.items() if value == TODO]:
        doubts.append(
            f"the robot does not state its {' and '.join(unknown)}. Give them in the driver's "
            f"units, well below the maker's; jerk must be at least {LEAST_JERK} × acceleration"
        )
    if shared:
        sheet.entry("limits", shared, 4, "; ".join(doubts))
    if not any(joints.values()):
        sheet.names("joints", list(joints), 4)
        return
    sheet.comment("The URDF's ranges, a little narrower, and half of its velocities.", 4)
    sheet.heading("joints", 4)
    for name, limits in joints.items():
        sheet.entry(name, limits, 6)


def _write_floor(sheet: Sheet, controller: Controller, description: Description, ask: Ask) -> None:
    """No URDF says where the table is, and the robot does not arm without knowing."""
    what = f"the table's height above {description.root} in metres, or `none` if it can reach none"
    question = f"For the arm of {controller.name}, {what}"
    answer = ask(question)
    floor = "none" if answer.lower() == "none" else ask_number(ask, question, answer)
    doubt = what if floor is None else ""
    sheet.entry("workspace", {"floor": TODO if floor is None else floor}, 4, doubt)


def _limits(joint: UrdfJoint | None) -> dict[str, Any]:
    limits: dict[str, Any] = {}
    if joint and math.isfinite(joint.upper - joint.lower) and joint.lower < joint.upper:
        inset = min(_RANGE_SHARE * (joint.upper - joint.lower), _MOST_INSET)
        limits["range"] = [round(joint.lower + inset, 4), round(joint.upper - inset, 4)]
    if joint and math.isfinite(joint.velocity):
        limits["velocity"] = float(f"{_VELOCITY_SHARE * abs(joint.velocity):.3g}")
    return limits


def _asked_limits(controller: Controller, ask: Ask) -> dict[str, Any]:
    """No URDF has an acceleration or a jerk."""
    limits: dict[str, Any] = {"acceleration": TODO, "jerk": TODO}
    question = f"The acceleration that the joints of {controller.name} may have, in rad/s²"
    while (acceleration := ask_number(ask, question)) is not None and acceleration <= 0:
        question = "Give a number above 0"
    if acceleration is None:
        return limits
    least = LEAST_JERK * acceleration
    question = f"Their jerk, in rad/s³, at least {least:g}"
    while (jerk := ask_number(ask, question)) is not None and jerk < least:
        question = f"Give {least:g} or more"
    return {"acceleration": acceleration, "jerk": jerk or TODO}


def _tip_link(limb: Limb, description: Description | None) -> str:
    """The link that the arm's last joint moves."""
    if not description or limb.joints[-1] not in description.joints:
        return ""
    return description.joints[limb.joints[-1]].child
