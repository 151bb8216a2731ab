"""When a goal succeeds and when it is aborted, given the motion node's statuses in any order."""

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from action_msgs.msg import GoalStatus
from dreamzero_ros.action import ExecuteInstruction
from rclpy.action import ActionClient

from dreamzero_ros.nodes.policy import goals
from dreamzero_ros.schema.reports import MotionReport, MotionState
from support.ros import World


class Served(World):
    """The action's server in this process, with a goal whose time is up when the test says so."""

    def __init__(self):
        super().__init__()
        self.instructions = []
        self.goals = goals.GoalServer(self.node, self.instructions.append)
        self.goals.enable()
        client = ActionClient(self.node, ExecuteInstruction, "dreamzero/execute_instruction")
        self.wait(client.server_is_ready)
        self.before = self.now()
        goal = ExecuteInstruction.Goal(instruction="wave", time_limit=1000.0)
        self._outcome = self.result(client.send_goal_async(goal)).get_result_async()
        self.wait(lambda: self.instructions)

    def run_out_of_time(self, motion):
        self.goals._goal.handle.request.time_limit = 1e-9
        self.goals.update("computing a chunk", "", motion)

    def outcome(self):
        reply = self.result(self._outcome)
        return reply.status, reply.result.message


def test_a_status_from_before_the_arming_does_not_abort_a_goal_and_a_later_one_does(monkeypatch):
    monkeypatch.setattr(goals, "_ARMING_HEARD_WITHIN", 1000)
    with Served() as served:
        served.goals.update("", "", MotionReport(served.before, MotionState.DISARMED, "not yet"))
        assert served.instructions == ["wave"]
        served.goals.update("", "", MotionReport(served.now(), MotionState.FAULT, "blocked"))
        assert served.outcome() == (
            GoalStatus.STATUS_ABORTED,
            "the motion node is disarmed: blocked",
        )


@pytest.mark.parametrize(
    ("chunks", "state", "cause"),
    [
        (0, MotionState.MOVING, "computing a chunk"),  # It was braking from the task before.
        (1, MotionState.HOLDING, "computing a chunk"),
        (1, None, "no motion node is running"),
        (1, MotionState.MOVING, ""),
    ],
)
def test_a_goal_succeeds_only_if_a_chunk_was_executed(chunks, state, cause):
    with Served() as served:
        motion = state and MotionReport(served.now(), state, episode_id=1, instruction_id=1)
        for _ in range(chunks):
            served.goals.count_chunk()
        if motion:
            served.goals.follow(motion, 1)
        served.run_out_of_time(motion)
        status, message = served.outcome()
    assert status == (GoalStatus.STATUS_ABORTED if cause else GoalStatus.STATUS_SUCCEEDED)
    assert message.partition(", and no chunk was executed: ")[2] == cause
