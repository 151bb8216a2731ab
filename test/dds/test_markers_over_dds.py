"""The markers that the policy node publishes while the arm moves."""

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from visualization_msgs.msg import MarkerArray

from dreamzero_ros import demo
from support.cell import Cell
from support.reference import assert_close


def test_the_node_draws_the_plan_the_path_taken_and_its_state():
    def tips(poses):
        shoulder, elbow, lift = np.reshape(poses, (-1, 3)).T
        flat = 0.28 * np.exp(1j * shoulder) + 0.26 * np.exp(1j * (shoulder + elbow))
        return np.transpose([flat.real, flat.imag, 0.15 - lift])

    def points(marker):
        return [[point.x, point.y, point.z] for point in marker.points]

    with Cell() as cell:
        arrays = cell.listen(MarkerArray, "dreamzero/markers")
        cell.start("policy-node", robot=cell.robot, checkpoint=demo.CHECKPOINT, quality="fast")
        cell.start_motion(speed_scale=0.5)
        cell.wait(lambda: arrays, 120)
        cell.set_moving()
        cell.spin(1)
        moving = {marker.ns: marker for marker in arrays[-1].markers[1:]}
        chunk = cell.chunks[-1]
        cell.call("dreamzero/stop")
        cell.wait_for_rest()
        count = len(cell.chunks)  # While a chunk is computed, the drawing waits.
        cell.wait(lambda: len(cell.chunks) > count)
        arrays.clear()
        cell.wait(lambda: arrays)
        (taken,) = (marker for marker in arrays[-1].markers if marker.ns == "taken")
    assert {marker.header.frame_id for marker in moving.values()} == {"base"}
    assert_close(points(moving["planned"]), tips(chunk.absolute), 1e-9)
    assert moving["planned"].colors[0].b > 0.9 > 0.2 > moving["planned"].colors[-1].b
    assert_close(points(taken)[0], tips(cell.scene.start)[0], 1e-6)
    assert_close(points(taken)[-1], tips(cell.arm.position)[0], 2e-3)
    instruction, _, state, latency = moving["status"].text.splitlines()
    assert (instruction, state) == (chunk.instruction, "moving")
    assert latency == f"latency {chunk.inference_time:.2f} s"
    assert (moving["status"].scale.x, moving["status"].scale.z) == (0.02, 0.04)
