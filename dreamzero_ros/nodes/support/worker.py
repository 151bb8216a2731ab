"""Work that must not hold up the executor."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from rclpy.node import Node


class Worker:
    """One job at a time in a thread of its own. Its end is handled in the executor's thread."""

    def __init__(self, node: Node, name: str) -> None:
        self._node = node
        self._thread = ThreadPoolExecutor(1, name)
        self._wake = node.create_guard_condition(self._finish)
        self._job: tuple[Future[Any], Callable[[Future[Any]], None]] | None = None
        self._closed = False

    @property
    def idle(self) -> bool:
        return self._job is None

    def start(self, work: Callable[[], Any], finished: Callable[[Future[Any]], None]) -> None:
        future = self._thread.submit(work)
        self._job = future, finished
        future.add_done_callback(lambda _: self._closed or self._wake.trigger())

    def wait_for(self, work: Callable[[], Any], meanwhile: Callable[[], None]) -> Any:
        """For a lifecycle transition, which has to block. `meanwhile` may raise to give up."""
        future = self._thread.submit(work)
        while not wait([future], 0.2).done:
            meanwhile()
        return future.result()

    def close(self) -> None:
        self._closed = True
        self._thread.shutdown(wait=self._job is not None)
        self._node.destroy_guard_condition(self._wake)

    def _finish(self) -> None:
        if self._job and self._job[0].done():
            (future, finished) = self._job
            self._job = None
            finished(future)
