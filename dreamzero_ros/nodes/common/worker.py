"""Work that must not hold up the executor."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from rclpy.node import Node


class Worker:
    """Runs one function at a time in a thread, and hands its result to the executor's thread."""

    def __init__(self, node: Node, name: str) -> None:
        self._node = node
        self._thread = ThreadPoolExecutor(1, name)
        self._wake = node.create_guard_condition(self._finish)
        self._running: tuple[Future[Any], Callable[[Future[Any]], None]] | None = None
        self._closed = False

    @property
    def idle(self) -> bool:
        """Whether the last work has ended, and its result has been handed over."""
        return self._running is None

    def start(self, work: Callable[[], Any], finished: Callable[[Future[Any]], None]) -> None:
        """Run `work` in the thread. Afterwards the executor calls `finished` with its future."""
        future = self._thread.submit(work)
        self._running = future, finished
        future.add_done_callback(self._wake_executor)

    def wait_for(self, work: Callable[[], Any], meanwhile: Callable[[], None]) -> Any:
        """Run `work` in the thread and wait for its result, as a lifecycle transition has to.

        `meanwhile` is called five times a second, and may raise to give up.
        """
        future = self._thread.submit(work)
        while not wait([future], 0.2).done:
            meanwhile()
        return future.result()

    def close(self) -> None:
        """End the thread. Work from `start` is waited for, and its `finished` is not called."""
        self._closed = True
        self._thread.shutdown(wait=self._running is not None)
        self._running = None
        self._node.destroy_guard_condition(self._wake)

    def _wake_executor(self, _: Future[Any]) -> None:
        if not self._closed:
            self._wake.trigger()

    def _finish(self) -> None:
        if self._running is None:
            return
        future, finished = self._running
        if future.done():
            self._running = None
            finished(future)
