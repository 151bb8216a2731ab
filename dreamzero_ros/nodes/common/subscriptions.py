"""Subscriptions that hear a publisher whatever its QoS."""

import math
import time
from collections.abc import Callable
from typing import Any

from rclpy.callback_groups import CallbackGroup, ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image

from dreamzero_ros.nodes.common.rclpy_internals import take_message
from dreamzero_ros.sensing.topics import COMPRESSED_IMAGE

try:
    from rclpy.event_handler import PublisherEventCallbacks, SubscriptionEventCallbacks
except ImportError:  # Humble
    from rclpy.qos_event import PublisherEventCallbacks, SubscriptionEventCallbacks

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
EVENTS_QOS = QoSProfile(depth=50, durability=DurabilityPolicy.TRANSIENT_LOCAL)
HEARTBEAT_QOS = QoSProfile(depth=10, reliability=ReliabilityPolicy.BEST_EFFORT)
"""For a subscriber. A reliable one holds the next heartbeats back until a lost one is resent."""
# The executor looks at each default event handler whenever it wakes, which adds up.
QUIET_PUBLISHER = PublisherEventCallbacks(use_default_callbacks=False)
QUIET_SUBSCRIPTION = SubscriptionEventCallbacks(use_default_callbacks=False)


class _Unattended(ReentrantCallbackGroup):
    """A callback group whose subscriptions the executor leaves alone, so that they are polled."""

    def can_execute(self, entity: object) -> bool:
        return False


class AdaptiveQosSubscription:
    """A subscription whose QoS follows its publishers'.

    It is reliable, which loses no large images, unless a publisher is best-effort.
    One for an Image takes a CompressedImage instead, if that is what its publishers send.
    """

    _group: CallbackGroup | None = None

    def __init__(
        self,
        node: Node,
        kind: type,
        topic: str,
        callback: Callable[..., None],
        depth: int,
        latched: bool = False,
    ) -> None:
        """With `latched`, what was published before we came is heard too, once."""
        self._node = node
        self._kind = kind
        self._takes_either_image = kind is Image
        self._callback = callback
        self._depth = depth
        self.topic = topic
        self._wants_latched = latched
        self._resolved = node.resolve_topic_name(topic)
        self._reliability = ReliabilityPolicy.RELIABLE
        self._live: Any = None
        self._latched: Any = None
        self.refresh()

    def refresh(self, wanted: bool = True) -> None:
        """Follow the publishers that there are now, or unsubscribe while not `wanted`."""
        publishers = self._node.get_publishers_info_by_topic(self._resolved)
        offers = [publisher.qos_profile for publisher in publishers]
        before = self._reliability, self._kind
        if publishers and self._takes_either_image:
            compressed = all(publisher.topic_type == COMPRESSED_IMAGE for publisher in publishers)
            self._kind = CompressedImage if compressed else Image
        if offers:
            lossy = any(offer.reliability == ReliabilityPolicy.BEST_EFFORT for offer in offers)
            self._reliability = (
                ReliabilityPolicy.BEST_EFFORT if lossy else ReliabilityPolicy.RELIABLE
            )
        if self._live and (not wanted or before != (self._reliability, self._kind)):
            self._node.destroy_subscription(self._live)
            self._live = None
        if wanted and not self._live:
            self._live = self._subscribe(
                QoSProfile(depth=self._depth, reliability=self._reliability)
            )
        # A subscription of its own, never renewed: a new one would hear an old message again.
        offered = any(offer.durability == DurabilityPolicy.TRANSIENT_LOCAL for offer in offers)
        if self._wants_latched and offered and not self._latched:
            self._latched = self._subscribe(LATCHED)

    def close(self) -> None:
        for subscription in filter(None, (self._live, self._latched)):
            self._node.destroy_subscription(subscription)
        self._live = self._latched = None

    def _subscribe(self, qos: QoSProfile) -> Any:
        return self._node.create_subscription(
            self._kind,
            self.topic,
            self._callback,
            qos,
            event_callbacks=QUIET_SUBSCRIPTION,
            callback_group=self._group,
        )


class PolledSubscription(AdaptiveQosSubscription):
    """A subscription that is read by `poll`, for fast topics.

    Waking the executor for each message at 1 kHz would take half a core.
    """

    _group = _Unattended()

    def poll(self, seconds: float = math.inf) -> None:
        """Run the callback for each message that is waiting, or until `seconds` have passed."""
        deadline = time.monotonic() + seconds
        for subscription in filter(None, (self._latched, self._live)):
            for _ in range(self._depth):
                taken = take_message(subscription)
                if taken is None:
                    break
                self._deliver(*taken)
                if time.monotonic() > deadline:
                    return

    def _deliver(self, message: Any, info: dict[str, Any]) -> None:
        self._callback(message)


class TimedSubscription(PolledSubscription):
    """A polled subscription whose callback is also told when each message was sent."""

    def _deliver(self, message: Any, info: dict[str, Any]) -> None:
        self._callback(message, info["source_timestamp"])


class BestEffortSubscription(TimedSubscription):
    """A timed subscription that is always best-effort, as those of ros2_control are."""

    def _subscribe(self, qos: QoSProfile) -> Any:
        qos.reliability = ReliabilityPolicy.BEST_EFFORT
        return super()._subscribe(qos)
