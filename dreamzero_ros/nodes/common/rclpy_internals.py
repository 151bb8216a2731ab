"""The only uses of rclpy's internals. Check these first when a new distribution breaks a node."""

from typing import Any

from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.subscription import Subscription


def parameter_overrides(node: Node) -> dict[str, Parameter]:
    """The node's own map of the values that files and arguments gave, which may be changed.

    rclpy has no public way to list those that no declared parameter takes.
    """
    return node._parameter_overrides  # noqa: SLF001


def take_message(subscription: Subscription) -> tuple[Any, dict[str, Any]] | None:
    """The oldest waiting message with its metadata, or None. It needs no executor."""
    with subscription.handle:
        return subscription.handle.take_message(subscription.msg_type, False)
