"""Asking drivers about themselves, again and again, without ever waiting for an answer."""

import time
from contextlib import ExitStack
from functools import partial
from itertools import zip_longest
from typing import Any

from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python

from dreamzero_ros.motion.graph import ListedController
from dreamzero_ros.nodes.common.managed import ManagedNode

try:
    from controller_manager_msgs.srv import ListControllers
except ImportError:
    ListControllers = None

_ANSWER_LASTS = 3.0
"""Seconds after which a driver that has stopped answering is no longer believed."""
_ASK_EVERY = 0.5
"""Seconds between two rounds of requests."""


class _PolledService:
    """Repeats some requests to one service, and keeps the newest reply to each."""

    def __init__(
        self, node: ManagedNode, kind: type, service: str, requests: list[Any], stack: ExitStack
    ) -> None:
        self._requests = requests
        self._client = node.create_client(kind, service)
        self._pending: list[Any] = []
        self._replies: dict[int, tuple[Any, float]] = {}
        stack.callback(node.destroy_client, self._client)
        node.every(_ASK_EVERY, self._ask, stack)

    def replies(self) -> list[Any] | None:
        """The replies in the order of the requests, or None unless each has had a recent one."""
        oldest = time.monotonic() - _ANSWER_LASTS
        recent = [reply for _, (reply, at) in sorted(self._replies.items()) if at >= oldest]
        return recent if len(recent) == len(self._requests) else None

    def _ask(self) -> None:
        for future in self._pending:
            if not future.done():
                self._client.remove_pending_request(future)
        self._pending = []
        if self._client.service_is_ready():
            for index, request in enumerate(self._requests):
                future = self._client.call_async(request)
                future.add_done_callback(partial(self._keep, index))
                self._pending.append(future)

    def _keep(self, index: int, future: Any) -> None:
        if reply := future.result():
            self._replies[index] = reply, time.monotonic()


class RemoteParameters:
    """Keeps reading some parameters of another node."""

    def __init__(
        self,
        node: ManagedNode,
        other: str,
        names: tuple[str, ...],
        stack: ExitStack,
        together: tuple[str, ...] = (),
    ) -> None:
        """`together` are further names, of which the node has either all or none."""
        # One name a request, because one unknown name empties a whole reply.
        self._groups = [[name] for name in names] + ([list(together)] if together else [])
        requests = [GetParameters.Request(names=group) for group in self._groups]
        self._service = _PolledService(
            node, GetParameters, f"{other}/get_parameters", requests, stack
        )

    def values(self) -> dict[str, Any] | None:
        """The values by name, or None until the node answers. A parameter it lacks is None."""
        replies = self._service.replies()
        if replies is None:
            return None
        return {
            name: parameter_value_to_python(value) if value else None
            for group, reply in zip(self._groups, replies, strict=True)
            for name, value in zip_longest(group, reply.values)
        }


class ControllerActivity:
    """Asks ros2_control's manager whether a controller runs."""

    def __init__(self, node: ManagedNode, controller: str, stack: ExitStack) -> None:
        """`controller` is the full name of its node, beside which the manager is looked for."""
        namespace, _, self._name = controller.rpartition("/")
        self._manager = f"{namespace}/controller_manager"
        self._service = None
        if ListControllers:
            service = f"{self._manager}/list_controllers"
            requests = [ListControllers.Request()]
            self._service = _PolledService(node, ListControllers, service, requests, stack)

    def listed(self) -> ListedController | None:
        """The manager's entry for the controller, if there is a manager and it has one."""
        replies = self._service.replies() if self._service else None
        for controller in replies[0].controller if replies else ():
            if controller.name == self._name:
                return ListedController(self._name, controller.state, self._manager)
        return None
