"""Whether the checkpoint is whole, fits the profile and fits the device."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from dreamzero_ros.bringup.doctor import Finding
from dreamzero_ros.engine.factory import LocalModel
from dreamzero_ros.engine.remote import RemoteModel
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import DreamZeroError, Embodiment, ProfileError
from dreamzero_ros.schema.errors import NotDownloadedError
from dreamzero_ros.schema.training import TrainingData


class ModelCheck(NamedTuple):
    """The findings about a model, and what is known of it for the checks that follow."""

    findings: list[Finding]
    embodiment: Embodiment | None = None
    binding: Binding | None = None
    """None if the profile does not fit."""
    training: TrainingData = TrainingData()


def check_model(model: LocalModel | RemoteModel, profile: Profile | None) -> ModelCheck:
    """Check all that can be checked. `profile` is None if it could not be read."""
    try:
        embodiment = model.describe()
        training = model.training_data()
    except DreamZeroError as error:
        return ModelCheck([Finding("fault", model.source, str(error))])
    findings: list[Finding] = []
    if isinstance(model, LocalModel):
        try:
            # A missing prompt must not hide what else is wrong with the checkpoint.
            prompted = model.with_prompt("{instruction}") if model.lacks_prompt() else model
            findings += _check_weights(prompted)
        except DreamZeroError as error:
            findings.append(Finding("fault", model.source, str(error)))
    if not embodiment.hardware_allowed:
        text = "it was made for tests or the demo; use another to move hardware"
        findings.append(Finding("note", model.source, text))
    if profile is None:
        return ModelCheck(findings, embodiment)
    binding = None
    try:
        binding = Binding(profile, embodiment, training.rotations)
        findings += _check_fit(binding, model.source)
    except ProfileError as error:
        findings.append(Finding("fault", "profile", str(error)))
    return ModelCheck(findings, embodiment, binding, training)


def check_prompt(model: LocalModel | RemoteModel) -> Iterator[Finding]:
    """Say so if the profile lacks a prompt that it needs. The model must have been described."""
    if model.lacks_prompt():
        text = (
            f"no prompt is known for {model.describe().tag}, and no checkpoint stores it; copy the "
            'sentence from your training code, as in `prompt: "A video shows that a robot '
            '{instruction}"`'
        )
        yield Finding("fault", "profile", text)


def _check_fit(binding: Binding, source: str) -> Iterator[Finding]:
    profile = binding.profile
    if binding.problem:
        yield Finding("fault", "profile", binding.problem)
        return
    yield Finding("ok", "profile", f"it fits {source}, for {binding.embodiment.tag}")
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


def _check_weights(model: LocalModel) -> Iterator[Finding]:
    """Check the tensors and the device's room for them. No weight is read or downloaded."""
    from dreamzero_ros.model.driver import why_no_gpu
    from dreamzero_ros.model.loading import choose_devices
    from dreamzero_ros.model.memory import GIB

    devices = choose_devices(model.options.device)
    device = devices[0]
    checkpoint = None
    try:
        checkpoint = model.read(fetch=False)
        yield Finding("ok", model.source, "every tensor is there, in its shape")
    except NotDownloadedError as absent:
        text = f"{absent}, so its tensors were not checked; the first start fetches them"
        yield Finding("note", model.source, text)
    try:
        plan = model.expected_plan(model.branches)
        if checkpoint:
            plan = checkpoint.plan(model.options.runtime, devices, model.branches)
    except DreamZeroError as error:
        yield Finding("fault", str(device), str(error))
        return
    if plan is None:
        return
    text = f"the plan is {plan}, and needs {plan.needed / GIB:.1f} GiB"
    if device.type != "cuda" and model.describe().hardware_allowed:
        cause = why_no_gpu()
        fix = "a CPU takes minutes for a chunk; use a CUDA GPU, or a server"
        yield Finding("fault", str(device), f"{text}; {fix}" + f" ({cause})" * bool(cause))
    elif not plan.summary.exact:
        fix = "see what that costs with `dreamzero evaluate`"
        yield Finding("note", str(device), f"{text}. It quantizes; {fix}")
    else:
        yield Finding("ok", str(device), text)
    for warning in plan.warnings:
        yield Finding("note", str(device), warning)
