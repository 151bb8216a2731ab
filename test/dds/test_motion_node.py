"""The motion node among others: rivals, a large description, its own errors, and RViz."""

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from action_msgs.msg import GoalStatus, GoalStatusArray
from dreamzero_ros.msg import MotionStatus, PolicyStatus
from std_msgs.msg import Float64MultiArray
from visualization_msgs.msg import MarkerArray

from dreamzero_ros.nodes.common.subscriptions import LATCHED
from support.arms import URDF
from support.cell import MILLISECOND, Scripted
from support.reference import assert_close

NODE = "dreamzero_motion"
WITH_A_BUG = """
from dreamzero_ros.nodes.motion.node import MotionNode

sound = MotionNode.{callback}

def faulty(node, *arguments):
    if node._status.last and node._status.last.row > 4:
        raise RuntimeError("a planted bug")
    sound(node, *arguments)

MotionNode.{callback} = faulty
"""
HELD_UP_AT_FIRST = """
import time
from dreamzero_ros.nodes.drivers.arm import ArmOutput

prompt = ArmOutput.publish

def held_up(output, message):
    if any(any(point.velocities) for point in message.points):
        ArmOutput.publish = prompt
        time.sleep(0.08)  # A trajectory's deadline is at most 60 ms away.
    prompt(output, message)

ArmOutput.publish = held_up
"""


def test_a_second_motion_node_is_a_fault_until_it_is_gone():
    with Scripted(timeouts={"joint_states": 2, "policy": 5, "chunk": 600}) as cell:
        cell.start_motion()
        cell.arm_robot()
        cell.start_motion()
        cell.wait(lambda: any(s.reason.startswith("two motion nodes") for s in cell.statuses), 120)
        cell.wait(lambda: "two motion nodes" in cell.call("dreamzero/arm").message)
        assert f"{cell.namespace}/{NODE}" in cell.call("dreamzero/arm").message
        cell.motion.kill()
        cell.motion.wait()
        cell.send_chunk()
        cell.finish()


def test_a_second_policy_node_is_a_fault_and_is_named():
    with Scripted() as cell:
        cell.start_motion()
        cell.arm_robot()
        other = cell.simulator.create_publisher(PolicyStatus, "dreamzero/policy_status", 10)
        cell.simulator.create_timer(0.1, lambda: other.publish(PolicyStatus(episode_id=2)))
        cell.wait(lambda: "fault: two policy nodes" in cell.diagnostic(NODE))
        cell.wait(lambda: f"{cell.namespace}/arm_controller" in cell.diagnostic(NODE))


def test_someones_goal_is_a_fault_is_not_overridden_and_refuses_arming():
    with Scripted() as cell:
        topic = "~/follow_joint_trajectory/_action/status"
        goals = cell.simulator.create_publisher(GoalStatusArray, topic, LATCHED)
        cell.start_motion()
        cell.send_chunk()
        cell.wait(lambda: cell.statuses[-1].row > 2)
        goals.publish(GoalStatusArray(status_list=[GoalStatus(status=GoalStatus.STATUS_EXECUTING)]))
        cell.wait(lambda: "fault: arm_controller is running a Follow" in cell.diagnostic(NODE))
        cell.wait(lambda: cell.statuses[-1].state == MotionStatus.FAULT)
        fault = next(status for status in cell.statuses if status.state == MotionStatus.FAULT)
        cell.wait_for_rest()
        assert cell.sent[-1][0] < fault.header.stamp.sec * 10**9 + fault.header.stamp.nanosec
        assert "FollowJointTrajectory goal" in cell.call("dreamzero/arm").message
        goals.publish(GoalStatusArray(status_list=[GoalStatus(status=GoalStatus.STATUS_SUCCEEDED)]))
        cell.arm_robot()


@pytest.mark.parametrize("callback", ["_on_joints", "_on_policy", "_watch_graph"])
def test_an_exception_in_a_callback_brakes_a_forward_controller_before_the_node_ends(callback):
    # With no joint states the stream halts at the tracking limit, so that must allow for braking.
    with Scripted(arm={"output": "positions", "limits": {"tracking_error": 0.2}}) as cell:
        streamed = cell.listen(Float64MultiArray, "arm_controller/commands")
        patch = WITH_A_BUG.format(callback=callback)
        node = cell.start_patched(patch, "motion-node", robot=cell.robot)
        cell.send_chunk()
        cell.wait(lambda: node.poll() is not None)
        cell.wait(
            lambda: cell.node.count_publishers(f"{cell.namespace}/arm_controller/commands") == 0
        )
        cell.drain()
        steps = np.diff([message.data[0] for message in streamed])
        assert node.returncode == 1
        assert "a planted bug" in cell.statuses[-1].reason
        assert steps.max() > 2e-3
        assert steps[-3:].max() < 1e-4
        assert steps.sum() < 0.4


def test_a_trajectory_that_is_held_up_while_it_is_sent_is_warned_of():
    with Scripted() as cell:
        cell.start_patched(HELD_UP_AT_FIRST, "motion-node", robot=cell.robot, simulated=True)
        cell.send_chunk()
        overdue = cell.wait(cell.overdue)
        cell.call("dreamzero/stop")
        cell.wait_for_rest()
        assert max(overdue.values()) >= 20 * MILLISECOND
        assert cell.arm.largest_step > 1e-6
        cell.check_curve()  # But for that delay, the curve is sound.


def test_a_large_description_delays_arming_and_causes_no_fault():
    bolts = "".join(
        f'<link name="bolt{n}"/><joint name="bolt{n}" type="fixed"><parent link="base"/>'
        f'<child link="bolt{n}"/></joint>'
        for n in range(3000)
    )
    with Scripted(urdf=URDF.replace("</robot>", f"{bolts}</robot>")) as cell:
        cell.start_motion()
        cell.send_chunk()
        cell.finish()
        assert all(status.state != MotionStatus.FAULT for status in cell.statuses)


def test_a_box_stops_the_arm_and_shows_in_diagnostics_and_markers():
    pytest.importorskip("pinocchio", reason="Pinocchio is not installed")
    post = {"x": [-0.05, 0.05], "y": [-0.6, -0.3], "z": [0.0, 0.3]}
    with Scripted(collisions={"boxes": {"post": post}}, start=[-2.05, 0.25, 0.0]) as cell:
        arrays = cell.listen(MarkerArray, "dreamzero/avoided")
        cell.start_motion()
        cell.send_chunk()
        cell.wait(lambda: "and post" in cell.diagnostic_values(NODE).get("kept apart", ""))
        cell.wait(lambda: arrays and any(marker.text for marker in arrays[-1].markers))
        cell.wait(lambda: cell.statuses[-1].wanted_since.sec)
        markers = {marker.ns: marker for marker in arrays[-1].markers[1:]}
        values = cell.diagnostic_values(NODE)
        cell.check_curve()
        assert -2.0 < cell.arm.position[0] < -1.8
        cell.drain()
        arrays.clear()
        cell.wait(lambda: len(arrays) > 1)  # RViz forgets them at Reset, and does not ask again.
        assert {"boxes", "floor"} < {marker.ns for marker in arrays[-1].markers}
        heard = cell.node.get_subscriptions_info_by_topic(
            f"{cell.namespace}/dreamzero/policy_status"
        )
        (heartbeat,) = (each.qos_profile for each in heard if each.node_name == NODE)
        assert heartbeat.reliability.name == "BEST_EFFORT"  # Or one lost packet is a fault.
    assert values["collision checking"].startswith("on")
    assert {marker.header.frame_id for marker in markers.values()} == {"base"}
    box = markers["boxes"]
    point = markers["avoided"].pose.position
    assert_close([box.pose.position.y, box.scale.y, point.x], [-0.45, 0.3, -0.05], 1e-3)
    assert markers["names"].text.endswith("and post")
