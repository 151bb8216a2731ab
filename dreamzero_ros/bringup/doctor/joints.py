"""Whether the joints' limits, order and units agree with the URDF and with the training data."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from dreamzero_ros.bringup.findings import Finding, Level, place_of
from dreamzero_ros.bringup.survey import Survey
from dreamzero_ros.motion.arming import unguarded, unseen_steps
from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.robot import statistics
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile import Gripper, Joint, Profile
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.schema import ProfileError

_RANGE_IN_DEGREES = (4 * math.pi, 720.0)
"""An end of a range between these is in degrees. A larger one means a joint without end stops."""
_VELOCITY_IN_DEGREES = 15.0
_ACCELERATION_IN_DEGREES = 100.0
"""In radians, no arm is driven as fast as these, and hardly a servo can be."""
_DEGREES = f"{math.degrees(1):.5f}"
_GRIPPER_SLACK = 0.25
"""The share of a gripper's stroke by which training's range may differ from the profile's."""


def check_ranges(survey: Survey, profile: Profile) -> Iterator[Finding]:
    """Whether each joint was where the profile says that it can be."""
    for arm in profile.arms:
        for name, joint in arm.joints.items():
            if (ends := survey.joints.get(name)) and (problem := _range_problem(joint, ends)):
                text = f"it reads {ends[0]:.3g} to {ends[1]:.3g}, {problem}"
                yield Finding("fault", name, text, place_of(profile, arm, "joints", name, "range"))
    for gripper in profile.grippers:
        ends = survey.joints.get(gripper.joint)
        if ends and not all(-0.1 <= gripper.closure(end) <= 1.1 for end in ends):
            text = (
                f"it reads {ends[0]:.3g} to {ends[1]:.3g}, outside the gripper's range; correct "
                "`open` and `closed` in the profile"
            )
            yield Finding("fault", gripper.joint, text, place_of(profile, gripper, "closed"))


def _range_problem(joint: Joint, ends: tuple[float, float]) -> str:
    # Without a range, only a joint that the profile takes for radians can be judged.
    most = 2 * math.pi if joint.scale == 1 else math.inf
    low, high = np.add(joint.range or (-most, most), (-joint.tolerance, joint.tolerance))
    if all(low <= end <= high for end in ends):
        return ""
    if max(map(abs, ends)) > 2 * math.pi and all(low <= math.radians(end) <= high for end in ends):
        fix = "publish radians, or give the joint's scale and limits in degrees"
        return f"which looks like degrees; {fix}"
    fix = "check its units and zero, or the profile's range"
    return f"outside its range; {fix}" if joint.range else ""


def check_limits(survey: Survey, profile: Profile) -> Iterator[Finding]:
    """Judge the limits by their size, and as the motion node will with the robot's URDF."""
    yield from (Finding("fault", "controller", problem) for problem in unseen_steps(profile))
    urdf = survey.texts.get(profile.description_topic)
    description = None
    try:
        description = Description(urdf) if urdf else None
        if profile.driven_arms:
            yield from _check_collisions(survey, profile, description)
    except ProfileError as error:
        level: Level = "fault" if profile.driven_arms else "note"
        yield Finding(level, "robot_description", str(error), ("description_topic",))
    stated = description.joints if description else {}
    endless = {name for name in stated if stated[name].kind == "continuous"}
    for arm in profile.arms:
        ends = (abs(end) for name in arm.joints for end in survey.joints.get(name, ()))
        if max(ends, default=0) > statistics.MOST_RADIANS and not description:
            continue  # Its driver speaks degrees.
        for name, joint in arm.joints.items():
            for key in _limits_in_degrees(joint, name in endless):
                text = (
                    "its limits look like degrees, and so would limit nothing; give them in the "
                    f"driver's units, which for radians means dividing by {_DEGREES}"
                )
                yield Finding("fault", name, text, place_of(profile, arm, "joints", name, key))


def _check_collisions(
    survey: Survey, profile: Profile, description: Description | None
) -> Iterator[Finding]:
    """Whatever would keep a real robot from arming is a fault."""
    limits = None
    if description or not survey.recorded:
        measured = {name: lowest for name, (lowest, _) in survey.joints.items()}
        srdf = survey.texts.get(f"{profile.description_topic}_semantic", "")
        limits = Limits.of(profile, description, srdf, measured=measured)
    problems = unguarded(profile, limits)
    for problem in problems:
        yield Finding("fault", "collisions", problem, ("collisions", "check"))
    if limits and not problems:
        yield Finding("ok", "collisions", f"checking is {limits.collision_checking.summary}")
    elif not limits and profile.collisions.check != "off":
        text = "the bag has no robot_description, so run `dreamzero doctor` on the live robot too"
        yield Finding("note", "collisions", text)


def _limits_in_degrees(joint: Joint, endless: bool) -> list[str]:
    """The keys of the limits that are too large for radians."""
    if abs(joint.scale) < 0.1:  # The profile says that the driver's unit is a small one.
        return []
    least, most = _RANGE_IN_DEGREES
    too_large = {
        "range": not endless and any(least < abs(end) <= most for end in joint.range or ()),
        "velocity": (joint.velocity or 0) >= _VELOCITY_IN_DEGREES,
        "acceleration": (joint.acceleration or 0) >= _ACCELERATION_IN_DEGREES,
    }
    return [key for key in too_large if too_large[key]]


def check_statistics(survey: Survey, binding: Binding) -> Iterator[Finding]:
    """Compare each key's joints, as they were seen, with the range that training had for them."""
    profile = binding.profile
    grippers = {gripper.joint: gripper for gripper in profile.grippers}
    for key in profile.keys:
        places = binding.trained(key)
        for name in [name for name in places if name in grippers]:
            yield from _check_gripper(profile, grippers[name], places.pop(name))
        if places and places.keys() <= survey.joints.keys():
            yield from _check_arm(survey, binding, key, places)


def _check_arm(
    survey: Survey, binding: Binding, key: str, places: Mapping[str, np.ndarray]
) -> Iterator[Finding]:
    names = list(places)
    joints = {name: binding.profile.keys[key][name] for name in names}
    trained = np.transpose([places[name] for name in names])
    read = np.transpose([survey.joints[name] for name in names])
    scales = np.array([joint.scale for joint in joints.values()])
    seen = np.sort(read * scales + [joint.offset for joint in joints.values()], axis=0)
    outside = statistics.gaps(seen, trained).diagonal() > 0
    unscaled = (abs(scales) == 1).all()
    is_plain = unscaled or np.allclose(abs(scales), math.degrees(1), rtol=1e-3)
    if is_plain and statistics.in_percent(trained) and not statistics.exceeds_radians(read):
        text = (
            "training's values end at 100, so they are per cent of each joint's calibrated range "
            "and no degrees; give each joint the `scale` and `offset` that take its ends to ±100"
        )
        yield Finding("fault", key, text)
    elif unscaled and statistics.exceeds_radians(trained) and not statistics.exceeds_radians(read):
        text = (
            f"training had values up to {abs(trained).max():.3g}, which are not the robot's "
            f"radians; give each joint its `scale`, which for degrees is {_DEGREES}"
        )
        yield Finding("fault", key, text)
    elif outside.any() and not unscaled and not statistics.gaps(read, trained).diagonal().any():
        text = "its joints are in training's range only without their `scale`; take that away"
        yield Finding("fault", key, text)
    elif misorder := binding.misorder(key, survey.joints):
        text = (
            f"{misorder}. Correct the order of the joints or, if it is right, move the arm to "
            "where it was in training"
        )
        yield Finding("fault", key, text)
    elif outside.any():
        rivals = statistics.best_order(seen, trained)
        for index in np.flatnonzero(outside):
            rival = "" if rivals[index] == index else f" ({names[rivals[index]]} would fit)"
            text = (
                f"the model gets {seen[0, index]:.3g} to {seen[1, index]:.3g}, and training had "
                f"{trained[0, index]:.3g} to {trained[1, index]:.3g}; move it there, or check its "
                f"order{rival}, sign and zero"
            )
            yield Finding("note", names[index], text)
    else:
        yield Finding("ok", key, "its joints are within the training range")


def _check_gripper(profile: Profile, gripper: Gripper, trained: np.ndarray) -> Iterator[Finding]:
    low, high = sorted((gripper.model_open, gripper.model_closed))
    slack = _GRIPPER_SLACK * (high - low)
    text = (
        f"the model gets {low:g} to {high:g} from it, and training had {trained[0]:.3g} to "
        f"{trained[1]:.3g}; check `model_open` and `model_closed`"
    )
    if trained[1] - trained[0] > 4 * (high - low):
        yield Finding("fault", gripper.joint, text, place_of(profile, gripper, "model_closed"))
    elif abs(trained - (low, high)).max() > slack:
        yield Finding("note", gripper.joint, text)
