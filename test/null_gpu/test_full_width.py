"""The CUDA path on torch's real host code, without a card: two layers of the 14B model's width.

These runs compute no values. test_host_values.py and test/gpu check those.
"""

import re
import subprocess

import pytest

from support import null_gpu_runs
from support.null_gpu_limits import violations

pytestmark = [
    pytest.mark.null_gpu,
    pytest.mark.skipif(not null_gpu_runs.PYTHON.exists(), reason="run `make test-null-gpu`"),
]

QUICK = "--skip-vae-kernels"
"""No plan changes the video encoder's kernels, so Triton compiles them for the H100 alone."""


def episode(card, *options, **environment):
    counted = null_gpu_runs.episode(card, "--size", "14b-slice", *options, **environment)
    assert violations(counted) == []
    return counted


def test_offloaded_int8_multiplies_on_tensor_cores_and_copies_each_weight_once():
    counted = episode(["rtx4090"], "--memory", "offload+int8+cache8", QUICK)
    assert counted["plan"]["compile"] == "graphs"
    assert {"mm", "addmm"} & set(counted["library_calls"])
    # Two layers' k_img and v_img, and one of CLIP. The rest is the image and the biases.
    weights = 2 * (2 * 2 * 5120**2 + 12 * 1280**2)
    *_, last, restart = counted["windows"][:5]
    ahead = last["pinned_bytes_for_next"]
    assert weights < ahead + restart["pinned_bytes"] < weights + 1e6
    assert restart["pinned_bytes"] < 1e6
    assert counted["video"] == "8 images"


def test_real_time_runs_on_the_second_card_and_leaves_an_older_first_one_alone():
    counted = episode(["--older-first", "h100"], "--device", "cuda:1", "--quality", "realtime")
    plan = counted["plan"]
    assert (plan["memory"]["weights"], plan["attention"]) == ("fp8", "sage")
    assert "_scaled_mm" in counted["library_calls"]
    assert counted["first_card_bytes"] == 0
    # Two prefills, four stems, and 4 + 2 trunks.
    assert {chunk["replays"] for chunk in counted["windows"]} == {12}


def test_a_jetson_offloads_nothing_and_multiplies_in_nvfp4():
    counted = episode(["thor"], "--memory", "offload+nvfp4", "--quality", "fastest", QUICK)
    # One prefill, three stems, and 3 + 1 trunks.
    assert {chunk["replays"] for chunk in counted["windows"]} == {8}
    assert counted["plan"]["memory"] == {"offload": False, "weights": "nvfp4", "cache8": False}
    assert "_scaled_mm" in counted["library_calls"]
    assert counted["windows"][4]["pinned_bytes"] < 1e6


def test_without_a_c_compiler_it_runs_uncompiled_and_refuses_video_on_a_full_card(tmp_path):
    subprocess.run(
        null_gpu_runs.command(["h100"], "-c", "pass"), check=True
    )  # Builds the null GPU.
    empty = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "TRITON_CACHE_DIR": str(tmp_path)}
    counted = episode(["--free", "9", "h100"], CC="no-such-compiler", **empty)
    assert counted["plan"]["compile"] == "none"
    assert re.search("no-such-compiler.*Running uncompiled", counted["plan"]["warnings"][0])
    assert counted["video"] == "refused"
