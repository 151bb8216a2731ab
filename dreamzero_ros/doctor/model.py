"""Whether the checkpoint is whole, fits the profile and fits the device."""

from collections.abc import Iterator
from dataclasses import replace

from dreamzero_ros.doctor import Finding
from dreamzero_ros.engine.options import EngineOptions
from dreamzero_ros.engine.remote import RemoteOptions
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import DreamZeroError, Embodiment
from dreamzero_ros.schema.runtime import Runtime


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
    from dreamzero_ros.model.kernels import check_runtime
    from dreamzero_ros.model.loading import choose_device, choose_dtype
    from dreamzero_ros.model.memory import GIB, check_plan, choose_plan, needed_bytes
    from dreamzero_ros.policy.loading import free_bytes

    devices = [choose_device(name.strip()) for name in (options.device or "auto").split(",")]
    dtype = choose_dtype(options.dtype, devices[0])
    pipeline = replace(options, device="meta", dtype=str(dtype), runtime=Runtime()).load()
    yield Finding("ok", options.source, "every tensor is there, in its shape")
    networks, picture = pipeline.networks, pipeline.stitcher.network_size
    branches = 1 if devices[1:] or options.sampling.guidance == 1 else 2
    for device in devices:
        try:
            check_runtime(options.runtime, device)
            free = free_bytes(device)
            plan = choose_plan(options.runtime.memory, networks, picture, branches, free)
            check_plan(plan, device, dtype)
        except DreamZeroError as error:
            yield Finding("fault", str(device), str(error))
            continue
        needed = needed_bytes(networks, plan, picture, branches)
        text = f"memory plan {plan} needs {needed / GIB:.1f} GiB"
        if free is None and networks.config.fit_for_hardware:
            fix = "a CPU takes minutes for a chunk; use a CUDA GPU, or a server"
            yield Finding("fault", str(device), f"{text}, and {fix}")
        elif plan.weights or plan.cache8:
            fix = "see what that costs with `dreamzero evaluate`"
            yield Finding("note", str(device), f"{text} and quantizes; {fix}")
        else:
            yield Finding("ok", str(device), text)
