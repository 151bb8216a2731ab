"""How far the world turned out from the model's prediction."""

import json

import pytest
import torch

from dreamzero_ros import demo
from dreamzero_ros.cli import main
from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.policy.surprise import surprise
from dreamzero_ros.schema.options import MODES
from support.pages import Page
from support.reference import ROOT, load_pipeline
from support.surprises import auroc, first_surprise


def test_it_is_the_distance_of_what_changed_and_not_of_what_came_late():
    predicted = torch.randn(1, 4, 2, 3, 5, generator=torch.Generator().manual_seed(0))
    assert surprise(predicted, predicted[:, :, [0, 0]]) == 0
    still = predicted[:, :, [0, 0]]
    changed = still.clone()
    changed[..., 0] += 2  # In a fifth of the image.
    assert surprise(still, changed).item() == pytest.approx((4 / 5) ** 0.5)


@pytest.mark.heavy
@pytest.mark.parametrize("mode", MODES)
def test_a_moved_block_is_more_surprising_than_a_normal_run(mode):
    engine = LocalEngine(load_pipeline(demo.CHECKPOINT))
    normal, moved = (
        [first_surprise(engine, seed, metres, mode, 0.3) for seed in range(4)]
        for metres in (0, 0.08)
    )
    assert auroc(normal, moved) >= 0.9


@pytest.mark.heavy
def test_evaluate_gives_it_for_each_chunk_that_the_next_one_follows(tmp_path):
    source = ROOT / "test" / "formats" / "recording-3.mcap"
    out = tmp_path / "report.html"
    assert (
        main(["evaluate", str(source), "--checkpoint", str(demo.CHECKPOINT), "--out", str(out)])
        == 0
    )
    chunks = json.loads(out.with_suffix(".json").read_text())["variants"][0]["bags"][0]["chunks"]
    is_followed = [not chunk["restarted"] for chunk in chunks[1:]] + [False]
    assert any(is_followed)
    assert [chunk["surprise"] is not None for chunk in chunks] == is_followed
    assert b">surprise: how far" in Page(out).embedded("image/svg+xml")[0]
