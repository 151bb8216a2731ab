"""The shipped profiles, on simulated drivers that follow the real ones' rules."""

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from dreamzero_ros.action import ExecuteInstruction
from rclpy.action import ActionServer
from rclpy.parameter import Parameter
from rosgraph_msgs.msg import Clock

from support.doctor import examine
from support.drivers import (
    FRANKA_START,
    FrankaHand,
    Lab,
    Robotiq,
    franka_joints,
)
from support.robots import UR_JOINTS, UR_START

NODE = "dreamzero_motion"
CLOSED = 0.7929


def panda(max_effort=0):
    lab = Lab("droid", grippers=[{"max_effort": max_effort}])
    lab.add_arm("panda_arm_controller", franka_joints("panda"), FRANKA_START)
    return lab


def fr3():
    lab = Lab("fr3")
    lab.add_arm("fr3_arm_controller", franka_joints("fr3"), FRANKA_START, "franka/joint_states")
    return lab


def ur5e(max_effort):
    lab = Lab("ur5e", grippers=[{"max_effort": max_effort}])
    lab.add_arm("scaled_joint_trajectory_controller", UR_JOINTS, UR_START)
    return lab


def remove(lab, node):
    lab.executor.remove_node(node)
    node.destroy_node()


@pytest.mark.parametrize(("robot", "humble"), [(panda, True), (panda, False), (ur5e, False)])
def test_a_robotiq_carries_an_object_whichever_action_it_serves(robot, humble):
    effort = 0 if humble else 50
    with robot(effort) as lab:
        gripper = lab.add(Robotiq(lab.drivers, humble))
        gripper.thing = 0.4
        gripper.speed = 0.3  # Its strokes outlast the controller's stall_timeout.
        lab.start_motion()
        lab.arm_robot()
        assert lab.run_chunk(gripper, CLOSED) < 0.005
        lab.wait(lambda: gripper.holds)
        assert lab.run_chunk(gripper, 0) < 0.005
        lab.wait(lambda: gripper.position == 0)
        efforts = [c.max_effort if humble else c.effort[0] for c in gripper.commands]
        assert efforts == [effort, effort]
        assert lab.simulator.rejections == []


def test_an_effort_that_is_ignored_and_a_velocity_controller_without_gains_are_refused():
    with panda(max_effort=50) as lab:
        lab.add(Robotiq(lab.drivers, humble=True))
        lab.start_motion()
        lab.refusal("ignores max_effort, so 50 would not limit the grip")
        lab.simulator.declare_parameter("command_interfaces", ["velocity"])
        for joint in franka_joints("panda"):
            lab.simulator.declare_parameter(f"gains.{joint}.p", 0.0)
        lab.refusal("commands only velocities")


def test_a_franka_hand_stays_open_holds_through_a_stop_and_opens_when_told():
    with fr3() as lab:
        hand = lab.add(FrankaHand(lab.drivers, tolerance=0.08))
        hand.thing = 0.025
        lab.start_motion()
        lab.arm_robot()
        lab.run_chunk(hand, 0.04)
        assert hand.commands == []
        assert lab.run_chunk(hand, 0) < 0.005
        assert hand.holds
        lab.call("dreamzero/stop")
        lab.arm_robot()
        lab.run_chunk(hand, 0)
        assert hand.holds
        lab.run_chunk(hand, 0.04)
        lab.wait(lambda: hand.position == 0.039)
        assert [command.position for command in hand.commands] == [0, 0.039]


def test_a_franka_hand_with_its_stock_tolerance_is_refused_or_its_grasp_is_a_fault():
    with fr3() as lab:
        hand = lab.add(FrankaHand(lab.drivers))
        hand.thing = 0.025
        lab.start_motion()
        lab.refusal("would let go of anything over 0.005 m thick; set default_grasp_epsilon.outer")
        # `ros2 param set` changes what the driver reports, and not what it does.
        hand.set_parameters([Parameter("default_grasp_epsilon.outer", value=0.08)])
        lab.arm_robot()
        lab.send_chunk(hand, 0)
        lab.wait(lambda: "gave up a grasp" in lab.diagnostic(NODE))
        assert not hand.holds
        assert lab.diagnostic(NODE).startswith("fault")


def test_a_driver_that_comes_back_with_another_action_is_followed():
    with panda() as lab:
        first = Robotiq(lab.drivers, humble=True)
        lab.executor.add_node(first)
        lab.start_motion()
        lab.arm_robot()
        remove(lab, first)
        lab.wait(lambda: "fault: nothing listens on robotiq" in lab.diagnostic(NODE))
        lab.refusal("nothing listens on robotiq")
        second = lab.add(Robotiq(lab.drivers, humble=False))
        lab.arm_robot()
        lab.run_chunk(second, CLOSED)
        lab.wait(lambda: second.position == CLOSED)


def test_an_action_that_is_no_grippers_is_named():
    with panda() as lab:
        ActionServer(lab.node, ExecuteInstruction, "robotiq_gripper_controller/gripper_cmd", print)
        lab.start_motion()
        lab.refusal("is served as dreamzero_ros/action/ExecuteInstruction by")


def test_an_inactive_controller_is_a_fault_and_is_seen_by_arming_and_the_doctor():
    with panda() as lab:
        lab.add(Robotiq(lab.drivers, humble=False))
        lab.start_motion()
        for name in ("robotiq_gripper_controller", "panda_arm_controller"):
            lab.arm_robot()
            lab.manager.states[name] = "inactive"
            lab.wait(lambda name=name: f"fault: {name} is inactive" in lab.diagnostic(NODE))
            lab.refusal(f"-c {lab.namespace}/controller_manager --activate {name}")
            lab.manager.states[name] = "active"
        # Under a manager of another name, only its silence tells.
        lab.manager.states = {"robotiq_gripper_controller": "inactive"}
        lab.simulator.silent.add("controller_state")
        said = examine(lab)
        assert "FAULT  panda_arm_controller: panda_arm_controller does not report" in said
        assert "gripper_cmd: robotiq_gripper_controller is inactive" in said
        lab.refusal("inactive")


def test_lyricals_ur_is_refused_with_its_controllers_name_and_then_for_blending():
    with Lab("ur5e") as lab:
        lab.add_arm("joint_trajectory_controller", UR_JOINTS, UR_START)
        lab.start_motion()
        lab.refusal(f"(these listen: {lab.namespace}/joint_trajectory_controller)")
    with Lab("ur5e", arms=[{"controller_name": "joint_trajectory_controller"}]) as lab:
        lab.add_arm("joint_trajectory_controller", UR_JOINTS, UR_START)
        lab.simulator.declare_parameter("allow_trajectory_replacement", True)
        lab.add(Robotiq(lab.drivers, humble=False))
        lab.start_motion()
        lab.refusal("set `allow_trajectory_replacement: false`")
        lab.simulator.set_parameters([Parameter("allow_trajectory_replacement", value=False)])
        lab.arm_robot()


def chain(joints, tip):
    """A URDF without shapes."""
    links = ["base", *(f"{joint}_link" for joint in joints[:-1]), tip]
    parts = [f'<link name="{link}"/>' for link in links]
    for joint, parent, child in zip(joints, links, links[1:], strict=False):
        parts.append(
            f'<joint name="{joint}" type="revolute"><parent link="{parent}"/>'
            f'<child link="{child}"/><limit lower="-4" upper="4" effort="9" velocity="2"/></joint>'
        )
    return f'<robot name="arm">{"".join(parts)}</robot>'


def test_a_franka_in_a_namespace_and_with_a_prefix_is_driven():
    # franka_ros2 prefixes the arm and the description, and not the hand's joint states.
    prefixes = {"fr3_joint": "left_fr3_joint", "fr3_hand": "left_fr3_hand"}
    arms = [{"workspace": {"floor": -1}}]  # It needs the description, and its tip.
    with Lab("fr3", namespace="NS_1", joint_prefix=prefixes, arms=arms) as lab:
        joints = franka_joints("left_fr3")
        urdf = chain(joints, "left_fr3_hand_tcp")
        lab.add_arm(
            "fr3_arm_controller", joints, FRANKA_START, "franka/joint_states", "/NS_1", urdf
        )
        hand = lab.add(FrankaHand(lab.drivers, tolerance=0.08))
        lab.start_motion()
        lab.arm_robot()
        assert lab.run_chunk(hand, 0) < 0.005
        lab.wait(lambda: hand.position == 0)


def test_arming_and_the_doctor_call_a_paused_simulator_that():
    with panda() as lab:
        clock = lab.node.create_publisher(Clock, "/clock", 1)
        lab.node.create_timer(0.05, lambda: clock.publish(Clock()))
        lab.start("motion-node", robot=lab.robot, use_sim_time=True)
        lab.refusal("the simulator is paused")
        assert "the simulator is paused" in examine(lab, "--ros-args", "-p", "use_sim_time:=true")
