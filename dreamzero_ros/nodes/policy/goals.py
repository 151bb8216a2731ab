"""The ExecuteInstruction action."""

import time
from collections.abc import Callable
from typing import Any

from rclpy.action import ActionServer, CancelResponse, GoalResponse
from rclpy.node import Node
from rclpy.task import Future

from dreamzero_ros.action import ExecuteInstruction
from dreamzero_ros.nodes.common import names
from dreamzero_ros.schema.observation import MAX_INSTRUCTION_LENGTH
from dreamzero_ros.schema.reports import MotionReport, MotionState
from dreamzero_ros.schema.time import SECOND

MAX_TIME_LIMIT = 86400.0

_FEEDBACK_EVERY = 0.2
_ARMING_HEARD_WITHIN = 1.5
"""The most seconds that a new goal waits for a status of the motion node that is newer than it."""


class _Goal:
    """A goal that was accepted, from its start to its result."""

    def __init__(self, handle: Any, started: int) -> None:
        self.handle = handle
        self.started = started
        self.ended = Future()
        self.chunks = 0
        self.executed = False
        """Whether the motion node has begun one of its chunks, or has followed an operator."""
        self._accepted_at = time.monotonic()
        self._reported_at = 0.0

    def is_disarmed_by(self, motion: MotionReport) -> bool:
        """A status from before the goal says nothing, since the robot may have been armed since."""
        overdue = time.monotonic() - self._accepted_at > _ARMING_HEARD_WITHIN
        return not motion.state.armed and (motion.stamp > self.started or overdue)

    def report(self, elapsed: float, activity: str) -> None:
        """Publish feedback, unless the last was a moment ago."""
        if time.monotonic() - self._reported_at >= _FEEDBACK_EVERY:
            self._reported_at = time.monotonic()
            feedback = ExecuteInstruction.Feedback(
                elapsed=elapsed, chunks=self.chunks, activity=activity
            )
            self.handle.publish_feedback(feedback)


class GoalServer:
    """Serves the action. One goal runs at a time, and sets the instruction through `instruct`."""

    def __init__(self, node: Node, instruct: Callable[[str], None]) -> None:
        self._node = node
        self._instruct = instruct
        self._goal: _Goal | None = None
        self._enabled = False
        self._server = ActionServer(
            node,
            ExecuteInstruction,
            names.EXECUTE_INSTRUCTION,
            self._execute,
            goal_callback=self._consider,
            cancel_callback=lambda _: CancelResponse.ACCEPT,
        )

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        """Abort the goal, and reject new ones."""
        self._enabled = False
        self.abort("the node was deactivated")

    def count_chunk(self) -> None:
        if self._goal:
            self._goal.chunks += 1

    def follow(self, motion: MotionReport, instruction_id: int) -> None:
        """Take a status of the motion node, and the id of the instruction that is in force."""
        goal = self._goal
        if goal and (goal.chunks or motion.is_taken_over):
            is_ours = motion.instruction_id == instruction_id
            goal.executed |= is_ours and motion.state == MotionState.MOVING

    def update(self, activity: str, obstacle: str, motion: MotionReport | None) -> None:
        """End the goal if due, or send feedback. `obstacle` says why the arm cannot move."""
        if (goal := self._goal) is None:
            return
        elapsed = (self._node.get_clock().now().nanoseconds - goal.started) / SECOND
        if goal.handle.is_cancel_requested:
            self._end("canceled", "canceled")
        elif motion and goal.is_disarmed_by(motion):
            self._end("abort", f"the motion node is disarmed: {motion.reason}")
        elif obstacle or elapsed < 0:
            self._end("abort", obstacle or "the clock jumped back")
        elif elapsed < goal.handle.request.time_limit:
            goal.report(elapsed, activity)
        elif goal.executed:
            self._end("succeed", "the time limit was reached")
        else:
            cause = activity if motion or not goal.chunks else "no motion node is running"
            self._end("abort", f"the time limit was reached, and no chunk was executed: {cause}")
        if self._goal is None:
            self._instruct("")

    def abort(self, why: str) -> None:
        """End the goal, and leave the instruction to the caller."""
        self._end("abort", why)

    def _consider(self, goal: ExecuteInstruction.Goal) -> GoalResponse:
        text_fits = goal.instruction.strip() and len(goal.instruction) <= MAX_INSTRUCTION_LENGTH
        if self._enabled and text_fits and 0 < goal.time_limit <= MAX_TIME_LIMIT:
            return GoalResponse.ACCEPT
        self._node.get_logger().warning(
            "rejected a goal: it needs an active node, an instruction of 1 to "
            f"{MAX_INSTRUCTION_LENGTH} "
            f"characters and a time_limit above 0 and at most {MAX_TIME_LIMIT:g} s"
        )
        return GoalResponse.REJECT

    async def _execute(self, handle: Any) -> ExecuteInstruction.Result:
        self.abort("a new goal replaced it")
        self._goal = goal = _Goal(handle, self._node.get_clock().now().nanoseconds)
        if self._enabled:
            self._instruct(handle.request.instruction)
        else:
            self.abort("the node was deactivated")
        return await goal.ended

    def _end(self, outcome: str, message: str) -> None:
        goal = self._goal
        self._goal = None
        if goal:
            getattr(goal.handle, outcome)()
            goal.ended.set_result(ExecuteInstruction.Result(message=message, chunks=goal.chunks))
