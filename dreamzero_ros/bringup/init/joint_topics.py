"""Choosing among the topics that report the same joints."""

from collections.abc import Iterable
from itertools import combinations

from dreamzero_ros.bringup.survey import Survey
from dreamzero_ros.robot.actions import are_opposite, side_of
from dreamzero_ros.schema.errors import InputError, listing

_APART = 0.05
"""Two topics that never came this near each other do not tell of the same joint."""


def check_names_are_unique(survey: Survey) -> None:
    """Refuse two arms whose joints have the same names, since a profile knows a joint by that."""
    clashes: dict[tuple[str, str], list[str]] = {}
    for name, heard in survey.joint_topics.items():
        for one, other in combinations(sorted(heard), 2):
            gap = max(heard[one].lowest, heard[other].lowest)
            gap -= min(heard[one].highest, heard[other].highest)
            if gap > _APART or are_opposite(side_of(one), side_of(other)):
                clashes.setdefault((one, other), []).append(name)
    if clashes:
        (one, other), names = next(iter(clashes.items()))
        raise InputError(
            f"{one} and {other} use the same names for different joints ({listing(names)}). For "
            "both arms, start each driver with a prefix for its joints; for one, give its "
            "--namespace. If they are the same joints, stop the publisher that is wrong"
        )


def topics_of(names: Iterable[str], survey: Survey) -> tuple[str, ...]:
    """The drivers' own topics. A relay, which is slower or joins them, may restamp old values."""
    joints: dict[str, set[str]] = {}
    for name, heard in survey.joint_topics.items():
        for topic in heard:
            joints.setdefault(topic, set()).add(name)
    topics: list[str] = []
    for name in names:
        heard = survey.joint_topics[name]
        if heard.keys().isdisjoint(topics):
            most = max(each.messages for each in heard.values())
            costs = {
                t: (2 * own.messages < most, any(joints[t] > joints[o] for o in heard), len(t), t)
                for t, own in heard.items()
            }
            topics.append(min(costs, key=costs.__getitem__))
    return tuple(topics)
