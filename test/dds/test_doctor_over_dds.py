"""`dreamzero doctor` on the topics of a running robot."""

import re

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from rclpy.parameter import Parameter
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image
from std_msgs.msg import String

from dreamzero_ros import demo
from dreamzero_ros.nodes.common.messages import image_message
from support.cell import Cell
from support.doctor import examine, faults
from support.robots import profile_text


def test_live_it_finds_a_controller_that_is_wrong_or_deaf_and_moves_nothing():
    with Cell() as cell:
        output = examine(cell, "--checkpoint", demo.CHECKPOINT)
        assert faults(output) == [], output
        assert re.search("ok +arm_controller.*: it listens", output)

        cell.simulator.set_parameters([Parameter("interpolate_from_desired_state", value=False)])
        cell.node.create_publisher(String, "text", 1)
        large = cell.node.create_publisher(Image, "large", qos_profile_sensor_data)
        image = np.zeros((400, 600, 3), np.uint8)
        cell.node.create_timer(0.1, lambda: large.publish(image_message(image, cell.now())))
        cameras = dict(cell.profile.cameras) | {"front": "text", "wrist": "large"}
        cell.robot.write_text(profile_text("demo", cameras=cameras))
        output = examine(cell)
        assert "set `interpolate_from_desired_state: true`" in output
        assert "FAULT  text: its type is std_msgs/msg/String" in output
        assert "large: it is best-effort" in output

        cell.robot.write_text(profile_text("demo", arm={"controller_name": "other"}))
        (found,) = faults(examine(cell))
        assert "nothing listens" in found
        assert cell.sent == []
