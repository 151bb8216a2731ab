"""Work ahead of a chunk that fails is reported, and costs the model none of its history."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from std_msgs.msg import String

from dreamzero_ros import demo
from support.cell import Cell

FAULTY_NODE = """
import sys
from dreamzero_ros.cli import main
from dreamzero_ros.policy.frames import FrameEncoder

def fail(*arguments, **options):
    raise MemoryError("no room")

FrameEncoder.expect = fail
sys.exit(main(["policy-node", *sys.argv[1:]]))
"""


def test_a_preparation_that_fails_is_reported_and_the_window_goes_on():
    with Cell(timeouts={"sensing": 10}) as cell, (cell.folder / "log").open("a") as log:
        cell.instruction.publish(String(data="touch the red block"))
        command = [sys.executable, "-c", FAULTY_NODE, "--ros-args", "-r", f"__ns:={cell.namespace}"]
        command += ["-p", f"robot:={cell.robot}", "-p", f"checkpoint:={demo.CHECKPOINT}"]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        node = cell.enter_context(
            subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        )
        cell.callback(node.terminate)
        cell.wait(lambda: len(cell.chunks) >= 3, 120)
        assert [chunk.restarted for chunk in cell.chunks[:3]] == [True, False, False]
        assert "preparing the next chunk failed: MemoryError('no room')" in cell.log
