"""`dreamzero bench`."""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from dreamzero_ros.cli.common import Commands, add_model_options
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.options import ModelOptions
from dreamzero_ros.schema.parameters import from_values
from dreamzero_ros.schema.sampling import QUALITIES
from dreamzero_ros.utils.files import check_writable, replacing

SIZES = ("tiny", "small", "5b", "14b")

_ROWS = {
    "tflop_per_chunk": ("counted: TFLOP a chunk", ".4g"),
    "tflop_new_instruction": ("counted: TFLOP, new instruction", ".4g"),
    "tflop_by_stage": ("counted: TFLOP", ".3g"),
    "counted_weights_gib": ("counted: weights, GiB", ".2f"),
    "counted_peak_gib": ("counted: peak memory, GiB", ".2f"),
    "mean_seconds": ("measured: mean chunk, s", ".3f"),
    "worst_of_window_seconds": ("measured: worst chunk of a window, s", ".3f"),
    "worst_after_request_seconds": ("measured: of that, after a request, s", ".3f"),
    "new_instruction_seconds": ("measured: new instruction, s", ".3f"),
    "seconds_by_stage": ("measured: s", ".3f"),
    "share_of_matrix_rate": ("measured: share of the matrix rate", ".0%"),
    "chunk_over_baseline": ("measured: mean chunk / baseline", ".2f"),
    "transformer_over_baseline": ("measured: transformer / baseline", ".2f"),
    "measured_peak_gib": ("measured: peak memory, GiB", ".2f"),
    "batched_guidance": ("guidance was batched", ""),
    "continuous": ("allows continuous motion", ""),
}


def add_to(commands: Commands) -> None:
    parser = commands.add_parser(
        "bench",
        help="time a chunk, or count its work and memory",
        description="With --device meta nothing is run or allocated, so any size can be counted.",
    )
    parser.add_argument("--size", choices=SIZES, help="random weights, in place of a checkpoint")
    parser.add_argument("--embodiment", help="the robot's tag, if the checkpoint has several")
    parser.add_argument("--all-qualities", action="store_true", help="one column for each")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    add_model_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    import torch

    from dreamzero_ros.bench.report import Level, measure
    from dreamzero_ros.bench.sizes import random_pipeline
    from dreamzero_ros.engine.factory import LocalModel
    from dreamzero_ros.model.loading import choose_device, choose_devices, choose_dtype
    from dreamzero_ros.policy.pipeline import Pipeline
    from dreamzero_ros.schema.runtime import Runtime

    options = from_values(ModelOptions, vars(arguments))
    first, *second = (options.device or "auto").split(",")
    if bool(arguments.size) == bool(arguments.checkpoint):
        raise DreamZeroError("give either --size or --checkpoint")
    of_checkpoints = ("base", "tokenizer", "embodiment", "revision")
    if arguments.size and (second or any(getattr(arguments, name) for name in of_checkpoints)):
        raise DreamZeroError(
            "two devices, --base, --tokenizer, --embodiment and --revision need --checkpoint"
        )
    device = choose_device(first)
    dtype = choose_dtype(arguments.dtype, device)
    # `auto` stands for lossless, and is reported under that name wherever it is exact.
    every = [quality for quality in QUALITIES if quality != "lossless"]
    qualities = every if arguments.all_qualities else [arguments.quality or "auto"]
    levels = {}
    for quality in qualities:
        chosen = replace(options, quality=quality)
        levels[arguments.steps or quality] = Level(
            chosen.sampling, chosen.runtime, chosen.head_start
        )

    def make(place: torch.device, runtime: Runtime) -> Pipeline:
        if arguments.size:
            return random_pipeline(arguments.size, place, dtype, runtime)
        devices = choose_devices(options.device) if place == device else [place]
        names = ",".join(map(str, devices))
        reading = replace(
            options,
            device=names,
            dtype=str(dtype),
            memory=runtime.memory,
            compile=runtime.compile,
            attention=runtime.attention,
        )
        checkpoint = LocalModel.of(reading, embodiment=arguments.embodiment).read()
        return Pipeline.from_checkpoint(checkpoint, devices, checkpoint.plan(runtime, devices))

    if arguments.json:
        check_writable(arguments.json)
    report = {"model": arguments.size or arguments.checkpoint} | measure(make, device, levels)
    _print(report)
    if arguments.json:
        with replacing(arguments.json) as draft:
            draft.write_text(json.dumps(report, indent=1) + "\n")
    return 0


def _print(report: dict[str, Any]) -> None:
    print("{model} on {device} in {dtype}".format(**report))
    for name, level in report["levels"].items():
        print(name + ": memory {memory}, compile {compile}, attention {attention}".format(**level))
    if "hardware" in report:
        print(
            "{hardware}, {threads} threads: matrix products at {matrix_tflop_per_second:.3g} "
            "TFLOP/s; "
            "the baseline's 18 passes take {baseline_seconds:.3f} s".format(**report)
        )
    columns = report["levels"].values()
    print(f"{'':38}" + "".join(f"{level:>10}" for level in report["levels"]))
    for key, (title, style) in _ROWS.items():
        rows = {title: [column[key] for column in columns]} if key in report else {}
        if key.endswith("by_stage") and rows:
            rows = {
                f"  {title}, {stage}": [part[stage] for part in rows[title]]
                for stage in report[key]
            }
        for name, values in rows.items():
            if any(value is False or value for value in values):
                print(f"{name:38}" + "".join(f"{format(value, style):>10}" for value in values))
