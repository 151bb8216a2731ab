"""The demo through `dreamzero serve`, and a server that dies or freezes under a moving arm."""

import signal
from pathlib import Path

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from dreamzero_ros.msg import MotionStatus
from std_msgs.msg import String

from dreamzero_ros import demo
from dreamzero_ros.sim.scene import COLOURS
from support.cell import Cell
from support.server_process import serve_process

OPTIONS = ("--checkpoint", demo.CHECKPOINT, "--quality", "fast")


def test_a_frozen_or_killed_server_stops_the_arm_and_a_new_one_finishes_the_task():
    with Cell(timeouts={"chunk": 15, "joint_states": 1, "policy": 2}) as cell:
        server = cell.enter_context(serve_process(*OPTIONS))
        node = cell.start("policy-node", fresh=True, robot=cell.robot, server=server.url)
        cell.start_motion()
        for number, words in ((signal.SIGSTOP, "did not answer"), (signal.SIGKILL, "lost")):
            server.send_signal(signal.SIGCONT)
            cell.set_moving()
            server.send_signal(number)
            cell.wait(lambda: cell.statuses[-1].state == MotionStatus.FAULT)
            cell.wait(lambda: words in cell.log)  # noqa: B023
            cell.wait_for_rest()
            cell.check_curve()
        assert cell.scene.touched(cell.arm.position) is None

        count = len(cell.chunks)
        cell.start_command("serve", *OPTIONS, "--port", server.url.rpartition(":")[2], model=True)
        cell.wait(lambda: "Serving up to" in cell.log, 120)
        assert (cell.heartbeats[-1].instruction, len(cell.chunks)) == ("", count)
        cell.instruction.publish(String(data=cell.chunks[-1].instruction))
        cell.wait(lambda: len(cell.chunks) > count)
        assert "again, so a new episode starts" in cell.log
        assert cell.speed() == 0
        cell.arm_robot()
        touched = cell.wait(lambda: cell.scene.touched(cell.arm.position), 60)
        assert touched == COLOURS[cell.scene.blocks[:, 1].argmax()]
        assert "libtorch" not in Path(f"/proc/{node.pid}/maps").read_text()
