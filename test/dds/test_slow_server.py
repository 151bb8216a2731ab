"""The time-out for a chunk follows a slow server, from the policy node to the motion node."""

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from support.cell import Cell
from support.servers import server_like_a_jetson


@pytest.fixture
def slow_server():
    with server_like_a_jetson() as url:
        yield url


def test_the_policy_node_tells_the_motion_node_or_refuses_to_start(slow_server):
    with Cell(timeouts={}) as cell:
        cell.start("policy-node", robot=cell.robot, server=slow_server)
        cell.wait(lambda: "]: active" in cell.log, 120)
        cell.start_motion()
        cell.wait(lambda: "timeouts.chunk is now 27 s" in cell.log, 120)
    with Cell(timeouts={"chunk": 10}) as cell:
        assert cell.start("policy-node", robot=cell.robot, server=slow_server).wait(120) == 1
        assert "set it to 27 in the profile" in cell.log
