"""Fitting a profile to one's own robot without retyping it: `extends`, and names."""

from collections.abc import Mapping
from typing import Any

from dreamzero_ros.robot.profile import POSE, Profile
from dreamzero_ros.schema.errors import ProfileError, listing

_BY_POSITION = ("arms", "grippers")
"""The lists whose entries are merged by their index. Any other list is replaced."""


def merged(base: Any, changes: Any, by_position: bool = False) -> Any:
    """Lay `changes` over `base`, both as YAML gives them. Null takes a key away."""
    if isinstance(base, dict) and isinstance(changes, dict):
        result = dict(base)
        for key, value in changes.items():
            if value is None and key in base:
                del result[key]
            else:
                result[key] = merged(base.get(key), value, key in _BY_POSITION)
        return result
    if by_position and isinstance(base, list) and isinstance(changes, list) and changes:
        shared = [merged(old, new) for old, new in zip(base, changes, strict=False)]
        return [*shared, *base[len(shared) :], *changes[len(shared) :]]
    return changes


def with_final_names(profile: Profile) -> Profile:
    """Work `joint_prefix` and `namespace` into the profile's names, and clear both."""
    if profile.joint_prefix:
        profile = _prefixed(profile, profile.joint_prefix)
    if profile.namespace:
        profile = _in_namespace(profile, profile.namespace)
    return profile


def _prefixed(profile: Profile, prefixes: Mapping[str, str]) -> Profile:
    """Rename the joints and the links. `prefixes` maps old beginnings to new ones."""
    unused = set(prefixes)

    def renamed(name: str) -> str:
        old = max(filter(name.startswith, prefixes), key=len, default=None)
        if old is None:
            return name
        unused.discard(old)
        return prefixes[old] + name.removeprefix(old)

    arms = []
    for arm in profile.arms:
        joints = {renamed(name): joint for name, joint in arm.joints.items()}
        tip_link, base_link = (link and renamed(link) for link in (arm.tip_link, arm.base_link))
        links = {"tip_link": tip_link, "base_link": base_link}
        arms.append(arm.model_copy(update={"joints": joints, **links}))
    grippers = [each.model_copy(update={"joint": renamed(each.joint)}) for each in profile.grippers]
    if unused:
        names = listing(profile.joint_names)
        raise ProfileError(f"no name begins with {listing(sorted(unused))}; they are {names}")
    changes = {"arms": tuple(arms), "grippers": tuple(grippers), "joint_prefix": None}
    result = profile.model_copy(update=changes)
    if profile.order:
        order = {
            key: tuple(
                POSE if name == POSE and profile.pose_arms else renamed(name) for name in own
            )
            for key, own in profile.order.items()
        }
        result = result.model_copy(update={"order": order})
    if len(set(result.joint_names)) < len(profile.joint_names):
        raise ProfileError("it gives two joints one name; give each a prefix of its own")
    return result


def _in_namespace(profile: Profile, namespace: str) -> Profile:
    """Put the driver's relative names into a namespace. Cameras are not the driver's, and stay."""

    def moved(name: str | None) -> str | None:
        return name if name is None or name.startswith("/") else f"{namespace}/{name}"

    arms = [
        arm.model_copy(update={"controller_name": moved(arm.controller_name)})
        for arm in profile.arms
    ]
    grippers = [each.model_copy(update={"name": moved(each.name)}) for each in profile.grippers]
    changes = {
        "arms": tuple(arms),
        "grippers": tuple(grippers),
        "joint_state_topics": tuple(map(moved, profile.joint_state_topics)),
        "description_topic": moved(profile.description_topic),
        "namespace": None,
    }
    return profile.model_copy(update=changes)
