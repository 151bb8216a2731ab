"""Timing chunks, and the two things that they are compared with in the same run."""

import math
import resource
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import WanTransformer3DModel

from dreamzero_ros.bench.stages import Costs, StageMeter, window_costs
from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.model.heads import PATCH
from dreamzero_ros.model.transformer import TEXT_ROWS
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.schema import Sampling

REFERENCE_PASSES = 18
"""The passes of the DiT that NVIDIA's code runs for a chunk."""


@dataclass(frozen=True)
class Timing:
    """The seconds of each stage: for a window's chunks, and for a chunk with a new instruction."""

    window: list[Costs]
    new_instruction: Costs
    peak_bytes: int
    """Reserved on a GPU, or else the most that the process has held."""
    batched: bool


def _clock(device: torch.device) -> float:
    # While a graph is being recorded nothing may wait, but the warm-up has recorded them all.
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def _fastest(work: Callable[[], object], device: torch.device) -> float:
    """The best of at least three runs, which is the comparison least in our favour."""
    times = list[float]()
    deadline = _clock(device) + 1.0
    while (before := _clock(device)) < deadline or len(times) < 3:
        work()
        times.append(_clock(device) - before)
    return min(times)


def time_chunks(pipeline: Pipeline, sampling: Sampling) -> Timing:
    """Warm a pipeline up, and time its chunks as the node would run them."""
    device = pipeline.device
    meter = StageMeter(lambda: _clock(device))
    engine = LocalEngine(replace(pipeline, stage=meter.stage), sampling)
    pipeline.texts.clear()
    engine.warm_up()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    window, new_instruction = window_costs(engine, meter, pauses=True)
    engine.close()
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    peak = torch.cuda.max_memory_reserved(device) if device.type == "cuda" else host
    return Timing(window, new_instruction, peak, pipeline.batcher.enabled)


def matrix_rate(skeleton: Pipeline, device: torch.device) -> float:
    """Operations a second in the model's largest product."""
    backbone = skeleton.networks.config.backbone
    dtype = skeleton.dtype
    frame_tokens = math.prod(skeleton.noise_shapes.video[2:]) // PATCH**2
    rows = (backbone.num_frame_per_block * frame_tokens, backbone.ffn_dim)
    x, weight = (torch.randn(count, backbone.dim, device=device, dtype=dtype) for count in rows)
    return 2 * x.numel() * len(weight) / _fastest(lambda: F.linear(x, weight), device)


@torch.no_grad()
def baseline_seconds(skeleton: Pipeline, device: torch.device) -> float:
    """The seconds of `REFERENCE_PASSES` through diffusers' Wan transformer at the same sizes."""
    networks = skeleton.networks
    backbone = networks.config.backbone
    options: dict[str, Any] = {"device": device, "dtype": networks.dtype}
    # Its blocks are alike, so a few are timed against one. All would not fit a small GPU.
    seconds = []
    for layers in (1, min(backbone.num_layers, 4) + (backbone.num_layers == 1)):
        with device:
            model = WanTransformer3DModel(
                num_attention_heads=backbone.num_heads,
                attention_head_dim=backbone.head_dim,
                in_channels=backbone.in_dim,
                out_channels=backbone.out_dim,
                text_dim=networks.sizes.text.width,
                freq_dim=backbone.freq_dim,
                ffn_dim=backbone.ffn_dim,
                num_layers=layers,
                image_dim=networks.sizes.image.width,
                added_kv_proj_dim=backbone.dim,
            )
        torch.nn.Module.to(model.eval(), networks.dtype)
        inputs = (
            torch.randn(1, backbone.in_dim, *skeleton.noise_shapes.video[1:], **options),
            torch.tensor([500], device=device),
            torch.randn(1, TEXT_ROWS, networks.sizes.text.width, **options),
            torch.randn(1, 257, networks.sizes.image.width, **options),
        )
        seconds.append(_fastest(partial(model, *inputs), device))
    per_layer = (seconds[1] - seconds[0]) / (layers - 1)
    return REFERENCE_PASSES * (seconds[0] + per_layer * (backbone.num_layers - 1))
