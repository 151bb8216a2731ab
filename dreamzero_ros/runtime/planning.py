"""Settling how the model is held and run on the devices at hand, before any weight is read."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from dreamzero_ros.model.memory import GIB, Footprint
from dreamzero_ros.model.networks import Networks
from dreamzero_ros.model.versions import has_torchao, torch_is_at_least, torchao_command
from dreamzero_ros.runtime.attention import try_sage
from dreamzero_ros.runtime.card import Card, host_bytes, read_card
from dreamzero_ros.runtime.compilation import compiler_problem
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.runtime import MemoryPlan, Runtime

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
    picture: tuple[int, int],
    devices: Sequence[torch.device],
    branches: int,
) -> RunPlan:
    """Plan a skeleton, given the size of its canvas, for so many CFG branches on `devices`."""
    check_runtime(runtime, devices[0])
    warnings: list[str] = []
    mode = _choose_compilation(runtime, devices, networks.dtype, warnings.append)
    footprints = [Footprint(networks, MemoryPlan(), picture, not i) for i in range(len(devices))]
    attention, mode = _choose_attention(runtime, mode, footprints[0], devices, warnings.append)
    # The cards are read last, because those trials load libraries into their memory.
    cards = [card for device in devices if (card := read_card(device))]
    cards[1:] = [replace(card, free=card.free - _SECOND_CONTEXT) for card in cards[1:]]
    own_branches = 1 if devices[1:] else branches
    memory = choose_memory(
        runtime, mode != "none", footprints, cards, own_branches, warnings.append
    )
    if cards and torch_is_at_least("2.9") and not torch_is_at_least("2.10"):
        warnings.append("torch 2.9 is reported to encode video slowly in bfloat16; prefer another")

    footprints = [replace(footprint, plan=memory) for footprint in footprints]
    budgets = [card.free for card in cards] or [host_bytes() // 2] * len(devices)
    with_decoding = [budgets[0] - footprints[0].decoding, *budgets[1:]]
    sessions = max(1, _sessions(footprints, budgets))
    beside = _sessions(footprints, with_decoding, own_branches) if cards else sessions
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
    welcome = runtime.attention == "auto" and runtime.realtime and devices[0].type == "cuda"
    if not asked and not welcome:
        return runtime.attention, mode
    networks = footprint.networks
    backbone = footprint.networks.config.backbone
    queries = backbone.num_frame_per_block * footprint.frame_tokens
    keys = backbone.window_frames * footprint.frame_tokens
    heads = (backbone.num_heads, backbone.head_dim)
    trials = [try_sage(device, networks.dtype, queries, keys, heads) for device in devices]
    problem = next((trial.problem for trial in trials if trial.problem), "")
    if not problem and not asked and any(trial.slower for trial in trials):
        problem = "SageAttention is slower than torch's attention on this card"
    if not problem and mode == "graphs" and not all(trial.replays for trial in trials):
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


def choose_memory(
    runtime: Runtime,
    compiled: bool,
    footprints: Sequence[Footprint],
    cards: Sequence[Card],
    branches: int,
    warn: Warn,
) -> MemoryPlan:
    """Choose one memory plan for all cards, so that both CFG branches round alike.

    On a CPU, `cards` is empty.
    """
    networks = footprints[0].networks
    auto = runtime.memory == "auto"
    if not cards:
        plan = MemoryPlan() if auto else MemoryPlan.parse(runtime.memory)
        _check_format(plan, networks, None, compiled)
        return plan
    oldest = min(cards, key=lambda card: card.capability)
    if auto:
        candidates = _candidates(runtime.realtime, compiled, networks, oldest, warn)
    else:
        candidates = [MemoryPlan.parse(runtime.memory)]
    if oldest.unified:
        if not auto and candidates[0].offload:
            warn(f"{oldest.name} shares the host's memory, so nothing is offloaded")
        candidates = [replace(plan, offload=False) for plan in candidates]
    plan = _first_that_fits(candidates, footprints, cards, branches, auto)
    _check_format(plan, networks, oldest, compiled)
    if (host := replace(footprints[0], plan=plan).host) > host_bytes():
        raise DreamZeroError(
            f"the memory plan {plan} keeps {host / GIB:.1f} GiB in host memory, but the computer "
            f"has {host_bytes() / GIB:.1f} GiB; add memory, or use a larger GPU or a server"
        )
    if plan.lossy and auto and not runtime.realtime:
        warn(f"only the memory plan {plan} fits. It quantizes, which changes the actions")
    if plan.weights and not compiled:
        warn(f"uncompiled, {plan.weights} saves memory but is slower than bfloat16")
    return plan


def _candidates(
    realtime: bool, compiled: bool, networks: Networks, card: Card, warn: Warn
) -> list[MemoryPlan]:
    """The memory plans that auto may choose, in the order of preference."""
    if realtime:
        narrow = MemoryPlan(weights=card.narrowest_format)
        problem = _format_problem(narrow, networks, card, compiled)
        if compiled and not problem:
            return [narrow, replace(narrow, offload=True), MemoryPlan(True, narrow.weights, True)]
        warn(f"realtime leaves out {narrow}, because it {problem or 'is slow uncompiled'}")
    # FP8 multiplies in 8 bits, where int8 widens each weight again for each product.
    fp8 = compiled and not _format_problem(MemoryPlan(weights="fp8"), networks, card, compiled)
    weights = "fp8" if fp8 else "int8"
    names = ("resident", "offload", "offload+cache8", f"offload+{weights}")
    return [MemoryPlan.parse(name) for name in (*names, f"offload+{weights}+cache8")]


def _first_that_fits(
    candidates: Sequence[MemoryPlan],
    footprints: Sequence[Footprint],
    cards: Sequence[Card],
    branches: int,
    auto: bool,
) -> MemoryPlan:
    for footprint, card in zip(footprints, cards, strict=True):
        needs = {plan: replace(footprint, plan=plan).total(branches) for plan in candidates}
        candidates = [plan for plan, need in needs.items() if need <= card.free]
        if not candidates:
            sizes = ", ".join(f"{plan} needs {need / GIB:.1f} GiB" for plan, need in needs.items())
            fix = "free the GPU, or use a larger one" if auto else "try memory: auto"
            raise DreamZeroError(f"the GPU has {card.free / GIB:.1f} GiB free, but {sizes}; {fix}")
    return candidates[0]


def _check_format(plan: MemoryPlan, networks: Networks, card: Card | None, compiled: bool) -> None:
    if problem := _format_problem(plan, networks, card, compiled):
        raise DreamZeroError(f"the memory plan {plan} {problem}")


def _format_problem(plan: MemoryPlan, networks: Networks, card: Card | None, compiled: bool) -> str:
    """What the plan's format of weights lacks, as the rest of a sentence."""
    kind = plan.weights
    backbone = networks.config.backbone
    if kind and not has_torchao():
        return f"needs torchao; run `{torchao_command()}`"
    if kind == "nvfp4" and not torch_is_at_least("2.10"):
        return "needs torch 2.10 or later; use fp8"
    multiple = 32 if card else 16
    if kind == "nvfp4" and (backbone.dim % multiple or backbone.ffn_dim % multiple):
        return f"needs a model whose widths are multiples of {multiple}; use fp8"
    if card is None:
        return ""
    bfloat16 = networks.dtype == torch.bfloat16
    if kind == "fp8" and not (card.has_fp8 and bfloat16):
        return "needs bfloat16 and a GPU of compute capability 8.9 or more; use int8"
    if kind == "nvfp4" and not (card.has_nvfp4 and bfloat16):
        return "needs bfloat16 and a GPU of compute capability 10 or more; use fp8 or w8a8"
    if kind == "w8a8" and not compiled:
        return "needs compilation on a GPU; use int8"
    return ""
