"""Whether what a profile says of poses agrees with all that the checkpoint states of them."""

from collections.abc import Iterator

import numpy as np

from dreamzero_ros.robot.actions import Quantity, names_a_step, names_joints, quantity_of
from dreamzero_ros.robot.profile import Arm, Joint, Profile
from dreamzero_ros.robot.profile.conventions import Kind
from dreamzero_ros.schema import Embodiment, TrainingData
from dreamzero_ros.utils.rotations import FORM_OF_TYPE, family_of

LONGEST_STEP = 0.25
FURTHEST_POSE = 5.0
"""No hand steps or reaches so many metres, so larger values have another unit."""

LARGEST_ANGLE = 7.0
_WIDEST_GRIP = 1.5
"""A gripper's actions may span so many of the strokes that the profile gives it."""


def pose_keys(profile: Profile, kind: Kind) -> set[str]:
    """The keys of this kind that hold any value of a pose."""
    names = {name for arm in profile.pose_arms for name in arm.pose_names(kind)}
    return {key for key, own in _groups(profile, kind).items() if not names.isdisjoint(own)}


def pose_problems(
    profile: Profile, embodiment: Embodiment, training: TrainingData
) -> Iterator[str]:
    """What contradicts the checkpoint, given that the keys have its sizes."""
    for arm in profile.pose_arms:
        for kind in arm.pose_kinds:
            names = arm.pose_names(kind)
            for key, values in _groups(profile, kind).items():
                if not values.keys().isdisjoint(names):
                    yield from _meaning_problems(arm, kind, key, embodiment, training)
                if names[-1] in values:
                    yield from _rotation_problems(arm, kind, key, training)
            yield from _unit_problems(arm, kind, trained_ranges(profile, kind, training))
    ranges = trained_ranges(profile, "action", training)
    for gripper in profile.grippers if pose_keys(profile, "action") else ():
        stroke = abs(gripper.closed - gripper.open)
        if (own := ranges.get(gripper.joint)) is not None and np.ptp(own) > _WIDEST_GRIP * stroke:
            yield (
                f"training's actions for {gripper.joint} went far beyond its open and closed; "
                "give it `action_open` and `action_closed`"
            )


def _meaning_problems(
    arm: Arm, kind: Kind, key: str, embodiment: Embodiment, training: TrainingData
) -> Iterator[str]:
    quantity = quantity_of(key, 3, kind == "state")
    is_relative = key in embodiment.relative_keys
    are_steps = not is_relative and (key in training.steps or names_a_step(key))
    if quantity in (Quantity.VELOCITY, Quantity.EFFORT):
        yield f"the {kind} `{key}` is {quantity.value}, and no pose"
    elif names_joints(key):
        yield f"the {kind} `{key}` holds joints, so its {kind}_space is `joints`"
    elif arm.is_step(kind) and is_relative:
        yield f"the action `{key}` has the state added to it, so its action_space is `pose`"
    elif kind == "action" and not arm.is_step(kind) and are_steps:
        yield f"the action `{key}` holds steps, so its action_space is `pose_step`"


def _rotation_problems(arm: Arm, kind: Kind, key: str, training: TrainingData) -> Iterator[str]:
    """The order of axes or values may differ, since training works whatever the label says."""
    stated = training.rotations.get(f"{kind}.{key}", "")
    if (form := FORM_OF_TYPE.get(stated)) and family_of(form) != family_of(arm.form(kind)):
        yield f"the {kind} `{key}` has the rotation_type {stated}, so its rotation is {form}"


def _unit_problems(arm: Arm, kind: Kind, ranges: dict[str, np.ndarray]) -> Iterator[str]:
    is_step = arm.is_step(kind)
    largest = [abs(ranges.get(name, np.zeros(2))).max() for name in arm.pose_names(kind)]
    for found, most, unit in (
        (max(largest[:3]), LONGEST_STEP if is_step else FURTHEST_POSE, "m"),
        (max(largest[3:]), LARGEST_ANGLE, "rad"),
    ):
        if found > most:
            key = "step_units" if is_step else "pose_units"
            yield (
                f"training's {kind}s for {arm.tip_link} would reach {found:.3g} {unit}; give the "
                f"metres and radians that a value of 1 stands for, as `{key}`"
            )


def trained_ranges(profile: Profile, kind: Kind, training: TrainingData) -> dict[str, np.ndarray]:
    """The range that training had for each value, less any offset, in the robot's units."""
    statistics = training.state if kind == "state" else training.action
    return {
        name: ends / units.scale
        for key, own in _groups(profile, kind).items()
        if key in statistics and statistics[key].shape[1] == len(own)
        for (name, units), ends in zip(own.items(), statistics[key].T, strict=True)
    }


def _groups(profile: Profile, kind: Kind) -> dict[str, dict[str, Joint]]:
    return profile.keys if kind == "state" else profile.action_keys
