"""Choosing a memory plan: the first that fits every card, and whose products work there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from dreamzero_ros.model.driver import why_no_gpu
from dreamzero_ros.model.memory import GIB, Footprint
from dreamzero_ros.model.networks import Networks
from dreamzero_ros.model.versions import has_torchao, torch_is_at_least, torchao_command
from dreamzero_ros.runtime.gpu_info import GpuInfo
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.runtime import MemoryPlan, Runtime, not_lossless

_UNQUANTIZED_WEIGHTS = (MemoryPlan(), MemoryPlan(offload=True), MemoryPlan(True, cache8=True))


@dataclass(frozen=True)
class MemoryPlanner:
    """Chooses one plan for all cards, so that both CFG branches round alike."""

    footprints: Sequence[Footprint]
    gpus: Sequence[GpuInfo]
    branches: int
    compiled: bool
    probe: Callable[[str | None], str]
    """Tries a format of weights on the cards, and says what went wrong."""

    def choose(self, runtime: Runtime, warn: Callable[[str], None]) -> MemoryPlan:
        auto = runtime.memory == "auto"
        wanted = self._candidates(runtime) if auto else [MemoryPlan.parse(runtime.memory)]
        if self._oldest.unified:
            if not auto and wanted[0].offload:
                warn(f"{self._oldest.name} shares the host's memory, so nothing is offloaded")
            wanted = [replace(plan, offload=False) for plan in wanted]
        fix = "free the GPU, or use a larger one" if auto else "try memory: auto"
        fitting = self._fitting(wanted, fix)
        if runtime.lossless and fitting[0].lossy:
            raise not_lossless(f"the GPU has room only for the memory plan {fitting[0]}")
        plan = self._first_supported(fitting, warn)
        if plan.lossy and auto and not runtime.realtime:
            warn(f"only the memory plan {plan} fits. It quantizes, which changes the actions")
        if plan.weights and not self.compiled:
            warn(f"uncompiled, {plan.weights} saves memory but is slower than bfloat16")
        return plan

    @property
    def _oldest(self) -> GpuInfo:
        return min(self.gpus, key=lambda gpu: gpu.capability)

    def _candidates(self, runtime: Runtime) -> list[MemoryPlan]:
        """The plans that auto may choose, in the order of preference."""
        fast = [
            plan
            for kind in (self._oldest.fast_formats if runtime.realtime and self.compiled else ())
            for plan in (
                MemoryPlan(False, kind),
                MemoryPlan(True, kind),
                MemoryPlan(True, kind, cache8=True),
            )
        ]
        # FP8 multiplies in 8 bits, where int8 widens each weight again for each product.
        small = ("fp8", "int8") if self.compiled and self._oldest.has_fp8 else ("int8",)
        compact = [MemoryPlan(True, kind, cache8) for cache8 in (False, True) for kind in small]
        return [*fast, *_UNQUANTIZED_WEIGHTS, *compact]

    def _fitting(self, plans: Sequence[MemoryPlan], fix: str) -> list[MemoryPlan]:
        for footprint, gpu in zip(self.footprints, self.gpus, strict=True):
            needs = {plan: replace(footprint, plan=plan).total(self.branches) for plan in plans}
            plans = [plan for plan, need in needs.items() if need <= gpu.free]
            if not plans:
                sizes = ", ".join(f"{p} needs {need / GIB:.1f} GiB" for p, need in needs.items())
                raise DreamZeroError(
                    f"the GPU has {gpu.free / GIB:.1f} GiB free, but {sizes}; {fix}"
                )
        return list(plans)

    def _first_supported(
        self, plans: Sequence[MemoryPlan], warn: Callable[[str], None]
    ) -> MemoryPlan:
        networks = self.footprints[0].networks
        if problem := self.probe(None):
            raise DreamZeroError(
                f"a product in {str(networks.dtype).removeprefix('torch.')} {problem}; install a "
                f"build of torch that supports the {self._oldest.name}"
            )
        problems: dict[str | None, str] = {}
        for plan in plans:
            kind = plan.weights
            problem = _format_problem(kind, networks, self._oldest, self.compiled)
            if not (problem := problem or (self.probe(kind) if kind else "")):
                for text in problems.values():
                    warn(f"{text}. Taking {plan} in its place")
                return plan
            problems.setdefault(kind, f"the memory plan {plan} {problem}")
        raise DreamZeroError("; and ".join(problems.values()))


def plan_for_host(runtime: Runtime, networks: Networks) -> MemoryPlan:
    """The memory plan without a GPU, where auto saves nothing."""
    plan = MemoryPlan() if runtime.memory == "auto" else MemoryPlan.parse(runtime.memory)
    if problem := _format_problem(plan.weights, networks, None, compiled=False):
        raise DreamZeroError(f"the memory plan {plan} {problem}")
    return plan


def check_host(footprints: Sequence[Footprint], branches: int, size: int, on_gpu: bool) -> None:
    """Refuse a plan that needs more than a host's memory of this `size`."""
    needed = footprints[0].host
    if not on_gpu:
        needed += sum(footprint.total(branches) for footprint in footprints)
    if needed <= size:
        return
    text = f"{needed / GIB:.1f} GiB in host memory, but the computer has {size / GIB:.1f} GiB"
    if on_gpu:
        raise DreamZeroError(
            f"the memory plan {footprints[0].plan} keeps {text}; add memory, or use a larger GPU "
            "or a server"
        )
    cause = why_no_gpu()
    fix = f"No GPU can be used, because {cause}" if cause else "Set device to cuda"
    raise DreamZeroError(f"on the CPU, the model needs {text}. {fix}")


def _format_problem(
    kind: str | None, networks: Networks, gpu: GpuInfo | None, compiled: bool
) -> str:
    """What a format of weights is known to lack, as the rest of a sentence."""
    backbone = networks.config.backbone
    if kind and not has_torchao():
        return f"needs torchao; run `{torchao_command()}`"
    if kind == "nvfp4" and not torch_is_at_least("2.10"):
        return "needs torch 2.10 or later; use fp8"
    multiple = 32 if gpu else 16
    if kind == "nvfp4" and (backbone.dim % multiple or backbone.ffn_dim % multiple):
        return f"needs a model whose widths are multiples of {multiple}; use fp8"
    if gpu is None:
        return ""
    bfloat16 = networks.dtype == torch.bfloat16
    if kind == "fp8" and not (gpu.has_fp8 and bfloat16):
        return "needs bfloat16 and a GPU of compute capability 8.9 or more; use int8"
    if kind == "nvfp4" and not (gpu.has_nvfp4 and bfloat16):
        return "needs bfloat16 and a GPU of compute capability 10 or more; use fp8 or w8a8"
    if kind == "w8a8" and not compiled:
        return "needs compilation on a GPU; use int8"
    return ""
