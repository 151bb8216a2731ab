"""Sorting a robot's joints into arms and grippers."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import filterfalse, groupby
from typing import NamedTuple

from dreamzero_ros.bringup.survey import Survey
from dreamzero_ros.robot.actions import names_a_gripper, side_of
from dreamzero_ros.robot.profile import Gripper, Profile
from dreamzero_ros.robot.profile.loading import load_profile, shipped_names
from dreamzero_ros.robot.urdf.description import Description

_SHORTEST_TELLING_NAME = 12
"""A shipped gripper whose joint has a shorter name, such as `gripper`, could be anyone's."""
_FINGER = re.compile(r"(left|right)_((inner|outer)_)?(knuckle|finger).*")
"""In `robotiq_85_left_knuckle_joint`, the side is a finger's, and not the robot's."""


class JointGroup(NamedTuple):
    """An arm's joints from its base to its hand, or a gripper's one joint."""

    joints: tuple[str, ...]
    is_gripper: bool = False
    order_is_known: bool = True

    @property
    def side(self) -> str:
        return side_of(_FINGER.sub("", self.joints[0]))


def joint_groups(survey: Survey, description: Description) -> list[JointGroup]:
    """The arms and then the grippers, each with the left one first."""
    stated = description.joints
    moving = [
        name
        for name in survey.joints
        if name not in stated or not (stated[name].mimic or stated[name].kind == "fixed")
    ]
    commanded = {
        name
        for controller in survey.controllers
        if len(controller.joints) == 1 and names_a_gripper(controller.name)
        for name in controller.joints
    }
    certain = commanded | _mimicked_ends(moving, description)
    fingers = [name for name in moving if names_a_gripper(name) or name in certain]
    others = [name for name in moving if name not in fingers]
    chains = _chains([name for name in others if name in stated], description)
    arms = [part for arm in chains for part in _by_controllers(arm, survey)]
    arms += _by_names([name for name in others if name not in stated], survey)
    # A gripper reports each of its fingers' joints, and one of them stands for all.
    grippers: dict[tuple[str, tuple[str, ...]], JointGroup] = {}
    for name in sorted(
        fingers, key=lambda n: (n not in commanded, not known_gripper(n), n not in certain, n)
    ):
        group = JointGroup((name,), is_gripper=True)
        carriers = description.joints_to(stated[name].child) if name in stated else []
        carrier = tuple(joint.name for joint in carriers if joint.name in others)
        grippers.setdefault((group.side, carrier), group)
    return sorted([*arms, *grippers.values()], key=lambda group: (group.is_gripper, group.side))


def known_gripper(joint: str) -> Gripper | None:
    """The shipped profiles' gripper whose joint has this name, apart from a prefix."""
    grippers = (gripper for profile in _shipped() for gripper in profile.grippers)
    telling = (each for each in grippers if len(each.joint) >= _SHORTEST_TELLING_NAME)
    return next((each for each in telling if joint.endswith(each.joint)), None)


def _mimicked_ends(moving: Sequence[str], description: Description) -> set[str]:
    """The joints that fingers mimic. An arm's linkage is mimicked too, but carries other joints."""
    stated = description.joints
    leaders = {joint.mimic[0] for joint in stated.values() if joint.mimic}
    above = (description.joints_to(stated[name].parent) for name in moving if name in stated)
    carriers = {joint.mimic[0] if joint.mimic else joint.name for way in above for joint in way}
    return leaders.intersection(moving) - carriers


def _chains(names: Sequence[str], description: Description) -> list[JointGroup]:
    """Cut the URDF's tree of these joints wherever it branches."""
    children = defaultdict[str | None, list[str]](list)
    for name in names:
        above = description.joints_to(description.joints[name].parent)
        children[next((j.name for j in reversed(above) if j.name in names), None)].append(name)
    chains = []
    starts = list(children[None])
    while starts:
        chain = [starts.pop(0)]
        while len(children[chain[-1]]) == 1:
            chain += children[chain[-1]]
        starts += children[chain[-1]]
        chains.append(JointGroup(tuple(chain)))
    return chains


def _by_controllers(arm: JointGroup, survey: Survey) -> list[JointGroup]:
    """Cut a chain where its controller changes, as it does between a rail and the arm on it."""

    def controllers_of(joint: str) -> list[str]:
        return [each.name for each in survey.controllers if joint in each.joints]

    return [JointGroup(tuple(joints)) for _, joints in groupby(arm.joints, controllers_of)]


def _by_names(names: Sequence[str], survey: Survey) -> list[JointGroup]:
    """Group joints that no URDF describes: as a known arm, by controller, or by their side."""
    left = list(names)
    groups = []
    commanded = (tuple(filterfalse(names_a_gripper, each.joints)) for each in survey.controllers)
    known = [*_known_arms(left), *commanded]
    for joints in known:
        if len(joints) > 1 and set(joints) <= set(left):
            groups.append(JointGroup(joints))
            left = [name for name in left if name not in joints]
    for side in sorted({side_of(name) for name in left}):
        own = [name for name in left if side_of(name) == side]
        numbered = len({re.sub(r"\d+", "", name) for name in own}) == 1
        if numbered:
            own.sort(key=lambda name: [int(digits) for digits in re.findall(r"\d+", name)])
        groups.append(JointGroup(tuple(own), order_is_known=numbered))
    return groups


def _known_arms(names: Sequence[str]) -> list[tuple[str, ...]]:
    """The shipped profiles' arms, under each prefix with which their first joint is in `names`."""
    return [
        tuple(name.removesuffix(first) + joint for joint in arm.joints)
        for profile in _shipped()
        for arm in profile.arms
        for first in list(arm.joints)[:1]
        for name in names
        if name.endswith(first)
    ]


@cache
def _shipped() -> list[Profile]:
    return [load_profile(name) for name in shipped_names() if name != "demo"]
