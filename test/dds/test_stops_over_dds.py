"""Both nodes as real processes: every way to go wrong ends with the arm at rest, within limits."""

import signal
from contextlib import contextmanager

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from action_msgs.msg import GoalStatus
from dreamzero_ros.action import ExecuteInstruction
from dreamzero_ros.msg import MotionStatus
from rclpy.parameter import Parameter
from std_msgs.msg import Bool, String

from dreamzero_ros.nodes.common.subscriptions import LATCHED
from support.cell import Cell, end_of
from support.reference import assert_close
from support.ros import MOTION_NODE, SharedWorld


@contextmanager
def running_cell():
    with Cell(check_cameras=True) as cell:
        cell.instruction.publish(String(data="touch the red block"))
        cell.start_motion(fresh=True)
        cell.start_policy(fresh=True)
        yield cell
        assert "Traceback" not in cell.log


@pytest.fixture(scope="module")
def shared():
    with SharedWorld(running_cell) as shared:
        yield shared


@pytest.fixture
def cell(shared, request):
    """A cell that other tests may have used. Both of its nodes run."""
    with shared.lent_to(request) as cell:
        yield cell
    if cell.policy.poll() is not None or cell.motion.poll() is not None:
        shared.discard()


@pytest.fixture
def new_cell(shared):
    """A cell whose nodes have just been launched."""
    shared.discard()
    return shared.get()


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def assert_stopped(cell, words, node=MOTION_NODE):
    """Only the loss of the motion node is told by another `node`."""
    cell.wait(lambda: words in cell.diagnostic(node))
    cell.wait_for_rest(motion_node_runs=node == MOTION_NODE)
    cell.check_curve()


def test_launching_with_a_latched_instruction_moves_nothing(new_cell):
    cell = new_cell
    cell.wait(lambda: len(cell.chunks) >= 2, 120)
    cell.wait_for_later(cell.statuses)
    assert (cell.sent, cell.statuses[-1].state) == ([], MotionStatus.DISARMED)


def wait_until_asked_for(cell, parameter):
    """Wait until the motion node has had the controller's present value of a parameter."""
    (service,) = (s for s in cell.simulator.services if s.srv_name.endswith("/get_parameters"))
    answer = service.callback
    asked = []

    def note_and_answer(request, response):
        asked.extend(request.names)
        return answer(request, response)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(service, "callback", note_and_answer)
        cell.wait(lambda: asked.count(parameter) >= 2)  # It drops an answer that comes late.
    cell.wait_for_later(cell.statuses)


def test_a_controller_that_restarts_from_the_measured_state_is_refused_with_the_fix(cell):
    cell.simulator.set_parameters([Parameter("interpolate_from_desired_state", value=False)])
    wait_until_asked_for(cell, "interpolate_from_desired_state")
    reply = cell.call("dreamzero/arm")
    cell.simulator.set_parameters([Parameter("interpolate_from_desired_state", value=True)])
    assert not reply.success
    assert "interpolate_from_desired_state: true" in reply.message


def test_the_stop_service(cell):
    cell.set_moving()
    assert cell.call("dreamzero/stop").success
    assert_stopped(cell, "disarmed: a stop was requested")
    assert cell.wait_for_later(cell.heartbeats).instruction == ""
    # The instruction is latched, so a policy node that starts anew hears it again.
    assert cell.change_state("dreamzero", "deactivate")
    assert cell.change_state("dreamzero", "activate")
    cell.wait(lambda: "was first published before the last stop" in cell.log)
    assert cell.wait_for_later(cell.heartbeats).instruction == ""


def test_a_stop_ends_the_instruction_of_a_robot_that_is_disarmed_too(cell):
    cell.call("dreamzero/stop")
    cell.instruction.publish(String(data="touch the blue block"))
    cell.wait(lambda: cell.heartbeats[-1].instruction == "touch the blue block")
    cell.call("dreamzero/stop")
    cell.wait(lambda: not cell.heartbeats[-1].instruction)


def test_the_stop_topic_holds_until_it_is_released(cell):
    cell.set_moving()
    stop = cell.node.create_publisher(Bool, "dreamzero/stop", LATCHED)
    stop.publish(Bool(data=True))
    try:
        assert_stopped(cell, "on the topic")
        assert "is held" in cell.call("dreamzero/arm").message
    finally:
        stop.publish(Bool(data=False))


def test_an_emptied_instruction(cell):
    cell.set_moving()
    cell.instruction.publish(String(data=""))
    assert_stopped(cell, "holding: waiting for an instruction")


@pytest.mark.parametrize(
    ("source", "words"),
    [("wrist", "camera/wrist/image_raw: stale"), ("joint_states", "joint_states: stale")],
)
def test_a_silent_input(cell, source, words):
    cell.set_moving()
    cell.simulator.silent = {source}
    assert_stopped(cell, words)


def test_a_black_camera(cell):
    cell.set_moving()
    cell.covered.add("wrist")
    assert_stopped(cell, "camera/wrist/image_raw: its image is black")


def test_a_blocked_arm_is_released_and_aborts_the_goal(cell):
    goals = cell.action_client()
    cell.set_moving()
    request = ExecuteInstruction.Goal(instruction=cell.chunks[-1].instruction, time_limit=60.0)
    goal = cell.result(goals.send_goal_async(request))
    cell.arm.blocked = True
    assert_stopped(cell, "tracking error")
    assert_close(cell.arm.setpoint(cell.now()), cell.arm.position, 0.005)
    outcome = cell.result(goal.get_result_async())
    assert (outcome.status, "tracking error" in outcome.result.message) == (
        GoalStatus.STATUS_ABORTED,
        True,
    )
    cell.instruction.publish(String(data=""))


@pytest.mark.parametrize(
    ("node", "words"), [("dreamzero", "not active"), ("dreamzero_motion", "deactivated")]
)
def test_deactivation(cell, node, words):
    cell.set_moving()
    assert cell.change_state(node, "deactivate")
    try:
        assert_stopped(cell, words)
        assert "not active" in cell.call("dreamzero/arm").message
    finally:
        assert cell.change_state(node, "activate")


def test_a_frozen_policy_node(cell):
    cell.set_moving()
    with frozen(cell.policy):
        assert_stopped(cell, "the policy node is dead or silent")
    cell.wait_for_later(cell.heartbeats, 3)
    cell.wait_for_later(cell.statuses, 3)
    assert cell.statuses[-1].state == MotionStatus.FAULT


def test_a_frozen_motion_node_also_stays_still_when_it_thaws(cell):
    cell.set_moving()
    with frozen(cell.motion):
        assert_stopped(cell, "the motion node is dead or silent", "dreamzero")
        heard = len(cell.sent)
        thaw = cell.now()
    cell.wait(lambda: "fault" in cell.diagnostic("dreamzero_motion"))
    cell.wait_for_later(cell.statuses, 10)
    # A freeze in the instant of sending holds one back. A controller rejects it once it has ended.
    late = [message for _, message in cell.sent[heard:]]
    assert len(late) <= 1
    assert all(end_of(message) < thaw for message in late)


@pytest.mark.parametrize(
    ("number", "status"),
    [(signal.SIGINT, 0), (signal.SIGKILL, -signal.SIGKILL)],
    ids=["Ctrl-C", "SIGKILL"],
)
def test_an_ended_motion_node_comes_back_disarmed(cell, number, status):
    cell.set_moving()
    cell.motion.send_signal(number)
    assert_stopped(cell, "the motion node is dead or silent", "dreamzero")
    assert cell.motion.wait(10) == status
    cell.start_motion(fresh=True)
    cell.wait(lambda: cell.diagnostic("dreamzero_motion") == "disarmed: not armed yet")
    cell.wait_until_discovered_by(MOTION_NODE)


def test_a_killed_policy_node(cell):
    cell.set_moving()
    cell.policy.kill()
    assert_stopped(cell, "the policy node is dead or silent")
