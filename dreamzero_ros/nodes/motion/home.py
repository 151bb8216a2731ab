"""The services that send the arm home."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.task import Future
from std_srvs.srv import Trigger

from dreamzero_ros.motion.homing import Homing
from dreamzero_ros.nodes.common import names
from dreamzero_ros.schema import DreamZeroError


class HomeService:
    """Answers each call when the arm is home, or has given up. The node runs on meanwhile."""

    def __init__(self, node: Node, begin: Callable[[bool], Homing]) -> None:
        """`begin` sets the arm on its way, or raises. It is told whether the grippers may open."""
        self._begin = begin
        self._waiting: list[tuple[Homing, Future]] = []
        # In the default group, a call that waits would keep the timers and the stop from running.
        group = ReentrantCallbackGroup()
        for name, release in ((names.HOME, False), (names.RELEASE_AND_HOME, True)):
            respond = partial(self._respond, release)
            node.create_service(Trigger, name, respond, callback_group=group)

    def update(self) -> None:
        """Answer the calls whose homing has ended."""
        waiting = self._waiting
        self._waiting = [(homing, ended) for homing, ended in waiting if not homing.ended]
        for homing, ended in waiting:
            if homing.ended:
                ended.set_result(None)

    async def _respond(self, release: bool, _: Any, response: Any) -> Any:
        try:
            homing = self._begin(release)
        except DreamZeroError as error:
            response.message = str(error)
            return response
        ended = Future()
        self._waiting.append((homing, ended))
        await ended
        response.success = not homing.problem
        response.message = homing.problem or homing.arrival.text
        return response
