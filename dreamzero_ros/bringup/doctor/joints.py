"""Whether the joints' limits, order and units agree with the URDF and with the training data."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from dreamzero_ros.bringup.doctor import Finding, Level
from dreamzero_ros.data.survey import Survey
from dreamzero_ros.motion.arming import unguarded, unseen_steps
from dreamzero_ros.motion.limits import Limits
from dreamzero_ros.robot import statistics
from dreamzero_ros.robot.actions import Quantity
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile import Gripper, Joint
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.schema import ProfileError
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.training import TrainingData

_RANGE_IN_DEGREES = (4 * math.pi, 720.0)
"""An end of a range between these is in degrees. A larger one means a joint without end stops."""
_VELOCITY_IN_DEGREES = 15.0
_ACCELERATION_IN_DEGREES = 100.0
"""In radians, no arm is driven as fast as these, and hardly a servo can be."""
_DEGREES = f"{math.degrees(1):.5f}"
_GRIPPER_SLACK = 0.25
"""The share of a gripper's stroke by which training's range may differ from the profile's."""


def check_limits(survey: Survey) -> Iterator[Finding]:
    """Judge the limits by their size, and as the motion node will with the robot's URDF."""
    profile = survey.profile
    yield from (Finding("fault", "controller", str(problem)) for problem in unseen_steps(profile))
    description = None
    try:
        description = Description(survey.urdf) if survey.urdf else None
        if profile.driven_arms:
            yield from _check_collisions(survey, description)
    except ProfileError as error:
        yield Finding("fault" if profile.driven_arms else "note", "robot_description", str(error))
    stated = description.joints if description else {}
    for arm in profile.arms:
        readings = [survey.joints[name] for name in arm.joints if name in survey.joints]
        largest = max((max(-track.lowest, track.highest) for track in readings), default=0)
        if largest > statistics.MOST_RADIANS and not description:  # Its driver speaks degrees.
            continue
        endless = {name for name in stated if stated[name].kind == "continuous"}
        names = [name for name, j in arm.joints.items() if _in_degrees(j, name in endless)]
        if names:
            text = (
                "its limits look like degrees, and so would limit nothing; give them in the "
                f"driver's units, which for radians means dividing by {_DEGREES}"
            )
            yield Finding("fault", listing(names), text)


def _check_collisions(survey: Survey, description: Description | None) -> Iterator[Finding]:
    """Whatever would keep a real robot from arming is a fault."""
    profile = survey.profile
    limits = None
    if description or not survey.recorded:
        measured = {
            name: track.lowest for name, track in survey.joints.items()
        } | survey.other_joints
        known = {name: position for name, position in measured.items() if math.isfinite(position)}
        limits = Limits.of(profile, description, survey.srdf, measured=known)
    problems = unguarded(profile, limits)
    yield from (Finding("fault", "collisions", str(problem)) for problem in problems)
    if limits and not problems:
        yield Finding("ok", "collisions", f"checking is {limits.collision_checking.summary}")
    elif not limits and profile.collisions.check != "off":
        text = "the bag has no robot_description, so run `dreamzero doctor` on the live robot too"
        yield Finding("note", "collisions", text)


def _in_degrees(joint: Joint, endless: bool) -> bool:
    if abs(joint.scale) < 0.1:  # The profile says that the driver's unit is a small one.
        return False
    least, most = _RANGE_IN_DEGREES
    return (
        (not endless and any(least < abs(end) <= most for end in joint.range or ()))
        or (joint.velocity or 0) >= _VELOCITY_IN_DEGREES
        or (joint.acceleration or 0) >= _ACCELERATION_IN_DEGREES
    )


def check_statistics(survey: Survey, binding: Binding, training: TrainingData) -> Iterator[Finding]:
    """Compare each key's joints, as they were seen, with the range that training had for them."""
    profile = binding.profile
    grippers = {gripper.joint: gripper for gripper in profile.grippers}
    for key, joints in profile.keys.items():
        trained = training.state.get(key)
        if trained is None or binding.quantity(key) is not Quantity.POSITION:
            continue
        places = dict(zip(joints, trained.T, strict=True))
        for name in [name for name in joints if name in grippers]:
            yield from _check_gripper(grippers[name], places.pop(name))
        tracks = [survey.joints.get(name) for name in places]
        if places and all(track and track.lowest <= track.highest for track in tracks):
            yield from _check_arm(survey, key, {name: joints[name] for name in places}, places)
    yield from _check_actions(binding, training)


def _check_arm(
    survey: Survey, key: str, joints: Mapping[str, Joint], places: Mapping[str, np.ndarray]
) -> Iterator[Finding]:
    names = list(joints)
    trained = np.transpose([places[name] for name in names])
    read = np.transpose([(survey.joints[n].lowest, survey.joints[n].highest) for n in names])
    scales = np.array([joint.scale for joint in joints.values()])
    seen = np.sort(read * scales + [joint.offset for joint in joints.values()], axis=0)
    outside = statistics.gaps(seen, trained).diagonal() > 0
    unscaled = (abs(scales) == 1).all()
    if unscaled and statistics.exceeds_radians(trained) and not statistics.exceeds_radians(read):
        text = (
            f"training had values up to {abs(trained).max():.3g}, which are not the robot's "
            f"radians; give each joint its `scale`, which for degrees is {_DEGREES}"
        )
        yield Finding("fault", key, text)
    elif outside.any() and not unscaled and not statistics.gaps(read, trained).diagonal().any():
        text = "its joints are in training's range only without their `scale`; take that away"
        yield Finding("fault", key, text)
    elif statistics.contradicts_order(seen, trained):
        order = [names[index] for index in statistics.best_order(seen, trained)]
        wrong = [name for name, is_outside in zip(names, outside, strict=True) if is_outside]
        text = (
            f"{listing(wrong)} are always outside the training range, and fit in another order: "
            f"{listing(order, 64)}. Correct the order of the joints or, if it is right, move the "
            "arm to where it was in training"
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


def _check_gripper(gripper: Gripper, trained: np.ndarray) -> Iterator[Finding]:
    low, high = sorted((gripper.model_open, gripper.model_closed))
    slack = _GRIPPER_SLACK * (high - low)
    text = (
        f"the model gets {low:g} to {high:g} from it, and training had {trained[0]:.3g} to "
        f"{trained[1]:.3g}; check `model_open` and `model_closed`"
    )
    if trained[1] - trained[0] > 4 * (high - low):
        yield Finding("fault", gripper.joint, text)
    elif abs(trained - (low, high)).max() > slack:
        yield Finding("note", gripper.joint, text)


def _check_actions(binding: Binding, training: TrainingData) -> Iterator[Finding]:
    """An absolute action that holds positions has about the range of the state."""
    profile = binding.profile
    level: Level = "fault" if profile.driven_arms else "note"
    arms = {name for arm in profile.arms for name in arm.joints}
    for action, joints in profile.action_keys.items():
        if action in binding.embodiment.relative_keys or action in binding.other_actions:
            continue
        state = next((key for key, own in profile.keys.items() if list(own) == list(joints)), "")
        if not arms.isdisjoint(joints) and statistics.are_unlike(training, state, action):
            text = (
                f"in training its range was quite unlike that of the state `{state}`, so it holds "
                "no positions of these joints, but perhaps velocities, steps or a pose; use a "
                "checkpoint that was trained on joint positions"
            )
            yield Finding(level, f"action {action}", text)
