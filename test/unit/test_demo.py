"""The trained checkpoint does its task: in simulated time, and through the real processes."""

import os
import subprocess
import sys

import pytest
from PIL import Image

from benchmarks.closed_loop import run_episode
from dreamzero_ros import demo
from dreamzero_ros.demo.scene import COLOURS, Scene
from dreamzero_ros.engine.options import EngineOptions


@pytest.fixture(scope="module")
def engine():
    return EngineOptions(str(demo.CHECKPOINT), device="cpu").open()


def test_the_checkpoint_is_small_and_moves_no_hardware(engine):
    assert sum(path.stat().st_size for path in demo.CHECKPOINT.rglob("*")) < 8_000_000
    assert not engine.embodiment.hardware_allowed


@pytest.mark.parametrize(
    ("colour", "mode"), zip(COLOURS, ["stop_and_go", "continuous", "continuous"], strict=True)
)
def test_the_instruction_chooses_the_block(engine, colour, mode):
    outcome = run_episode(engine, Scene.random(0), f"Please go to the {colour} cube.", mode, 0.3)
    assert (outcome.touched, outcome.fault) == (colour, "")
    assert outcome.chunks > 1


def test_the_demo_succeeds_through_the_real_nodes_and_writes_its_film(tmp_path):
    pytest.importorskip("rclpy", reason="ROS 2 is not installed")
    command = [
        sys.executable,
        "-m",
        "dreamzero_ros",
        "demo",
        "--instruction",
        "touch the blue block",
    ]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("ROS_")}
    environment["RMW_IMPLEMENTATION"] = "rmw_zenoh_cpp"  # The demo must put it aside.
    run = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "not NVIDIA's" in run.stdout
    assert "Success. The arm touched the blue block." in run.stdout
    with Image.open(tmp_path / "demo.gif") as film:
        assert film.n_frames > 20
