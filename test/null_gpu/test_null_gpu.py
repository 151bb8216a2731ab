"""The CUDA path on torch's real host code, without a card: two layers of the 14B model's width.

These runs compute no values. test_host_values.py and test/gpu check those.
"""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import null_gpu_runs
from support.null_gpu_limits import violations
from support.reference import ROOT, needs_shared

pytestmark = [
    pytest.mark.null_gpu,
    pytest.mark.skipif(not null_gpu_runs.PYTHON.exists(), reason="run `make test-null-gpu`"),
]

HERE = Path(__file__).parent
PATHS = os.pathsep.join([str(ROOT), str(ROOT / "test")])


def episode(card, *options, **environment):
    counted = null_gpu_runs.episode(card, "--size", "14b-slice", *options, **environment)
    assert violations(counted) == []
    return counted


def test_offloaded_int8_multiplies_on_tensor_cores_and_copies_each_weight_once():
    counted = episode(["rtx4090"], "--memory", "offload+int8+cache8")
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
    counted = episode(["thor"], "--memory", "offload+nvfp4", "--quality", "fastest")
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


def test_a_warm_server_only_replays_and_a_later_choice_of_attention_takes_effect():
    served = null_gpu_runs.report(["h100"], HERE / "served.py", PYTHONPATH=PATHS)
    assert (served["compile"], served["errors"], served["late_plans"]) == ("graphs", [], 0)
    # Two prefills, eight stems, and 8 + 7 trunks.
    assert served["work"]["replays"] == 25 * served["chunks"]
    assert served["work"]["syncs"] - served["syncs_of_preparations"] == 10 * served["chunks"]
    assert served["work"]["math_attentions"] == 0 < served["math_attentions_on_request"]


def test_the_uncompiled_tests_for_a_card_run_to_their_end():
    tests = ["-m", "pytest", "-m", "gpu", "-k", "none or share or noise or 8_bit", "test/gpu"]
    run = subprocess.run(
        null_gpu_runs.command(["h100"], *tests), cwd=ROOT, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout[-4000:]
    assert "there is no CUDA GPU" not in run.stdout
    assert "it ran, but the null GPU computes no values" in run.stdout


@needs_shared
def test_a_real_recording_over_dds_gets_its_chunks_from_graphs_with_no_flag_but_the_checkpoint():
    pytest.importorskip("rclpy", reason="ROS 2 is not installed")
    from support.ros import World, blue_block, first_chunks

    checkpoint, messages, _ = blue_block()
    ask = [null_gpu_runs.PYTHON, "-c", "import torch; print(torch.__path__[0])"]
    cuda_packages = Path(subprocess.check_output(ask, text=True).strip()).parent
    with World() as world, (world.folder / "log").open("a") as log:
        # This Python has ROS, and finds torch's CUDA build first.
        command = [
            null_gpu_runs.RUN,
            "h100",
            sys.executable,
            HERE / "counted_node.py",
            "--ros-args",
        ]
        command += ["-r", f"__ns:={world.namespace}", "-p", f"checkpoint:={checkpoint}"]
        environment = os.environ | {"PYTHONPATH": str(cuda_packages)}
        node = world.enter_context(
            subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        )
        world.callback(node.send_signal, signal.SIGINT)
        chunks = first_chunks(world, messages)
        assert [(chunk.restarted, len(chunk.absolute)) for chunk in chunks[:2]] == [
            (True, 24 * 8),
            (False, 24 * 8),
        ]
        assert "memory resident, compile graphs" in world.log
        (warm,) = re.findall(r"warm: (.*), 0 replays", world.log)
        assert re.findall(r"chunk: (.*)", world.log)[:2] == [f"{warm}, 25 replays"] * 2
