"""Reporting a node's state on /diagnostics, and its warnings in the log without flooding it."""

import logging
import re
import time
from collections.abc import Mapping

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from dreamzero_ros.nodes.common import names

OK = DiagnosticStatus.OK
WARN = DiagnosticStatus.WARN
ERROR = DiagnosticStatus.ERROR

DISCOVERY_SECONDS = 5.0
"""How long publishers may take to be found. Until then, one that is missing is no news."""

_PUBLISH_EVERY = 0.5
"""Seconds after which a status that has not changed is published again."""
_LOG_EVERY = 5.0
"""Seconds after which the same warning may be logged again."""


class RosLogHandler(logging.Handler):
    """Passes the records of Python's `logging` to a node's logger."""

    def __init__(self, node: Node) -> None:
        super().__init__()
        self._logger = node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            self._logger.info(record.getMessage())
        else:
            self._logger.warning(record.getMessage())


class Diagnostics:
    """A node's entry on /diagnostics, and its throttled warnings."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, names.DIAGNOSTICS, 10)
        self._published: tuple[bytes, str] | None = None
        self._published_at = 0.0
        self._logged: dict[str, float] = {}

    def warn(self, text: str) -> None:
        """Log a line, unless one that differs only in its numbers was logged just now."""
        now = time.monotonic()
        kind = _without_decimals(text)
        self._logged = {k: at for k, at in self._logged.items() if now - at < _LOG_EVERY}
        if kind not in self._logged:
            self._logged[kind] = now
            self._node.get_logger().warning(text)

    def update(
        self, level: bytes, message: str, values: Mapping[str, object] | None = None
    ) -> None:
        """Publish the status at once if it has changed, and else twice a second. Call it often."""
        now = time.monotonic()
        state = (level, _without_decimals(message))
        if state == self._published and now - self._published_at < _PUBLISH_EVERY:
            return
        self._published = state
        self._published_at = now
        name = self._node.get_fully_qualified_name().lstrip("/")
        pairs = [KeyValue(key=key, value=str(value)) for key, value in (values or {}).items()]
        status = DiagnosticStatus(level=level, name=name, message=message, values=pairs)
        array = DiagnosticArray(status=[status])
        array.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(array)


def _without_decimals(text: str) -> str:
    """Drop numbers such as 1.25, so that texts which differ only in a measurement are equal."""
    return re.sub(r"-?\d+\.\d+", "", text)
