"""Whether the checkpoint is whole, fits the profile and fits the device."""

from collections.abc import Iterator

from dreamzero_ros.doctor import Finding
from dreamzero_ros.engine.options import EngineOptions
from dreamzero_ros.engine.remote import RemoteOptions
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import CheckpointError, DreamZeroError, Embodiment, ProfileError


def check_model(
    options: EngineOptions | RemoteOptions, profile: Profile
) -> tuple[list[Finding], Embodiment | None]:
    """With what the model needs from a robot, if the profile fits that."""
    findings, fitting, subject = list[Finding](), None, options.source
    try:
        embodiment = options.describe()
        findings += _check_weights(options) if isinstance(options, EngineOptions) else []
        subject = "profile"
        fitting = Binding(profile, embodiment).embodiment
    except DreamZeroError as error:
        return [*findings, Finding("fault", subject, str(error))], None
    findings.append(Finding("ok", subject, f"it fits {options.source}, for {embodiment.tag}"))
    if profile.control_rate != embodiment.rate:
        text = (
            f"control_rate is {profile.control_rate:g} Hz; set it to training's {embodiment.rate:g}"
        )
        findings.append(Finding("note", subject, text))
    if not embodiment.hardware_allowed:
        text = "it was made for tests or the demo; use another to move hardware"
        findings.append(Finding("note", options.source, text))
    return findings, fitting


def _check_weights(options: EngineOptions) -> Iterator[Finding]:
    """Only the files' headers are read."""
    from dreamzero_ros.model.loading import choose_devices
    from dreamzero_ros.model.memory import GIB

    device = choose_devices(options.device)[0]
    try:
        pipeline = options.load(options.branches, weights=False)
    except (CheckpointError, ProfileError):
        raise
    except DreamZeroError as error:
        yield Finding("fault", str(device), str(error))
        return
    yield Finding("ok", options.source, "every tensor is there, in its shape")
    plan = pipeline.plan
    text = f"the plan is {plan}, and needs {plan.needed / GIB:.1f} GiB"
    if device.type != "cuda" and pipeline.networks.config.fit_for_hardware:
        fix = "a CPU takes minutes for a chunk; use a CUDA GPU, or a server"
        yield Finding("fault", str(device), f"{text}; {fix}")
    elif plan.memory.lossy:
        fix = "see what that costs with `dreamzero evaluate`"
        yield Finding("note", str(device), f"{text}. It quantizes; {fix}")
    else:
        yield Finding("ok", str(device), text)
    for warning in plan.warnings:
        yield Finding("note", str(device), warning)
