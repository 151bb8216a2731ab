"""What the tests for a card share: their bounds, and what they do on the null GPU."""

import os

import pytest
import torch

from dreamzero_ros.runtime.gpu_info import read_gpu_info
from support.reference import ROUNDING_BOUNDS

CUDA = torch.device("cuda")
BFLOAT16 = 0.04
"""The RMS within which the reference's own bfloat16 stays."""
ON_NULL_GPU = "NULL_GPU" in os.environ
HOST_COMPUTES = bool(os.environ.get("NULL_GPU_VALUES"))
"""Whether the null GPU was started with `--values`."""


def bound_for(memory):
    """The RMS by which a memory plan in bfloat16 may move the normalized actions."""
    return max(ROUNDING_BOUNDS.get(part, BFLOAT16) for part in memory.split("+"))


def skip_unless_supported(memory):
    card = read_gpu_info(CUDA)
    if "fp8" in memory and not card.has_fp8:
        pytest.skip("this GPU has no FP8")
    if "nvfp4" in memory and not card.has_nvfp4:
        pytest.skip("this GPU has no NVFP4")


def assert_within(error, bound):
    """It also prints the error, which `pytest -rP` shows."""
    if ON_NULL_GPU and not HOST_COMPUTES:
        pytest.skip("it ran, but the null GPU computes no values")
    print(f"error {error:.2g}, bound {bound:.2g}")
    assert error < bound
