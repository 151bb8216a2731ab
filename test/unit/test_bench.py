"""`dreamzero bench` counts what torch counts, and the full-size model meets its budgets."""

import json
from contextlib import ExitStack
from dataclasses import replace

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode, conv_flop_count

from dreamzero_ros import Sampling
from dreamzero_ros.bench.sizes import load_random, skeleton
from dreamzero_ros.bench.stages import StageMeter, window_costs
from dreamzero_ros.cli import main
from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.model.loading import stored_shapes
from dreamzero_ros.model.memory import GIB, Footprint
from dreamzero_ros.runtime.planning import RunPlan
from dreamzero_ros.schema.observation import blank_observation
from dreamzero_ros.schema.runtime import MemoryPlan
from support.reference import RANDOM_CHECKPOINT, REFERENCE, load_pipeline, needs_shared


def bench(folder, *options):
    assert main(["bench", "--json", str(folder / "bench.json"), *map(str, options)]) == 0
    return json.loads((folder / "bench.json").read_text())


@needs_shared
@pytest.mark.parametrize("size", ["14b", "5b"])
def test_the_sizes_are_the_real_ones(size):
    manifest = json.loads((REFERENCE / "real" / f"manifest-{size}.json").read_text())
    networks = skeleton(size, torch.bfloat16).networks
    used = {
        key: tuple(shape) for key, shape in manifest.items() if not key.startswith(networks.unused)
    }
    assert stored_shapes(networks) == used


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("quality", "memory", "tflop", "gib"),
    [
        ("lossless", "offload", 875, 40),
        ("fast", "offload+int8+cache8", 460, 22),
        ("fastest", "offload+int8+cache8", 275, 22),
    ],
)
def test_the_14b_model_keeps_to_its_counted_budgets(quality, memory, tflop, gib, tmp_path):
    report = bench(
        tmp_path, "--size", "14b", "--device", "meta", "--quality", quality, "--memory", memory
    )
    assert tflop * 0.9 < report["tflop_per_chunk"] <= tflop
    networks = skeleton("14b", torch.bfloat16).networks
    estimate = Footprint(networks, MemoryPlan.parse(memory), (352, 640)).total(2)
    assert (
        report["counted_weights_gib"] + (2.5 if quality == "fastest" else 5)
        < report["counted_peak_gib"]
        <= min(gib, estimate / GIB)
    )


@pytest.mark.heavy
def test_the_14b_model_runs_a_window_with_the_right_shapes():
    checkpoint = skeleton("14b", torch.bfloat16)
    del checkpoint.networks.transformer.blocks[2:]  # They are alike, and the meta device is slow.
    pipeline = load_random(checkpoint, torch.device("meta"), RunPlan())
    engine = LocalEngine(pipeline, Sampling("mask4", video=True))
    chunks = [engine.infer(blank_observation(engine.embodiment), False) for _ in range(5)]
    assert [chunk.position for chunk in chunks] == [1, 3, 5, 7, 1]
    assert {(c.video_latents.shape, c.absolute.shape) for c in chunks} == {
        ((16, 2, 44, 80), (24, 8))
    }
    assert engine.session.caches.branches[1].runner.cache.video[0].keys.shape == (
        1,
        9 * 880 + 25,
        40,
        128,
    )


@pytest.mark.heavy
def test_the_count_is_torchs_own_for_a_real_run(tmp_path):
    engine = LocalEngine(load_pipeline(), Sampling("mask4"))
    engine.infer(blank_observation(engine.embodiment), False)
    engine.session.new_episode()

    def convolution(x, weight, *_, out_shape):
        return conv_flop_count(x, weight, out_shape)

    formulas = {torch.ops.aten.mkldnn_convolution: convolution}  # torch lists only its other names.
    counter = FlopCounterMode(display=False, custom_mapping=formulas)
    with sdpa_kernel(SDPBackend.MATH), counter:
        for _ in range(4):
            engine.infer(blank_observation(engine.embodiment), False)
    report = bench(
        tmp_path, "--checkpoint", RANDOM_CHECKPOINT, "--device", "meta", "--quality", "fast"
    )
    assert report["tflop_per_chunk"] == pytest.approx(counter.get_total_flops() / 4e12, rel=1e-3)


@pytest.mark.heavy
def test_a_timed_run_reports_its_stages_and_its_comparisons(tmp_path, capsys):
    report = bench(tmp_path, "--size", "tiny")
    stages = report["seconds_by_stage"]
    assert 0 < report["median_seconds"] <= report["worst_seconds"]
    assert {"pictures", "video encoder", "cache pass", "denoising"} < set(stages)
    assert report["matrix_tflop_per_second"] > 0
    assert "share of the matrix rate" in capsys.readouterr().out


def test_a_stage_within_another_is_charged_once_and_a_pause_not_at_all(pipeline):
    """On a meter that rises by one for each call of a network, so that every figure is known."""
    calls = []
    networks = pipeline.networks
    meter = StageMeter(lambda: len(calls))
    engine = LocalEngine(replace(pipeline, stage=meter.stage), Sampling("mask4", guidance=1))
    block = networks.transformer.layers[0]
    watched = (
        networks.vae.autoencoder.encoder,
        networks.image_encoder,
        block.cross_attn.k_img,
        block.cross_attn.k,
        block.self_attn.qkv,
    )
    with ExitStack() as hooks:
        for module in watched:
            hooks.enter_context(module.register_forward_hook(lambda *_: calls.append(1)))
        window, _ = window_costs(engine, meter, pauses=True)
    nothing = {"pictures": 0, "other": 0}
    passes = {"cache pass": 1, "denoising": 4}
    assert window[0] == nothing | passes | {"image": 2, "text": 1, "video encoder": 3}
    assert window[1] == nothing | passes | {"video encoder": 1}
