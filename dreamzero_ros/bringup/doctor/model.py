"""Whether the checkpoint is whole, and fits the device."""

from collections.abc import Iterator

from dreamzero_ros.bringup.findings import Finding
from dreamzero_ros.engine.factory import LocalModel
from dreamzero_ros.engine.remote import RemoteModel
from dreamzero_ros.schema.errors import DreamZeroError, NotDownloadedError


def check_model(model: LocalModel | RemoteModel) -> Iterator[Finding]:
    if isinstance(model, LocalModel):
        try:
            # A missing prompt must not hide what else is wrong with the checkpoint.
            prompted = model.with_prompt("{instruction}") if model.lacks_prompt() else model
            yield from _check_weights(prompted)
        except DreamZeroError as error:
            yield Finding("fault", model.source, str(error))
    if not model.describe().hardware_allowed:
        text = "it was made for tests or the demo; use another to move hardware"
        yield Finding("note", model.source, text)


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
