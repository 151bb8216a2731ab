"""The ExecuteInstruction action."""

import time
from collections.abc import Callable
from typing import Any

from rclpy.action import ActionServer, CancelResponse, GoalResponse
from rclpy.node import Node
from rclpy.task import Future

from dreamzero_ros.action import ExecuteInstruction
from dreamzero_ros.nodes.support import names
from dreamzero_ros.schema.observation import MAX_INSTRUCTION_LENGTH
from dreamzero_ros.schema.time import SECOND

MAX_TIME_LIMIT = 86400.0

_FEEDBACK_EVERY = 0.2


class _Task:
    """A goal that was accepted, from its start to its result."""

    def __init__(self, handle: Any, started: int) -> None:
        self.handle = handle
        self.started = started
        self.ended = Future()
        self.chunks = 0
        self._reported_at = 0.0

    def count_chunk(self) -> None:
        self.chunks += 1

    def report(self, elapsed: float, activity: str) -> None:
        """Publish feedback, unless the last was a moment ago."""
        if time.monotonic() - self._reported_at >= _FEEDBACK_EVERY:
            self._reported_at = time.monotonic()
            feedback = ExecuteInstruction.Feedback(
                elapsed=elapsed, chunks=self.chunks, activity=activity
            )
            self.handle.publish_feedback(feedback)


class Tasks:
    """Serves the action. One goal runs at a time, and sets the instruction through `instruct`."""

    def __init__(self, node: Node, instruct: Callable[[str], None]) -> None:
        self._node = node
        self._instruct = instruct
        self._task: _Task | None = None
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
        if self._task:
            self._task.count_chunk()

    def update(self, activity: str, obstacle: str) -> None:
        """End the goal if due, or send feedback. `obstacle` says why the arm cannot move."""
        if (task := self._task) is None:
            return
        elapsed = (self._node.get_clock().now().nanoseconds - task.started) / SECOND
        if task.handle.is_cancel_requested:
            self._end("canceled", "canceled")
        elif obstacle or elapsed < 0:
            self._end("abort", obstacle or "the clock jumped back")
        elif elapsed >= task.handle.request.time_limit:
            self._end("succeed", "the time limit was reached")
        else:
            task.report(elapsed, activity)
        if self._task is None:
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
        self._task = task = _Task(handle, self._node.get_clock().now().nanoseconds)
        if self._enabled:
            self._instruct(handle.request.instruction)
        else:
            self.abort("the node was deactivated")
        return await task.ended

    def _end(self, outcome: str, message: str) -> None:
        task = self._task
        self._task = None
        if task:
            getattr(task.handle, outcome)()
            task.ended.set_result(ExecuteInstruction.Result(message=message, chunks=task.chunks))
