"""The ExecuteInstruction action."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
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


@dataclass
class _Task:
    handle: Any
    started: int
    ended: Future = field(default_factory=Future)
    chunks: int = 0
    reported_at: float = 0.0


class Tasks:
    def __init__(self, node: Node, instruct: Callable[[str], None]) -> None:
        self._node = node
        self._instruct = instruct
        self._task: _Task | None = None
        self.enabled = False
        self._server = ActionServer(
            node,
            ExecuteInstruction,
            names.EXECUTE_INSTRUCTION,
            self._execute,
            goal_callback=self._consider,
            cancel_callback=lambda _: CancelResponse.ACCEPT,
        )

    def count_chunk(self) -> None:
        if self._task:
            self._task.chunks += 1

    def update(self, activity: str, obstacle: str) -> None:
        """`obstacle` says why the arm cannot move, if it cannot."""
        if (task := self._task) is None:
            return
        elapsed = (self._node.get_clock().now().nanoseconds - task.started) / SECOND
        if task.handle.is_cancel_requested:
            self._end("canceled", "canceled")
        elif obstacle or elapsed < 0:
            self._end("abort", obstacle or "the clock jumped back")
        elif elapsed >= task.handle.request.time_limit:
            self._end("succeed", "the time limit was reached")
        elif time.monotonic() - task.reported_at >= _FEEDBACK_EVERY:
            task.reported_at = time.monotonic()
            feedback = ExecuteInstruction.Feedback(
                elapsed=elapsed, chunks=task.chunks, activity=activity
            )
            task.handle.publish_feedback(feedback)
        if self._task is None:
            self._instruct("")

    def abort(self, why: str) -> None:
        """End the goal, and leave the instruction to the caller."""
        self._end("abort", why)

    def _consider(self, goal: ExecuteInstruction.Goal) -> GoalResponse:
        text_fits = goal.instruction.strip() and len(goal.instruction) <= MAX_INSTRUCTION_LENGTH
        if self.enabled and text_fits and 0 < goal.time_limit <= MAX_TIME_LIMIT:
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
        if self.enabled:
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
