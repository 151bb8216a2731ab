"""`dreamzero demo` as a user types it, through the real processes."""

import os
import subprocess
import sys

import pytest
from PIL import Image

pytest.importorskip("rclpy", reason="ROS 2 is not installed")


def test_the_demo_succeeds_through_the_real_nodes_and_writes_its_film(tmp_path):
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
