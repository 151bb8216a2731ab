"""`dreamzero replay` on real DROID bags gives the reference's actions from CUDA graphs."""

import numpy as np
import pytest

from dreamzero_ros.cli import main
from dreamzero_ros.policy.loading import read_checkpoint
from dreamzero_ros.schema.options import ModelOptions
from support.gpu import assert_within, bound_for, skip_unless_supported
from support.reference import ACTIONS, BAGS, CHECKPOINTS, needs_cuda, needs_shared, rms

pytestmark = [pytest.mark.gpu, needs_cuda, needs_shared]

CHECKPOINT = CHECKPOINTS / "droid-tiny-lowres"
NAMES = ("green_towel", "blue_block")


def errors(folder, *options):
    """Chunks × steps × joints: the replayed actions of both bags less the expected ones."""
    out = folder / "out.npz"
    command = ["replay", *(BAGS / name for name in NAMES), "--checkpoint", CHECKPOINT]
    command += ["--out", out, "--device", "cuda", "--compile", "graphs", *options]
    assert main(list(map(str, command))) == 0
    expected = np.concatenate([np.load(BAGS / f"{name}.expected.npz")["actions"] for name in NAMES])
    actions = np.load(out)["actions"]
    assert actions.shape == expected.shape
    return actions - expected


def normalized_unit():
    """For each joint, what one unit of the normalized actions amounts to."""
    normalizers = read_checkpoint(ModelOptions(checkpoint=CHECKPOINT)).transforms.action.values()
    return np.concatenate([normalizer.spread for normalizer in normalizers])


def test_float32_replays_the_bags_exactly(tmp_path):
    assert_within(abs(errors(tmp_path, "--dtype", "float32")).max(), ACTIONS)


# The checkpoint is too narrow for NVFP4.
@pytest.mark.parametrize("memory", ["resident", "offload+cache8", "int8", "fp8", "w8a8"])
def test_each_format_replays_the_bags_within_its_bound(tmp_path, memory):
    skip_unless_supported(memory)
    assert_within(rms(errors(tmp_path, "--memory", memory) / normalized_unit()), bound_for(memory))
