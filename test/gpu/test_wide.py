"""The kernels that the 14B model takes give the reference's numbers, in every format."""

import pytest
import torch

from dreamzero_ros import Policy
from dreamzero_ros.runtime.attention import probe_sage
from support.gpu import BFLOAT16, CUDA, assert_within, bound_for, skip_unless_supported
from support.reference import ACTIONS, load_pipeline, needs_cuda, rms
from support.wide import BACKBONE, GOLDEN, wide_actions, write_wide_checkpoint

pytestmark = [pytest.mark.gpu, needs_cuda]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write_wide_checkpoint(tmp_path_factory.mktemp("wide") / "checkpoint")


def errors(checkpoint, **options):
    return (
        wide_actions(Policy(load_pipeline(checkpoint, "cuda", compile="graphs", **options)))
        - GOLDEN
    )


def test_float32_keeps_the_wide_golden_exactly(checkpoint):
    assert_within(abs(errors(checkpoint, dtype="float32")).max(), ACTIONS)


@pytest.mark.parametrize("memory", ["resident", "offload+cache8", "int8", "fp8", "w8a8", "nvfp4"])
def test_each_format_stays_near_the_wide_golden(checkpoint, memory):
    skip_unless_supported(memory)
    assert_within(rms(errors(checkpoint, memory=memory)), bound_for(memory))


def test_sage_attention_stays_near_the_wide_golden(checkpoint):
    heads = (BACKBONE.num_heads, BACKBONE.head_dim)
    trial = probe_sage(CUDA, torch.bfloat16, 128, 256, heads)
    if trial.problem or not trial.replays:
        pytest.skip(trial.problem or "this SageAttention cannot be replayed")
    assert_within(rms(errors(checkpoint, attention="sage")), BFLOAT16)
