"""The motion node's outputs over DDS, with the test in the place of the policy."""

import time

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from cell import Cell
from dreamzero_ros.msg import ActionChunk, MotionStatus, PolicyStatus
from rclpy.action import ActionServer
from reference import assert_close
from robots import profile_text
from std_msgs.msg import Float64MultiArray

from dreamzero_ros.nodes.messages import chunk_message
from dreamzero_ros.nodes.outputs import ControllerStateMessage, control_actions
from dreamzero_ros.schema.reports import JointChunk

needs_control_msgs = pytest.mark.skipif(
    ControllerStateMessage is None, reason="control_msgs is not installed"
)
GRIPPER = {"key": "grip", "joint": "claw", "open": 0.04, "closed": 0.0, "name": "claw/command"}


class Scripted(Cell):
    def __init__(self, **changes):
        super().__init__(**changes)
        status = self.node.create_publisher(PolicyStatus, "dreamzero/policy_status", 10)
        self.node.create_timer(
            0.1, lambda: status.publish(PolicyStatus(episode_id=1, instruction="a task"))
        )
        self._chunks = self.node.create_publisher(ActionChunk, "dreamzero/action_chunk", 10)

    def send_chunk(self, hardware_allowed=True):
        """Turns the shoulder by 0.46 rad, and closes the claw half-way there."""
        self.arm_robot()
        self.wait(lambda: self.statuses[-1].wanted_since.sec)
        anchor = np.append(self.scene.start, 0.04)[: len(self.profile.joint_names)]
        rows = np.tile(anchor, (24, 1))
        rows[:, 0] += 0.02 * np.arange(24)
        rows[12:, 3:] = 0
        names = tuple(self.profile.joint_names)
        chunk = JointChunk(self.now(), 1, 0, 0, names, 1 / 15, anchor, rows, hardware_allowed)
        self._chunks.publish(chunk_message(chunk))

    def finish(self):
        self.wait(
            lambda: self.statuses[-1].row == 23 and self.statuses[-1].state == MotionStatus.HOLDING
        )
        self.spin(0.1)
        assert_close(self.arm.position, self.scene.start + np.array([0.46, 0, 0]), 0.003)


def test_a_forward_controller_and_a_gripper_topic():
    with Scripted(arm={"output": "positions"}, grippers=[GRIPPER | {"output": "topic"}]) as cell:
        cell.start_motion()
        cell.wait(lambda: "nothing listens on claw/command" in cell.call("dreamzero/arm").message)
        grips = cell.listen(Float64MultiArray, "claw/command")
        streamed = cell.listen(Float64MultiArray, "arm_controller/commands")
        cell.send_chunk()
        cell.finish()
        assert [list(grip.data) for grip in grips] == [[0.04], [0.0]]
        assert (np.diff([message.data[0] for message in streamed]) > -1e-3).all()
        assert cell.sent == []


@pytest.mark.parametrize("output", ["trajectory", "positions"])
def test_a_pause_of_the_simulators_process_is_no_fault_of_its_arm(output):
    with Scripted(arm={"output": output}) as cell:
        cell.start_motion()
        cell.send_chunk()
        cell.wait(lambda: cell.statuses[-1].row > 2)
        time.sleep(0.7)
        cell.finish()
        assert cell.simulator.rejections == []


def test_arming_is_refused_when_no_controller_listens():
    with Scripted() as cell:
        cell.robot.write_text(profile_text("demo", arm={"controller_name": "other"}))
        cell.start_motion()
        reply = cell.call("dreamzero/arm")
        assert not reply.success
        assert f"nothing listens on {cell.namespace}/other/joint_trajectory" in reply.message


def test_a_toys_chunk_never_moves_a_robot_that_is_not_called_simulated():
    with Scripted(arm={"output": "positions"}) as cell:
        cell.start_motion(simulated=False)
        cell.send_chunk(hardware_allowed=False)
        cell.wait(lambda: "must not move hardware" in cell.diagnostic("dreamzero_motion"))
        assert_close(cell.arm.position, cell.scene.start, 1e-9)


@pytest.mark.skipif(ControllerStateMessage is not None, reason="control_msgs is installed")
def test_hardware_is_not_driven_where_its_controller_cannot_be_watched():
    with Scripted() as cell:
        cell.start_motion(simulated=False)
        assert cell.motion.wait(30) == 1
        assert "control_msgs is not installed" in cell.log


@needs_control_msgs
@pytest.mark.parametrize("output", ["gripper_action", "parallel_gripper_action"])
def test_a_gripper_action_that_never_ends_holds_nothing_up(output):
    with Scripted(grippers=[GRIPPER | {"output": output, "max_effort": 20}]) as cell:
        parallel, goals = output.startswith("parallel"), []
        kind = (
            control_actions.ParallelGripperCommand if parallel else control_actions.GripperCommand
        )
        ActionServer(cell.node, kind, "claw/command", print, handle_accepted_callback=goals.append)
        cell.start_motion(simulated=False)
        cell.send_chunk()
        cell.finish()
        cell.check_curve()
        commands = [goal.request.command for goal in goals]
        sent = [
            (c.position[0], c.effort[0]) if parallel else (c.position, c.max_effort)
            for c in commands
        ]
        assert sent == [(0.04, 20), (0.0, 20)]


@needs_control_msgs
def test_a_controller_that_follows_someone_else_is_a_fault():
    with Scripted() as cell:
        cell.start_motion()
        cell.arm_robot()
        cell.arm.hold(cell.scene.start + np.array([0.03, 0, 0]), cell.now())
        cell.wait(
            lambda: "the controller's reference for shoulder" in cell.diagnostic("dreamzero_motion")
        )
        cell.spin(0.5)
        assert cell.sent == []
