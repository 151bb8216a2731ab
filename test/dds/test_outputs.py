"""The motion node's outputs over DDS, with the test in the place of the policy."""

import os
import time

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from control_msgs import action as control_actions
from rclpy.action import ActionServer
from std_msgs.msg import Float64MultiArray

from dreamzero_ros.nodes.drivers.arm import ControllerStateMessage
from dreamzero_ros.schema.time import SECOND
from support.cell import Scripted
from support.reference import assert_close
from support.robots import profile_text

GRIPPER = {"key": "grip", "joint": "claw", "open": 0.04, "closed": 0.0, "name": "claw/command"}


def test_a_forward_controller_and_a_gripper_topic():
    with Scripted(arm={"output": "positions"}, grippers=[GRIPPER | {"output": "topic"}]) as cell:
        cell.start_motion()
        grips = cell.listen(Float64MultiArray, "claw/command")
        streamed = cell.listen(Float64MultiArray, "arm_controller/commands")
        cell.send_chunk()
        cell.finish()
        assert [list(grip.data) for grip in grips] == [[0.0]]
        assert (np.diff([message.data[0] for message in streamed]) > -1e-3).all()
        assert cell.sent == []


@pytest.mark.parametrize("output", ["trajectory", "positions"])
def test_a_pause_of_the_simulators_process_is_no_fault_of_its_arm(output):
    with Scripted(arm={"output": output}) as cell:
        cell.start_motion()
        cell.send_chunk()
        cell.wait(lambda: cell.statuses[-1].row > 2)
        time.sleep(0.7)  # This is the pause under test: the simulator runs in this process.
        cell.finish()
        assert cell.simulator.rejections == []


def test_arming_is_refused_when_no_controller_listens():
    with Scripted() as cell:
        cell.robot.write_text(profile_text("demo", arm={"controller_name": "other"}))
        cell.start_motion()
        reply = cell.call("dreamzero/arm")
        assert not reply.success
        assert f"nothing listens on {cell.namespace}/other/joint_trajectory" in reply.message


def test_arming_is_refused_when_no_gripper_listens():
    with Scripted() as cell:
        cell.robot.write_text(profile_text("demo", grippers=[GRIPPER | {"output": "topic"}]))
        cell.start_motion()
        cell.wait(lambda: "nothing listens on claw/command" in cell.call("dreamzero/arm").message)


def test_a_toys_chunk_never_moves_a_robot_that_is_not_called_simulated():
    with Scripted(arm={"output": "positions"}) as cell:
        cell.start_motion(simulated=False)
        cell.send_chunk(hardware_allowed=False)
        cell.wait(lambda: "must not move hardware" in cell.diagnostic("dreamzero_motion"))
        assert_close(cell.arm.position, cell.scene.start, 1e-9)


def test_hardware_is_not_driven_where_its_controller_cannot_be_watched(tmp_path, monkeypatch):
    (tmp_path / "control_msgs.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with Scripted() as cell:
        cell.start_motion(fresh=True, simulated=False)
        assert cell.motion.wait(120) == 1
        assert "control_msgs is not installed" in cell.log


def gripper_cell(output):
    """Return a cell, and the goals that its gripper has accepted and left to the test."""
    cell = Scripted(
        grippers=[GRIPPER | {"output": output, "max_effort": 20}], collisions={"check": "off"}
    )
    goals = []
    parallel = output.startswith("parallel")
    kind = control_actions.ParallelGripperCommand if parallel else control_actions.GripperCommand

    def abort(goal):
        goal.abort()
        return kind.Result()

    ActionServer(cell.node, kind, "claw/command", abort, handle_accepted_callback=goals.append)
    cell.start_motion(simulated=False)
    return cell, goals


@pytest.mark.parametrize("output", ["gripper_action", "parallel_gripper_action"])
def test_a_gripper_action_that_never_ends_holds_nothing_up(output):
    cell, goals = gripper_cell(output)
    with cell:
        cell.send_chunk()
        cell.wait(lambda: goals)
        cell.simulator.grippers["claw"] = 0.02
        cell.finish()
        cell.check_curve()
        (command,) = (goal.request.command for goal in goals)
        if output.startswith("parallel"):
            assert (*command.position, *command.effort) == (0.0, 20)
        else:
            assert (command.position, command.max_effort) == (0.0, 20)


@pytest.mark.parametrize("output", ["gripper_action", "parallel_gripper_action"])
def test_an_aborted_gripper_goal_is_a_fault(output):
    cell, goals = gripper_cell(output)
    with cell:
        cell.send_chunk()
        cell.wait(lambda: goals)
        goals[0].execute()
        cell.wait(
            lambda: "fault: a goal of claw/command was" in cell.diagnostic("dreamzero_motion")
        )
        cell.wait_for_rest()
        cell.check_curve()


@pytest.mark.skipif(
    not hasattr(ControllerStateMessage, "speed_scaling_factor"), reason="Humble tells no factor"
)
def test_a_pause_of_the_controller_leaves_nothing_to_run():
    with Scripted() as cell:
        cell.simulator.reported_scaling = 1.0
        cell.start_motion()
        cell.send_chunk()
        cell.wait(lambda: cell.statuses[-1].row > 2)
        cell.arm.scale_speed(0, cell.now())
        # If a trajectory crosses the news of the pause, that is also a fault. It holds either way.
        cell.wait(lambda: "paused" in cell.diagnostic("dreamzero_motion"))
        cell.wait(lambda: not cell.arm.setpoint(cell.now(), 1).any())
        paused_at = cell.arm.setpoint(cell.now())
        cell.arm.scale_speed(1, cell.now())
        cell.wait(lambda: (last := cell.statuses[-1]).wanted_since.sec or last.state == last.FAULT)
        cell.wait_for_rest()
        assert_close(cell.arm.setpoint(cell.now() + SECOND), paused_at, 1e-9)


def test_a_controller_that_follows_someone_else_is_a_fault():
    with Scripted() as cell:
        cell.start_motion()
        cell.arm_robot()
        cell.arm.hold(cell.scene.start + np.array([0.03, 0, 0]), cell.now())
        cell.wait(
            lambda: "the controller's reference for shoulder" in cell.diagnostic("dreamzero_motion")
        )
        cell.wait_for_later(cell.statuses, 10)
        assert cell.sent == []


@pytest.mark.parametrize("output", ["trajectory", "positions"])
def test_a_gripper_in_the_arms_controller(output):
    gripper = GRIPPER | {"output": "arm_controller", "name": "arm_controller"}
    with Scripted(arm={"output": output}, grippers=[gripper]) as cell:
        cell.start_motion()
        cell.send_chunk()
        cell.wait(lambda: cell.statuses[-1].row == 23)
        cell.wait(lambda: abs(cell.simulator.grippers["claw"]) < 1e-3)
        assert cell.arm.position[0] == pytest.approx(cell.scene.start[0] + 0.46, abs=0.05)
        assert cell.simulator.rejections == []
