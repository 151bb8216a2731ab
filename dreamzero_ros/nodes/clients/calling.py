"""Being the client of other nodes from a plain program, which waits for one thing at a time."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import rclpy
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from dreamzero_ros.schema import DreamZeroError

# All of these are seconds.
_PAUSE = 0.01
_ASK_AGAIN_AFTER = 1.0
_SILENT_AFTER = 10.0


@contextmanager
def ros_running(arguments: Sequence[str] = ()) -> Iterator[None]:
    """Initialize rclpy for this context. Ctrl-C is left to the program, which may yet need ROS."""
    rclpy.init(args=list(arguments), signal_handler_options=SignalHandlerOptions.NO)
    try:
        yield
    finally:
        rclpy.shutdown()


class Caller:
    """Runs a node's callbacks while the program waits."""

    def __init__(self, node: Node, check: Callable[[], None]) -> None:
        """`check` is called in every wait, and may raise to give up."""
        self.node = node
        self._check = check
        self._undisturbed = False
        self._clock = Clock(clock_type=ClockType.STEADY_TIME)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)

    def spin(self) -> None:
        """Run one callback, or pause briefly if none is due."""
        if not self._undisturbed:
            self._check()
        self._executor.spin_once(timeout_sec=_PAUSE)

    def wait(self, condition: Callable[[], object], seconds: float = math.inf) -> bool:
        """Returns whether the condition came true in time."""
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                return False
            self.spin()
        return True

    def call(self, client: Any, request: Any) -> Any:
        """Call a service that may be asked twice, since DDS loses what is sent before discovery."""
        asked: list[Any] = []
        try:
            for _ in range(round(_SILENT_AFTER / _ASK_AGAIN_AFTER)):
                asked.append(client.call_async(request))
                if self.wait(lambda: any(future.done() for future in asked), _ASK_AGAIN_AFTER):
                    return next(future.result() for future in asked if future.done())
        finally:
            _forget(client, asked)
        raise DreamZeroError(f"{client.srv_name} does not answer; is its node running?")

    @contextmanager
    def repeating(self, client: Any, request: Any, seconds: float) -> Iterator[None]:
        """Call a service periodically, whenever the program waits. Its replies are dropped."""

        def ask() -> None:
            _forget(client, [client.call_async(request)])

        timer = self.node.create_timer(seconds, ask, clock=self._clock)
        try:
            yield
        finally:
            self.node.destroy_timer(timer)

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        """Leave `check` out, for what must be done even on the way out."""
        before = self._undisturbed
        self._undisturbed = True
        try:
            yield
        finally:
            self._undisturbed = before


class Heartbeat:
    """The newest status of another node, and whether that node is alive."""

    def __init__(self, node: Node, kind: type, topic: str, speaker: str) -> None:
        self.last: Any = kind()
        """The last status, however old."""
        self.count = 0
        self._speaker = speaker
        self._heard = time.monotonic()
        node.create_subscription(kind, topic, self._take, 1)

    @property
    def newest(self) -> Any:
        """The last status. Raises DreamZeroError if the node has fallen silent since."""
        self.check()
        return self.last

    def silence(self) -> str:
        silent = time.monotonic() - self._heard > _SILENT_AFTER
        return f"{self._speaker} is dead or silent; restart it" if silent else ""

    def check(self) -> None:
        if silence := self.silence():
            raise DreamZeroError(silence)

    def _take(self, message: Any) -> None:
        self.last = message
        self.count += 1
        self._heard = time.monotonic()


def _forget(client: Any, futures: list[Any]) -> None:
    for future in futures:
        if not future.done():
            client.remove_pending_request(future)
