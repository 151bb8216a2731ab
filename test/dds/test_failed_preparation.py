"""Work ahead of a chunk that fails is reported, and costs the model none of its history."""

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from std_msgs.msg import String

from dreamzero_ros import demo
from support.cell import Cell

OUT_OF_MEMORY = """
from dreamzero_ros.policy.session import InferenceSession

def fail(*arguments, **options):
    raise MemoryError("no room")

InferenceSession._preparations = fail
"""


def test_a_preparation_that_fails_is_reported_and_the_window_goes_on():
    with Cell(timeouts={"sensing": 10}) as cell:
        cell.instruction.publish(String(data="touch the red block"))
        settings = {"robot": cell.robot, "checkpoint": demo.CHECKPOINT}
        cell.start_patched(OUT_OF_MEMORY, "policy-node", **settings)
        cell.wait(lambda: len(cell.chunks) >= 3, 120)
        assert [chunk.restarted for chunk in cell.chunks[:3]] == [True, False, False]
        cell.wait(lambda: "preparing the next chunk failed: MemoryError('no room')" in cell.log)
