"""One run's figures. Counted and measured ones stay apart."""

import gc
import platform
from collections.abc import Callable, Mapping
from itertools import groupby
from statistics import fmean, median
from typing import Any, NamedTuple

import torch

from dreamzero_ros.bench import timing
from dreamzero_ros.bench.counting import count
from dreamzero_ros.bench.stages import TRANSFORMER_STAGES, mean
from dreamzero_ros.model.device import device_guard
from dreamzero_ros.model.memory import GIB
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.runtime.planning import RunPlan
from dreamzero_ros.schema import Sampling
from dreamzero_ros.schema.runtime import Runtime

FORMAT_VERSION = 1

_META = torch.device("meta")
_BRAKING = 0.25
"""Seconds that the motion node typically needs before a chunk's end."""


class Level(NamedTuple):
    """One column of the report."""

    sampling: Sampling
    runtime: Runtime
    head_start: bool


Loader = Callable[[torch.device, Runtime], Pipeline]
"""Loads the model that is measured."""


def measure(load: Loader, device: torch.device, levels: Mapping[str, Level]) -> dict[str, Any]:
    """Count each level, and time it unless `device` is meta. Returns the report's JSON.

    The first level's figures also stand at its top.
    """
    plans: dict[str, RunPlan] = {}
    times: dict[str, timing.Timing] = {}
    for runtime, names in groupby(levels, key=lambda name: levels[name].runtime):
        pipeline = load(device, runtime)
        for name in names:
            plans[name] = pipeline.plan
            if device != _META:
                times[name] = timing.time_chunks(pipeline, levels[name].sampling)
        del pipeline
        gc.collect()  # The next model needs its memory.
    skeleton = load(_META, Runtime())
    machine = _machine(skeleton, device) if times else {}
    embodiment = skeleton.embodiment
    results = {}
    for name, (sampling, _, head_start) in levels.items():
        plan = plans[name]
        figures: dict[str, Any] = {"steps": sampling.steps, "guided_steps": sampling.guided_steps}
        figures |= {"memory": str(plan.memory), "compile": plan.compile}
        figures |= {"attention": plan.attention}
        if sampling.steps != "dynamic" or not times:
            figures |= count(load(_META, Runtime(memory=str(plan.memory))), sampling)
        if times:
            chunk_seconds = (embodiment.horizon - 1) / embodiment.rate
            figures |= _timed(times[name], figures, machine, chunk_seconds, head_start)
        results["lossless" if name == "auto" and plan.summary.exact else name] = figures
    setup = {
        "version": FORMAT_VERSION,
        "device": str(device),
        "dtype": str(skeleton.networks.dtype).removeprefix("torch."),
    }
    return setup | machine | next(iter(results.values())) | {"levels": results}


def _machine(skeleton: Pipeline, device: torch.device) -> dict[str, Any]:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    with device_guard(device):
        return {
            "hardware": name,
            "threads": torch.get_num_threads(),
            "torch": torch.__version__,
            "matrix_tflop_per_second": timing.matrix_rate(skeleton, device) / 1e12,
            "baseline_seconds": timing.baseline_seconds(skeleton, device),
        }


def _timed(
    times: timing.Timing,
    counted: Mapping[str, Any],
    machine: Mapping[str, Any],
    chunk_seconds: float,
    head_start: bool,
) -> dict[str, Any]:
    totals = [sum(costs.values()) for costs in times.window]
    # A head start leaves only these stages until after the request.
    waits = [c["denoising"] + c["other"] for c in times.window] if head_start else totals
    stages = mean(times.window)
    new_instruction = sum(times.new_instruction.values())
    transformer = sum(stages[stage] for stage in TRANSFORMER_STAGES)
    figures = {
        "median_seconds": median(totals),
        "mean_seconds": fmean(totals),
        "worst_of_window_seconds": max(totals),
        "worst_after_request_seconds": max(waits),
        "worst_seconds": max(*totals, new_instruction),
        "new_instruction_seconds": new_instruction,
        "seconds_by_stage": stages,
        "chunk_over_baseline": fmean(totals) / machine["baseline_seconds"],
        "transformer_over_baseline": transformer / machine["baseline_seconds"],
        "batched_guidance": times.batched,
        "measured_peak_gib": times.peak_bytes / GIB,
        "continuous": max(2 * max(waits), new_instruction) + _BRAKING <= chunk_seconds,
    }
    if "tflop_by_stage" in counted:
        work = sum(counted["tflop_by_stage"][stage] for stage in TRANSFORMER_STAGES)
        figures["share_of_matrix_rate"] = work / transformer / machine["matrix_tflop_per_second"]
    return figures
