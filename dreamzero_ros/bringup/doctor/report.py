"""All that `dreamzero doctor` finds, in the order in which it says it."""

from collections.abc import Iterator
from pathlib import Path

from dreamzero_ros.bringup.doctor.checks import check_profile
from dreamzero_ros.bringup.doctor.model import check_model
from dreamzero_ros.bringup.findings import Finding, grouped
from dreamzero_ros.bringup.survey import Surveyor
from dreamzero_ros.engine.factory import choose_model
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.schema import DreamZeroError, ProfileError, TrainingData
from dreamzero_ros.schema.options import EngineOptions

_NO_PROMPT = (
    "no prompt is known for {tag}, and no checkpoint stores it; copy the sentence from your "
    'training code, as in `prompt: "A video shows that a robot {{instruction}}"`'
)


def examine(
    name: str, options: EngineOptions | None, survey_of: Surveyor, data: Path | None = None
) -> Iterator[Finding]:
    """Check the profile `name`, the model if there are `options`, and then the robot."""
    profile, mistakes = _read_profile(name)
    if data and not options:
        raise DreamZeroError("only a checkpoint tells what --data holds; give it, or a --server")
    if data and profile and not profile.pose_arms:
        raise DreamZeroError("--data has no effect without poses; leave it out")
    yield from mistakes
    embodiment = None
    training = TrainingData()
    if options is None:
        yield Finding("note", "model", "not checked; give --checkpoint or --server")
    else:
        model = choose_model(options, profile)
        try:
            embodiment, training = model.describe(), model.training_data()
        except DreamZeroError as error:
            yield Finding("fault", model.source, str(error))
        else:
            yield from check_model(model)
            if model.lacks_prompt() and not mistakes:
                yield Finding("fault", "profile", _NO_PROMPT.format(tag=embodiment.tag))
    if profile:
        yield from grouped(check_profile(profile, survey_of(profile), embodiment, training, data))


def _read_profile(name: str) -> tuple[Profile | None, list[Finding]]:
    """Load a profile or, if it has mistakes, as much of it as the other checks need."""
    try:
        return load_profile(name), []
    except ProfileError as error:
        findings = [Finding("fault", "profile", line.strip()) for line in str(error).splitlines()]
    try:
        profile = load_profile(name, sensing_only=True)
    except ProfileError:
        text = "the robot is not checked until these are corrected"
        return None, [*findings, Finding("note", "profile", text)]
    text = "its prompt, limits and outputs are not checked until these are corrected"
    return profile, [*findings, Finding("note", "profile", text)]
