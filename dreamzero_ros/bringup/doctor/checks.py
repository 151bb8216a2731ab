"""All checks of a profile that need no weights. `doctor` reports them, and `init` obeys them."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from dreamzero_ros.bringup.doctor import joints, poses, topics
from dreamzero_ros.bringup.findings import Finding
from dreamzero_ros.bringup.survey import Survey
from dreamzero_ros.robot.actions import Quantity
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import Embodiment, ProfileError, TrainingData


def check_profile(
    profile: Profile,
    survey: Survey,
    embodiment: Embodiment | None,
    training: TrainingData,
    data: Path | None = None,
) -> Iterator[Finding]:
    """Judge a profile by the survey that was made for it, and by the model if that is known."""
    binding = None
    if embodiment:
        try:
            binding = Binding(profile, embodiment, training)
            yield from _check_fit(binding)
        except ProfileError as error:
            yield Finding("fault", "profile", str(error))
    yield from topics.check_types(survey, profile)
    yield from topics.check_cameras(survey, profile, embodiment)
    yield from topics.check_joints(survey, profile)
    yield from joints.check_ranges(survey, profile)
    yield from joints.check_limits(survey, profile)
    if binding:
        yield from joints.check_statistics(survey, binding)
        yield from poses.check_poses(survey, binding, data)
    yield from survey.findings


def _check_fit(binding: Binding) -> Iterator[Finding]:
    profile = binding.profile
    if binding.problem or Quantity.UNLIKE in binding.other_actions.values():
        yield Finding("fault", "profile", binding.problem or binding.remark)
        return
    yield Finding("ok", "profile", f"it fits the checkpoint, for {binding.embodiment.tag}")
    if binding.remark:
        yield Finding("note", "profile", binding.remark)
    arms = Counter(arm.key for arm in profile.arms)
    for key in sorted({gripper.key for gripper in profile.grippers} - set(profile.order or ())):
        if arms[key] > 1:
            text = (
                f"`{key}` is taken as all arms and then all grippers; if the data has each gripper "
                "after its arm, as ALOHA's does, give that as `order`"
            )
            yield Finding("note", "profile", text)
