"""Runs on the null GPU as the node would, and prints what it counted as one line of JSON.

It warms up, and then runs two windows, new instructions of each length, a request with decoupled
noise, and video decoding that a chunk interrupts.
"""

import argparse
import json
import logging
import re
import threading
import time
from dataclasses import asdict, replace
from typing import Any

import nullgpu
import numpy as np
import torch
from torch._dynamo.utils import counters

from benchmarks.null_gpu.traffic import kernel_traffic
from dreamzero_ros import Observation
from dreamzero_ros.bench.sizes import load_random, skeleton
from dreamzero_ros.cli.common import add_model_options
from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.model.block import LayerContext
from dreamzero_ros.model.cache import BranchCache
from dreamzero_ros.model.device import device_guard
from dreamzero_ros.model.loading import choose_device
from dreamzero_ros.model.transformer import BatchPart
from dreamzero_ros.model.vae import Vae, VideoEncoder
from dreamzero_ros.policy.loading import Checkpoint
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.runtime.gpu_info import read_gpu_info
from dreamzero_ros.schema.errors import RefusedError
from dreamzero_ros.schema.observation import blank_observation
from dreamzero_ros.schema.options import ModelOptions
from dreamzero_ros.schema.parameters import from_values

INSTRUCTIONS = ("wave", "go " * 30, "go " * 120)
"""One for each length to which text is padded."""


def load(checkpoint: Checkpoint, options: ModelOptions, device: torch.device) -> Pipeline:
    plan = checkpoint.plan(options.runtime, [device])
    if plan.memory.offload:  # Host memory is real. The card never holds more than one such layer.
        del checkpoint.networks.text_encoder.encoder.block[2:]
    return load_random(checkpoint, device, plan)


def moving_observation(engine: LocalEngine, instruction: str) -> Observation:
    observation = blank_observation(engine.embodiment, instruction)
    for video in observation.images.values():
        video += np.arange(len(video), dtype=np.uint8)[:, None, None, None]
    return observation


def counted_chunk(engine: LocalEngine, instruction: str) -> dict[str, Any]:
    """Then it prepares the next one, as the node does while the arm moves."""
    observation, before = moving_observation(engine, instruction), nullgpu.counters()
    started = time.perf_counter()
    chunk = engine.infer(observation, restart=False)
    seconds, work = time.perf_counter() - started, nullgpu.counters() - before
    engine.prepare({view: video[:-1] for view, video in observation.images.items()})
    ahead = nullgpu.counters() - before - work
    sampling = engine.session.sampling
    steps, most = len(chunk.steps_ran), sampling.guided_steps
    return asdict(work) | {
        "pinned_bytes_for_next": ahead.pinned_bytes,
        "prefills": 1 if sampling.shared_cache or sampling.guidance == 1 else 2,
        "position": chunk.position,
        "steps": steps,
        "guided_steps": min(steps - 1, most or steps),
        "host_seconds": seconds,
    }


def decode_beside_a_chunk(engine: LocalEngine, pipeline: Pipeline, instruction: str) -> str:
    """The decoder waits in its largest layer, with all that it holds, until a chunk is done."""
    decode, outcome = engine.video_decoder(), []
    paused, resume, calls = threading.Event(), threading.Event(), iter(range(99))

    def pause(*_: object) -> None:
        if next(calls) == 2:  # By the third latent frame the decoder's state is complete.
            paused.set()
            resume.wait()

    def work() -> None:
        try:
            outcome.append(f"{len(decode())} images")
        except RefusedError:
            outcome.append("refused")
        finally:
            paused.set()

    layer = pipeline.networks.vae.autoencoder.decoder.up_blocks[-1].resnets[-1].conv2
    with layer.register_forward_pre_hook(pause):
        (thread := threading.Thread(target=work, daemon=True)).start()
        paused.wait()
        counted_chunk(engine, instruction)
        resume.set()
        thread.join()
    return outcome[0]


@torch.no_grad()
def compiled_traffic(checkpoint: Checkpoint, engine: LocalEngine) -> dict[str, Any]:
    """Bytes and launches of a block at each position, and of the VAE's first and later groups."""
    pipeline = engine.pipeline
    transformer, branch = pipeline.networks.transformer, engine.session.caches.branches[0]
    config, options = transformer.config, {"device": pipeline.networks.device}
    tokens = (
        config.backbone.num_frame_per_block * checkpoint.frame_tokens + config.action_horizon + 1
    )
    x = torch.zeros(1, tokens, config.backbone.dim, dtype=torch.bfloat16, **options)
    grid = (2, *(side // 2 for side in checkpoint.latent_size))
    _, modulation = transformer._embed_time(x.new_zeros(1, 1))
    own: BranchCache = branch.runner.cache
    figures: dict[str, Any] = {"block": {}, "vae": []}
    for position in range(1, config.backbone.window_frames, 2):
        places = [BatchPart(own, position)]
        context = transformer._context(modulation, places, grid, prefill=False)
        layer = (own.video[1], position * checkpoint.frame_tokens, own.text[1], own.image[1])
        before = nullgpu.counters()
        with kernel_traffic() as traffic:
            transformer.layers[1](x, context, [LayerContext(*layer)])
        figures["block"][position] = [traffic.bytes, (nullgpu.counters() - before).launches]
    encoder = VideoEncoder(pipeline.networks.vae)
    for count in (1, 4):
        canvases = [np.zeros((*pipeline.stitcher.canvas_size, 3), np.uint8)] * count
        video = pipeline.stitcher.network_input(canvases, pipeline.device, pipeline.dtype)
        with kernel_traffic() as traffic:
            encoder.push(video)
        figures["vae"].append(traffic.bytes)
    return figures


def recorded_graphs(engine: LocalEngine) -> int:
    caches = engine.session.caches
    runners = (branch.runner for branch in (*caches.branches, caches._shared) if branch)
    return sum(len(getattr(runner, "_graphs", ())) for runner in runners)


def run(size: str, options: ModelOptions) -> dict[str, Any]:
    device = choose_device(options.device)
    sampling = options.sampling
    checkpoint = skeleton(size, torch.bfloat16)
    free = read_gpu_info(device).free
    with nullgpu.generated_code() as sources:
        pipeline = load(checkpoint, options, device)
        engine = LocalEngine(pipeline, sampling)
        engine.warm_up()
    compilations, plans = counters["stats"]["unique_graphs"], nullgpu.plans()
    recordings = recorded_graphs(engine)
    windows = [counted_chunk(engine, INSTRUCTIONS[0]) for _ in range(8)]
    novel = [counted_chunk(engine, text) for text in (*INSTRUCTIONS[1:], "wave again")]
    decoupled = replace(sampling, video_final_noise=0.8)
    engine.session.step(moving_observation(engine, "wave again"), decoupled)
    late_plans = sum(
        len(built - plans.get(thread, set())) for thread, built in nullgpu.plans().items()
    )
    late_compilations = counters["stats"]["unique_graphs"] - compilations
    peak = nullgpu.peak_memory(device.index or 0)
    video = decode_beside_a_chunk(engine, pipeline, "wave again")
    with device_guard(device):
        traffic = compiled_traffic(checkpoint, engine) if pipeline.plan.compile != "none" else {}
    return {
        "plan": asdict(pipeline.plan),
        "free_bytes": free,
        "peak_bytes": peak,
        "peak_bytes_with_video": nullgpu.peak_memory(device.index or 0),
        "first_card_bytes": nullgpu.peak_memory(0),
        "compilations": compilations,
        "library_calls": sorted(
            set(re.findall(r"(?:extern_kernels|aten)\.(\w+)[.\w]*\(", "".join(sources)))
        ),
        "scalar_int8": any("_weight_int8pack_mm" in source for source in sources),
        "late_compilations": late_compilations,
        "late_recordings": recorded_graphs(engine) - recordings,
        "late_plans": late_plans,
        "math_attentions": nullgpu.counters().math_attentions,
        "windows": windows,
        "new_instructions": novel,
        "video": video,
        "traffic": traffic,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="14b")
    parser.add_argument(
        "--skip-vae-kernels", action="store_true", help="quicker, but their traffic is not counted"
    )
    add_model_options(parser)
    logging.basicConfig(format="%(relativeCreated)8d ms  %(message)s")
    logging.getLogger("dreamzero_ros").setLevel(logging.INFO)
    arguments = parser.parse_args()
    if arguments.skip_vae_kernels:
        Vae.encode_group = nullgpu.without_triton()(Vae.encode_group)
    print(json.dumps(run(arguments.size, from_values(ModelOptions, vars(arguments)))))


if __name__ == "__main__":
    main()
