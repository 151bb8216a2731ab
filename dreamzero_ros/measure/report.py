"""One run's figures. Counted and measured ones stay apart."""

import platform
from collections.abc import Callable, Mapping
from statistics import median
from typing import Any

import torch

from dreamzero_ros.measure import timing
from dreamzero_ros.measure.counting import count
from dreamzero_ros.measure.stages import TRANSFORMER_STAGES, mean
from dreamzero_ros.model.memory import GIB
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.schema import Sampling
from dreamzero_ros.schema.runtime import Runtime

FORMAT_VERSION = 1

_META = torch.device("meta")
_BRAKING = 0.25
"""Seconds that the motion node typically needs before a chunk's end."""


def measure(
    make: Callable[[torch.device, Runtime], Pipeline],
    device: torch.device,
    runtime: Runtime,
    levels: Mapping[str, Sampling],
) -> dict[str, Any]:
    """The first level's figures also stand at the top."""
    pipeline, results = make(device, runtime), {}
    dtype, plan, embodiment = pipeline.networks.dtype, pipeline.plan, pipeline.recipe.embodiment
    twin = Runtime(memory=str(plan))
    times = (
        {} if device == _META else {n: timing.time_chunks(pipeline, s) for n, s in levels.items()}
    )
    del pipeline
    machine: dict[str, Any] = {}
    if times:
        rate = timing.matrix_rate(skeleton := make(_META, twin), device)
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
        machine = {"hardware": name, "threads": torch.get_num_threads(), "torch": torch.__version__}
        machine |= {"matrix_tflop_per_second": rate / 1e12}
        machine |= {"baseline_seconds": timing.baseline_seconds(skeleton, device)}
    for level, sampling in levels.items():
        figures: dict[str, Any] = {"steps": sampling.steps}
        if sampling.steps != "dynamic" or not times:
            counted = count(make(_META, twin), sampling)
            figures |= {
                "tflop_per_chunk": sum(counted.flop.values()) / 1e12,
                "tflop_new_instruction": counted.new_instruction_flop / 1e12,
                "tflop_by_stage": {stage: flop / 1e12 for stage, flop in counted.flop.items()},
                "counted_weights_gib": counted.weight_bytes / GIB,
                "counted_peak_gib": counted.peak_bytes / GIB,
            }
        if times:
            figures |= _timed(
                times[level], figures, machine, (embodiment.horizon - 1) / embodiment.rate
            )
        results[level] = figures
    setup = {
        "version": FORMAT_VERSION,
        "device": str(device),
        "dtype": str(dtype).removeprefix("torch."),
    }
    setup |= {"memory": str(plan), "compile": runtime.compile, "attention": runtime.attention}
    return setup | machine | next(iter(results.values())) | {"levels": results}


def _timed(
    times: timing.Timing,
    counted: Mapping[str, Any],
    machine: Mapping[str, Any],
    chunk_seconds: float,
) -> dict[str, Any]:
    totals, stages = [sum(costs.values()) for costs in times.window], mean(times.window)
    novel = sum(times.new_instruction.values())
    transformer = sum(stages[stage] for stage in TRANSFORMER_STAGES)
    figures = {
        "median_seconds": median(totals),
        "worst_seconds": max(*totals, novel),
        "new_instruction_seconds": novel,
        "seconds_by_stage": stages,
        "transformer_over_baseline": transformer / machine["baseline_seconds"],
        "batched_guidance": times.batched,
        "measured_peak_gib": times.peak_bytes / GIB,
        "continuous": 2 * max(*totals, novel) + _BRAKING <= chunk_seconds,
    }
    if "tflop_by_stage" in counted:
        work = sum(counted["tflop_by_stage"][stage] for stage in TRANSFORMER_STAGES)
        figures["share_of_matrix_rate"] = work / transformer / machine["matrix_tflop_per_second"]
    return figures
