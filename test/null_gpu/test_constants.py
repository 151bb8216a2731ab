"""The code that is compiled on the null GPU holds the constants that it would hold on a card."""

from pathlib import Path

import pytest

from support import null_gpu_runs

pytestmark = [
    pytest.mark.null_gpu,
    pytest.mark.skipif(not null_gpu_runs.PYTHON.exists(), reason="run `make test-null-gpu`"),
]


def test_constants_are_folded_to_their_values_or_refused():
    found = null_gpu_runs.report(["h100"], Path(__file__).with_name("folded_constants.py"))
    assert set(found["with_zero_point"]) <= {0}
    assert found["with_product"] == [21]
    assert "needs the value of a tensor that is on the device" in found["with_device_tensor"]
