"""Whether the checkpoint is whole, fits the profile and fits the device."""

from collections.abc import Iterator

from dreamzero_ros.doctor import Finding
from dreamzero_ros.engine.choosing import LocalModel
from dreamzero_ros.engine.remote import RemoteModel
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import CheckpointError, DreamZeroError, Embodiment, ProfileError


def check_model(
    model: LocalModel | RemoteModel, profile: Profile
) -> tuple[list[Finding], Embodiment | None]:
    """Returns the findings, and what the model needs from a robot if the profile fits that."""
    findings: list[Finding] = []
    subject = model.source
    try:
        embodiment = model.describe()
        findings += _check_weights(model) if isinstance(model, LocalModel) else []
        subject = "profile"
        fitting = Binding(profile, embodiment).embodiment
    except DreamZeroError as error:
        return [*findings, Finding("fault", subject, str(error))], None
    findings.append(Finding("ok", subject, f"it fits {model.source}, for {embodiment.tag}"))
    if profile.control_rate != embodiment.rate:
        text = (
            f"control_rate is {profile.control_rate:g} Hz; set it to training's {embodiment.rate:g}"
        )
        findings.append(Finding("note", subject, text))
    if not embodiment.hardware_allowed:
        text = "it was made for tests or the demo; use another to move hardware"
        findings.append(Finding("note", model.source, text))
    return findings, fitting


def _check_weights(model: LocalModel) -> Iterator[Finding]:
    """Check the tensors and the device's room for them. Only the files' headers are read."""
    from dreamzero_ros.model.loading import choose_devices
    from dreamzero_ros.model.memory import GIB

    devices = choose_devices(model.options.device)
    device = devices[0]
    try:
        checkpoint = model.read(model.branches)
        plan = checkpoint.plan(model.options.runtime, devices, model.branches)
    except (CheckpointError, ProfileError):
        raise
    except DreamZeroError as error:
        yield Finding("fault", str(device), str(error))
        return
    yield Finding("ok", model.source, "every tensor is there, in its shape")
    text = f"the plan is {plan}, and needs {plan.needed / GIB:.1f} GiB"
    if device.type != "cuda" and checkpoint.networks.config.fit_for_hardware:
        fix = "a CPU takes minutes for a chunk; use a CUDA GPU, or a server"
        yield Finding("fault", str(device), f"{text}; {fix}")
    elif plan.memory.lossy:
        fix = "see what that costs with `dreamzero evaluate`"
        yield Finding("note", str(device), f"{text}. It quantizes; {fix}")
    else:
        yield Finding("ok", str(device), text)
    for warning in plan.warnings:
        yield Finding("note", str(device), warning)
