"""The markers that the policy node publishes while the arm moves."""

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from dreamzero_ros.msg import ActionChunk, ChunkReceipt
from geometry_msgs.msg import Transform
from std_msgs.msg import String
from visualization_msgs.msg import MarkerArray

from dreamzero_ros import demo
from dreamzero_ros.nodes.common.subscriptions import LATCHED
from dreamzero_ros.utils.launching import fixed_frame
from support.arms import URDF
from support.cell import Cell
from support.reference import assert_close


def test_the_node_draws_the_plan_the_path_taken_and_its_state():
    def tips(poses):
        shoulder, elbow, lift = np.reshape(poses, (-1, 3)).T
        flat = 0.28 * np.exp(1j * shoulder) + 0.26 * np.exp(1j * (shoulder + elbow))
        return np.transpose([flat.real, flat.imag, 0.15 - lift])

    def points(marker):
        return [[point.x, point.y, point.z] for point in marker.points]

    def chunk_before(time):
        return [chunk for sent_at, chunk in chunks if sent_at < time][-1]

    def latency_of(chunk):
        ids = (chunk.episode_id, chunk.sequence)
        own = (r for r in receipts if (r.episode_id, r.sequence) == ids)
        return next((f"latency {receipt.latency:.2f} s" for receipt in own), "no receipt")

    def is_moving(drawn_at, array):
        """The receipt may come just after the status that says so, and is waited for."""
        ending = f"\narmed | moving | {latency_of(chunk_before(drawn_at))}"
        return any(marker.text.endswith(ending) for marker in array.markers)

    with Cell() as cell:
        arrays = cell.listen_with_times(MarkerArray, "dreamzero/markers")
        chunks = cell.listen_with_times(ActionChunk, "dreamzero/action_chunk")
        receipts = cell.listen(ChunkReceipt, "dreamzero/chunk_receipt")
        cell.start("policy-node", robot=cell.robot, checkpoint=demo.CHECKPOINT, quality="fast")
        cell.start_motion(speed_scale=0.5)
        cell.wait(lambda: arrays, 120)
        cell.set_moving()
        cell.drain()
        arrays.clear()
        drawn_at, array = cell.wait(lambda: [entry for entry in arrays if is_moving(*entry)])[0]
        moving = {marker.ns: marker for marker in array.markers[1:]}
        cell.call("dreamzero/stop")
        cell.wait_for_rest()
        cell.wait(lambda: cell.diagnostic("dreamzero") == "waiting for an instruction")
        cell.instruction.publish(String(data="touch the blue block"))
        count = len(cell.chunks)  # While a chunk is computed, the drawing waits.
        cell.wait(lambda: len(cell.chunks) > count)
        cell.drain()
        arrays.clear()
        cell.wait(lambda: arrays)
        (taken,) = (marker for marker in arrays[-1][1].markers if marker.ns == "taken")
    chunk = chunk_before(drawn_at)
    assert {marker.header.frame_id for marker in moving.values()} == {"base"}
    assert_close(points(moving["planned"]), tips(chunk.absolute), 1e-9)
    assert moving["planned"].colors[0].b > 0.9 > 0.2 > moving["planned"].colors[-1].b
    assert_close(points(taken)[0], tips(cell.scene.start)[0], 1e-6)
    assert_close(points(taken)[-1], tips(cell.arm.position)[0], 2e-3)
    instruction, state = moving["status"].text.splitlines()
    assert (instruction, state) == (chunk.instruction, f"armed | moving | {latency_of(chunk)}")
    assert (moving["status"].scale.x, moving["status"].scale.z) == (0.025, 0.05)


def test_rviz_gets_the_robot_and_every_links_place_in_its_own_fixed_frame():
    tf2_msgs = pytest.importorskip("tf2_msgs.msg", reason="tf2_msgs is not installed")
    urdf = URDF.replace('"base"', '"table"')
    with Cell(urdf) as cell:
        static, described = [], []
        cell.node.create_subscription(tf2_msgs.TFMessage, "/tf_static", static.append, LATCHED)
        cell.node.create_subscription(String, "dreamzero/urdf", described.append, LATCHED)
        moving = cell.listen(tf2_msgs.TFMessage, "/tf")
        cell.listen(MarkerArray, "dreamzero/markers")
        cell.start("policy-node", robot=cell.robot, checkpoint=demo.CHECKPOINT, quality="fast")
        cell.wait(lambda: static and described and moving, 120)
    (anchor,) = static[0].transforms
    assert (anchor.header.frame_id, anchor.child_frame_id) == ("table", fixed_frame(cell.namespace))
    assert (anchor.transform, described[0].data) == (Transform(), urdf)
    links = {each.child_frame_id: each for each in moving[-1].transforms}
    assert [link.header.frame_id for link in links.values()] == ["table", "upper_arm", "forearm"]
    turn = links["upper_arm"].transform.rotation
    assert 2 * np.arctan(turn.z / turn.w) == pytest.approx(cell.scene.start[0])
