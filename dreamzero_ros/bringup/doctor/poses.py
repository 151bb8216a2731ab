"""Whether poses can be computed and followed on this robot, as it stands."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dreamzero_ros.bringup.conventions import check_conventions
from dreamzero_ros.bringup.findings import Finding, place_of
from dreamzero_ros.bringup.survey import Survey
from dreamzero_ros.robot import statistics
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema import ProfileError
from dreamzero_ros.schema.errors import listing


def check_poses(survey: Survey, binding: Binding, data: Path | None) -> Iterator[Finding]:
    profile = binding.profile
    if not profile.pose_arms:
        return
    urdf = survey.texts.get(profile.description_topic, "")
    try:
        binding = binding.described(urdf)
    except ProfileError as error:
        place = place_of(profile, profile.pose_arms[0], "tip_link")
        yield Finding("fault", "poses", str(error), place)
        return
    if set(profile.joint_names) <= survey.joints.keys():
        yield from _check_posture(binding, {name: ends[0] for name, ends in survey.joints.items()})
    if data:
        yield from check_conventions(binding, urdf, data)
    else:
        text = "its convention is not tested; give training's data set as --data"
        yield from (Finding("note", hand.tip, text) for hand in binding.pose_arms)


def _check_posture(binding: Binding, positions: dict[str, float]) -> Iterator[Finding]:
    values = binding.poses(positions, positions)
    for hand in binding.pose_arms:
        if hand.arm.is_pose("action") and hand.follower(positions).is_singular:
            text = "the arm is at a singularity, where it follows no pose; send it home first"
            yield Finding("note", hand.tip, text)
        names = [name for name in hand.arm.pose_names("state") if name in binding.trained_poses]
        if not names:
            continue
        seen = np.tile([values[name] for name in names], (2, 1))
        trained = np.transpose([binding.trained_poses[name] for name in names])
        outside = [
            f"{name} is {values[name]:.3g} for {low:.3g} to {high:.3g}"
            for name, (low, high), gap in zip(
                names, trained.T, statistics.gaps(seen, trained).diagonal(), strict=True
            )
            if gap
        ]
        if outside:
            fix = "move it there, or check `base_link`, `tip_link` and `rotation`"
            yield Finding("note", hand.tip, f"it is outside training: {listing(outside)}; {fix}")
        else:
            yield Finding("ok", hand.tip, "its pose is within the training range")
