"""`dreamzero bench` counts what torch counts, and the full-size model meets its budgets."""

import json

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from dreamzero_ros import Sampling
from dreamzero_ros.cli import main
from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.measure.sizes import skeleton
from dreamzero_ros.model.loading import stored_shapes
from dreamzero_ros.model.memory import GIB, Footprint
from dreamzero_ros.policy.loading import load_pipeline
from dreamzero_ros.policy.warmup import blank_observation
from dreamzero_ros.schema.runtime import MemoryPlan
from support.reference import RANDOM_CHECKPOINT, REFERENCE, needs_shared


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


@pytest.mark.parametrize(
    ("quality", "memory", "tflop", "gib"),
    [("lossless", "offload", 875, 40), ("fast", "offload+int8+cache8", 460, 22)],
)
def test_the_14b_model_keeps_to_its_counted_budgets(quality, memory, tflop, gib, tmp_path):
    report = bench(
        tmp_path, "--size", "14b", "--device", "meta", "--quality", quality, "--memory", memory
    )
    assert tflop * 0.9 < report["tflop_per_chunk"] <= tflop
    networks = skeleton("14b", torch.bfloat16).networks
    estimate = Footprint(networks, MemoryPlan.parse(memory), (352, 640)).total(2)
    assert (
        report["counted_weights_gib"] + 5 < report["counted_peak_gib"] <= min(gib, estimate / GIB)
    )


def test_the_14b_model_runs_a_window_with_the_right_shapes():
    pipeline = skeleton("14b", torch.bfloat16)
    del pipeline.networks.transformer.blocks[2:]  # They are all alike, and the meta device is slow.
    engine = LocalEngine(pipeline, Sampling("mask4", video=True))
    chunks = [engine.infer(blank_observation(engine.embodiment), False) for _ in range(5)]
    assert [chunk.position for chunk in chunks] == [1, 3, 5, 7, 1]
    assert {(c.video_latents.shape, c.absolute.shape) for c in chunks} == {
        ((16, 2, 44, 80), (24, 8))
    }
    assert engine.session._caches.branches[1].runner.branch.video[0].keys.shape == (
        1,
        9 * 880 + 25,
        40,
        128,
    )


def test_the_count_is_torchs_own_for_a_real_run(tmp_path):
    engine = LocalEngine(load_pipeline(RANDOM_CHECKPOINT, "cpu"), Sampling("mask4"))
    engine.infer(blank_observation(engine.embodiment), False)
    engine.session._new_episode()
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        for _ in range(4):
            engine.infer(blank_observation(engine.embodiment), False)
    report = bench(
        tmp_path, "--checkpoint", RANDOM_CHECKPOINT, "--device", "meta", "--quality", "fast"
    )
    assert report["tflop_per_chunk"] == pytest.approx(counter.get_total_flops() / 4e12, rel=1e-3)


def test_a_timed_run_reports_its_stages_and_its_comparisons(tmp_path, capsys):
    report = bench(tmp_path, "--size", "tiny")
    assert 0 < report["median_seconds"] <= report["worst_seconds"]
    assert {"pictures", "video encoder", "cache pass", "denoising"} < set(
        report["seconds_by_stage"]
    )
    assert report["matrix_tflop_per_second"] > 0
    assert "share of the matrix rate" in capsys.readouterr().out
