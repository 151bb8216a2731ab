"""A node loads nothing once it is active. On a busy computer that would hold it up for seconds."""

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from sensor_msgs.msg import CompressedImage, Image
from visualization_msgs.msg import MarkerArray

from dreamzero_ros import demo
from dreamzero_ros.nodes.common.messages import stamped
from support.cell import Cell
from support.robots import encoded

IMPORT = "import time:"
"""Python begins a line so for each module that it loads."""


def add_jpeg_camera(cell, view):
    """Publish a view as JPEG on the topic `jpeg`, and have the profile read that."""
    publisher = cell.node.create_publisher(CompressedImage, "jpeg", 2)

    def photograph():
        if cell.simulator.images:
            data = bytes(encoded(cell.simulator.images[view], ".jpg"))
            publisher.publish(stamped(CompressedImage(format="jpeg", data=data), cell.now()))

    cell.node.create_timer(0.1, photograph)
    cell.robot.write_text(cell.robot.read_text().replace(cell.profile.camera_topics[view], "jpeg"))


def imports_once_active(log):
    before, active, after = log.partition("]: active")
    assert active
    assert IMPORT in before
    return [line.rpartition("|")[2].strip() for line in after.splitlines() if IMPORT in line]


def test_no_first_message_makes_a_node_import_anything(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    with Cell() as cell:
        add_jpeg_camera(cell, "wrist")
        predicted = cell.listen(Image, "dreamzero/predicted_video")
        drawn = [cell.listen(MarkerArray, f"dreamzero/{name}") for name in ("markers", "avoided")]
        logs = [cell.folder / name for name in ("motion", "policy")]
        cell.start("motion-node", fresh=True, log=logs[0], robot=cell.robot, simulated=True)
        model = {"checkpoint": demo.CHECKPOINT, "quality": "fast", "record": cell.folder / "runs"}
        cell.start("policy-node", fresh=True, log=logs[1], robot=cell.robot, **model)
        cell.wait(lambda: cell.heartbeats, 180)
        cell.set_moving()
        cell.wait(lambda: predicted and all(drawn))
        assert [imports_once_active(log.read_text()) for log in logs] == [[], []]
