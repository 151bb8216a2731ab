"""The values of the CUDA path, with the card's work computed on the host."""

from pathlib import Path

import pytest

from support import null_gpu_runs
from support.reference import ROOT

pytestmark = [
    pytest.mark.null_gpu,
    pytest.mark.skipif(not null_gpu_runs.PYTHON.exists(), reason="run `make test-null-gpu`"),
]

HERE = Path(__file__).parent
CARD = ["--values", "rtx5090"]
"""It has every number format."""
WEIGHT_FORMATS = ("int8", "fp8", "w8a8", "nvfp4")


def allowed(errors):
    """The CPU's emulation rounds to the same format, but otherwise computes in float32."""
    return 1.1 * errors["emulated"] + 0.01


# Each program is one test, because a second worker would run a shared fixture again.
def test_a_compiled_block_is_right_in_each_format_and_fails_with_misplaced_scales():
    plans = ("resident", "cache8", *WEIGHT_FORMATS)
    paths = f"{ROOT}:{ROOT / 'test'}"
    found = null_gpu_runs.report(CARD, HERE / "block_values.py", *plans, PYTHONPATH=paths)
    for plan in plans:
        assert found[plan]["compiled"] < allowed(found[plan]), plan
    for plan in WEIGHT_FORMATS:
        assert found[plan]["faulty"] > allowed(found[plan]), plan


def test_programs_get_their_values_and_their_faults_show():
    assert null_gpu_runs.report(CARD, HERE / "valued_programs.py") == {
        "whole_kernel": [0, 2, 4],
        "short_kernel": [False, False, True],
        "long_kernel": "a kernel reads elements 2 to 3 of source, which has 3",
        "another_thread": [2, 3, 5],
        "bytes_in_shared_memory": [[0, 1, 1, 0], [1, 1]],
        "compiled_constants": [121, 222],
        "replays": [[0, 0, 0], [2, 2, 2], [4, 4, 4]],
        "replay_of_freed_memory": "a CUDA graph uses memory that has been given back to the driver",
    }


def test_a_first_starts_probes_pass_each_format_and_find_a_wrong_scale():
    found = null_gpu_runs.report(CARD, HERE / "probed_formats.py")
    assert found == {"sound": [""] * 5, "faulty": ["gives wrong values on this GPU"] * 4}
