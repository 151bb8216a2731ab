"""The joints that the profile does not drive, but that place its arms or what they could hit."""

from collections.abc import Iterator, Mapping

from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.robot.urdf.kinematics import UrdfJoint
from dreamzero_ros.schema.errors import ProfileError, listing


def undriven_joints(profile: Profile, description: Description) -> list[str]:
    """The joints whose positions must be measured: a rail's, a lift's, an observed arm's."""
    names = (_leader(joint, description).name for joint in _to_hold(profile, description))
    return [name for name in dict.fromkeys(names) if name not in profile.driven_joints]


def held_at(
    profile: Profile, description: Description, measured: Mapping[str, float]
) -> Description:
    """The description with those joints fixed. Raises ProfileError if one's place is unknown."""
    positions = {}
    for joint in _to_hold(profile, description):
        leader = _leader(joint, description).name
        way_out = _way_out(joint, profile, description)
        if joint.kind in ("planar", "floating"):
            raise ProfileError(
                f"no joint state can place the {joint.kind} joint {joint.name}; make it fixed in "
                f"robot_description{way_out}"
            )
        if leader in profile.driven_joints:
            raise ProfileError(f"{joint.name} mimics {leader}, which cannot be followed{way_out}")
        if leader not in measured:
            raise ProfileError(
                f"the profile does not drive {leader}, and {listing(profile.joint_state_topics)} "
                f"has no position for it; add its topic to `joint_state_topics`{way_out}"
            )
        _, multiplier, offset = joint.mimic or (leader, 1.0, 0.0)
        positions[joint.name] = multiplier * measured[leader] + offset
    return description.with_fixed(positions)


def checked_links(profile: Profile, description: Description) -> set[str]:
    """The links whose shapes collision checking uses."""
    shaped = description.shapes.keys()
    # Franka's links called `_sc` repeat the others, padded so far that ordinary poses overlap.
    padded = {f"{link}_sc" for link in shaped}
    return shaped - padded - profile.collisions.ignored_links


def _way_out(joint: UrdfJoint, profile: Profile, description: Description) -> str:
    """The end of a refusal, for a joint that carries no driven arm."""
    carried = {link for link in description.links if joint in description.joints_to(link)}
    if any(description.joints[name].child in carried for name in profile.driven_joints):
        return ""
    links = ", ".join(sorted(carried & checked_links(profile, description)))
    return f". If no arm can hit what it carries, write `collisions: {{ignore: [{links}]}}`"


def _to_hold(profile: Profile, description: Description) -> Iterator[UrdfJoint]:
    checking = profile.collisions.check != "off"
    links = checked_links(profile, description) if checking else set()
    links |= {str(arm.tip_link) for arm in profile.driven_arms if checking or arm.is_bounded}
    above = {joint.name for link in links for joint in description.joints_to(link)}
    moving = {*profile.driven_joints, *_finger_joints(profile, description)}
    for joint in description.joints.values():
        if joint.kind != "fixed" and joint.name in above - moving:
            yield joint


def _finger_joints(profile: Profile, description: Description) -> Iterator[str]:
    """The joints beyond each driven arm's last, except those that carry the whole hand."""
    grippers = {gripper.joint for gripper in profile.grippers}
    palms = [joint.parent for joint in description.joints.values() if joint.name in grippers]
    palms += [arm.tip_link for arm in profile.driven_arms if arm.tip_link]
    carriers = {joint.name for link in palms for joint in description.joints_to(link)}
    carriers.update(name for arm in profile.arms for name in arm.joints)
    for joint in description.joints.values():
        above = {each.name for each in description.joints_to(joint.parent)}
        on_a_hand = any(arm.joints.keys() <= above for arm in profile.driven_arms)
        if on_a_hand and (
            joint.name not in carriers or _leader(joint, description).name in grippers
        ):
            yield joint.name


def _leader(joint: UrdfJoint, description: Description) -> UrdfJoint:
    """The joint that this one mimics, or else itself."""
    return description.joints.get(joint.mimic[0], joint) if joint.mimic else joint
