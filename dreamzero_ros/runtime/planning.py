"""Settling how the model is held and run on the devices at hand, before any weight is read."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from dreamzero_ros.model.memory import GIB, Footprint
from dreamzero_ros.model.networks import Networks
from dreamzero_ros.model.versions import torch_is_at_least
from dreamzero_ros.runtime.attention import probe_sage
from dreamzero_ros.runtime.compilation import compiler_problem
from dreamzero_ros.runtime.gpu_info import host_bytes, read_gpu_info
from dreamzero_ros.runtime.memory_plans import MemoryPlanner, check_host, plan_for_host
from dreamzero_ros.runtime.probes import library_bytes, matmul_problem
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.runtime import MemoryPlan, PlanSummary, Runtime

_SECOND_CONTEXT = GIB // 2
"""For the CUDA context that the second GPU's process has yet to make. A guess."""

_log = logging.getLogger("dreamzero_ros")

Warn = Callable[[str], None]


@dataclass(frozen=True)
class RunPlan:
    """A `Runtime` with nothing left to choose. Only `attention` may still be auto: torch's own."""

    memory: MemoryPlan = MemoryPlan()  # noqa: RUF009
    compile: str = "none"
    attention: str = "auto"
    needed: int = 0
    """Bytes on the first device, with one session."""
    sessions: int = 1
    """How many sessions fit, each with both CFG branches."""
    sessions_beside_decoding: int = 1
    """How many fit while the predicted video is decoded."""
    warnings: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"memory {self.memory}, compile {self.compile}, attention {self.attention}"

    @property
    def summary(self) -> PlanSummary:
        sage = self.attention == "sage"
        exact = not (self.memory.lossy or sage)
        name = f"{self.memory}{'+sage' * sage}, {'exact' if exact else 'quantized'}"
        return PlanSummary(name, exact)

    def log(self) -> None:
        _log.info(f"plan: {self}; about {self.needed / GIB:.1f} GiB")
        for warning in self.warnings:
            _log.warning(warning)


def check_runtime(runtime: Runtime, device: torch.device) -> None:
    """Refuse what this kind of device can never do."""
    if device.type == "meta" and runtime.compile not in ("auto", "none"):
        raise DreamZeroError("nothing can be compiled for the meta device; set compile to none")
    if device.type != "cuda" and runtime.compile == "graphs":
        raise DreamZeroError("compile: graphs needs a CUDA GPU; choose blocks or none")
    if device.type != "cuda" and runtime.attention in ("cudnn", "efficient", "sage"):
        raise DreamZeroError(f"attention: {runtime.attention} needs a CUDA GPU; choose auto")


def make_plan(
    runtime: Runtime,
    networks: Networks,
    image: tuple[int, int],
    devices: Sequence[torch.device],
    branches: int,
) -> RunPlan:
    """Plan a skeleton, given the size of its canvas, for so many CFG branches on `devices`."""
    check_runtime(runtime, devices[0])
    warnings: list[str] = []
    mode = _choose_compilation(runtime, devices, networks.dtype, warnings.append)
    footprints = [Footprint(networks, MemoryPlan(), image, not i) for i in range(len(devices))]
    attention, mode = _choose_attention(runtime, mode, footprints[0], devices, warnings.append)
    # The cards are read last, because those probes load libraries into their memory.
    gpus = [
        replace(gpu, free=gpu.free + library_bytes[device] - _SECOND_CONTEXT * bool(index))
        for index, device in enumerate(devices)
        if (gpu := read_gpu_info(device))
    ]
    own_branches = 1 if devices[1:] else branches

    def probe(kind: str | None) -> str:
        problems = (matmul_problem(device, networks.dtype, kind, mode) for device in devices)
        return next(filter(None, problems), "")

    if gpus:
        planner = MemoryPlanner(footprints, gpus, own_branches, mode != "none", probe)
        memory = planner.choose(runtime, warnings.append)
    else:
        memory = plan_for_host(runtime, networks)
    footprints = [replace(footprint, plan=memory) for footprint in footprints]
    if devices[0].type != "meta":
        check_host(footprints, own_branches, host_bytes(), on_gpu=bool(gpus))
    if gpus and torch_is_at_least("2.9") and not torch_is_at_least("2.10"):
        warnings.append("torch 2.9 is reported to encode video slowly in bfloat16; prefer another")

    budgets = [gpu.free for gpu in gpus] or [host_bytes() // 2] * len(devices)
    with_decoding = [budgets[0] - footprints[0].decoding, *budgets[1:]]
    sessions = max(1, _sessions(footprints, budgets))
    beside = _sessions(footprints, with_decoding, own_branches) if gpus else sessions
    needed = footprints[0].total(own_branches)
    return RunPlan(memory, mode, attention, needed, sessions, beside, tuple(warnings))


def _sessions(footprints: Sequence[Footprint], budgets: Sequence[int], branches: int = 2) -> int:
    """How many sessions fit all devices. With two devices, each holds one CFG branch."""
    branches = 1 if footprints[1:] else branches
    pairs = zip(footprints, budgets, strict=True)
    return max(0, min(1 + (free - p.total(branches)) // p.session(branches) for p, free in pairs))


def _choose_compilation(
    runtime: Runtime, devices: Sequence[torch.device], dtype: torch.dtype, warn: Warn
) -> str:
    """The mode of compilation. If compiling fails here, auto falls back to none."""
    default = "graphs" if devices[0].type == "cuda" else "none"
    mode = default if runtime.compile == "auto" else runtime.compile
    problems = (compiler_problem(device, dtype) for device in devices if mode != "none")
    if not (problem := next(filter(None, problems), "")):
        return mode
    needs = "Triton, a C compiler and Python's headers" if default != "none" else "a C++ compiler"
    text = f"compilation does not work here ({problem}); it needs {needs}"
    if runtime.compile != "auto":
        raise DreamZeroError(f"{text}. Install them, or set compile to none")
    warn(f"{text}. Running uncompiled, which is slower")
    return "none"


def _choose_attention(
    runtime: Runtime, mode: str, footprint: Footprint, devices: Sequence[torch.device], warn: Warn
) -> tuple[str, str]:
    """The attention kernel, and the mode of compilation that it allows."""
    asked = runtime.attention == "sage"
    preferred = runtime.attention == "auto" and runtime.realtime and devices[0].type == "cuda"
    if not asked and not preferred:
        return runtime.attention, mode
    networks = footprint.networks
    backbone = networks.config.backbone
    queries = backbone.num_frame_per_block * footprint.frame_tokens
    keys = backbone.window_frames * footprint.frame_tokens
    heads = (backbone.num_heads, backbone.head_dim)
    probes = [probe_sage(device, networks.dtype, queries, keys, heads) for device in devices]
    problem = next((probe.problem for probe in probes if probe.problem), "")
    if not problem and not asked and any(probe.slower for probe in probes):
        problem = "SageAttention is slower than torch's attention on this card"
    if not problem and mode == "graphs" and not all(probe.replays for probe in probes):
        problem = "this SageAttention gives wrong values in a CUDA graph"
        if runtime.compile == "auto":
            warn(f"{problem}, so passes are not replayed as graphs")
            return "sage", "blocks"
    if not problem:
        return "sage", mode
    if asked:
        raise DreamZeroError(f"attention: sage cannot be used, because {problem}; choose auto")
    warn(f"attention stays in 16 bits, because {problem}")
    return "auto", mode
