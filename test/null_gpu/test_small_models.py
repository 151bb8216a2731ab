"""The server, the node and the tests for a card, on the null GPU with a model 48 wide.

The node's checkpoint has the sizes of the server's, so one worker compiles for both only once.
"""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import null_gpu_runs
from support.reference import ROOT, needs_shared

pytestmark = [
    pytest.mark.null_gpu,
    pytest.mark.skipif(not null_gpu_runs.PYTHON.exists(), reason="run `make test-null-gpu`"),
]

HERE = Path(__file__).parent
PATHS = os.pathsep.join([str(ROOT), str(ROOT / "test")])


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
