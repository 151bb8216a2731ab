"""Surveying a live robot, for `init` and `doctor`. It listens and asks, and commands nothing."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import rclpy
from rclpy.qos import ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image, JointState
from std_msgs.msg import String

from dreamzero_ros.bringup.survey import Survey
from dreamzero_ros.data.checks import Checks
from dreamzero_ros.nodes.clients.calling import Caller
from dreamzero_ros.nodes.clients.controllers import ControllerSearch, OutputCheck
from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.subscriptions import AdaptiveQosSubscription
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.time import NO_CLOCK, PAUSED_SIMULATOR
from dreamzero_ros.sensing.topics import TEXT

_DISCOVERY_SECONDS = 10.0
"""The longest wait for what is expected and silent."""
_SETTLING_SECONDS = 1.5
_REFRESH_SECONDS = 0.25
_KINDS: dict[str, type] = {TEXT: String} | {
    f"sensor_msgs/msg/{kind.__name__}": kind for kind in (CompressedImage, Image, JointState)
}


def survey_live(
    name: str, seconds: float, ros_arguments: Sequence[str], profile: Profile | None
) -> Survey:
    """Listen for `seconds` as the node `name`, once DDS has found the robot."""
    rclpy.init(args=[name, *ros_arguments])
    with ExitStack() as stack:
        stack.callback(rclpy.try_shutdown)
        probe = _GraphProbe(ManagedNode(name), profile, stack)
        return probe.measure(profile, seconds) if profile else probe.discover(seconds)


class _GraphProbe:
    """Subscribes to what a survey wants to hear, and fills it in."""

    def __init__(self, node: ManagedNode, profile: Profile | None, stack: ExitStack) -> None:
        self._node = node
        self._stack = stack
        self._profile = profile
        self._wait = Caller(node, lambda: None).wait
        self._subscriptions: dict[str, AdaptiveQosSubscription] = {}
        self._heard: set[str] = set()
        self._checks: Checks | None = None
        self._survey = Survey(node.get_namespace(), recorded=False)
        node.every(_REFRESH_SECONDS, self._refresh, stack)

    def discover(self, seconds: float) -> Survey:
        search = ControllerSearch(self._node, self._survey, self._stack)
        self._node.every(_REFRESH_SECONDS, search.refresh, self._stack)

        def heard_all() -> bool:
            return self._heard >= self._subscriptions.keys() and search.all_answered()

        if self._wait(lambda: self._survey.joints, _DISCOVERY_SECONDS):
            self._wait(lambda: False, seconds)
            self._wait(heard_all, _DISCOVERY_SECONDS)
        self._survey.controllers = search.controllers()
        return self._survey

    def measure(self, profile: Profile, seconds: float) -> Survey:
        node = self._node
        outputs = OutputCheck(node, profile, self._stack)
        node.every(_REFRESH_SECONDS, outputs.refresh, self._stack)
        wanted = {*profile.camera_topics.values(), *profile.joint_names}

        def heard_all() -> bool:
            heard = {topic.removesuffix("/compressed") for topic in self._heard}
            return heard.union(self._survey.joints) >= wanted

        self._wait(heard_all, _DISCOVERY_SECONDS)
        self._wait(lambda: False, _SETTLING_SECONDS)  # Discovery would look like gaps and delays.
        began = node.now()
        self._checks = Checks(profile, began, live=True)
        self._wait(lambda: False, seconds)
        # Every driver would seem to have failed, so nothing else is worth saying.
        if node.now() == began:
            published = node.count_publishers(node.resolve_topic_name("/clock"))
            raise DreamZeroError(PAUSED_SIMULATOR if published else NO_CLOCK)
        self._follow_graph()
        self._checks.finish()
        self._survey.inputs = self._checks.inputs
        self._survey.findings = outputs.findings()
        return self._survey

    def _refresh(self) -> None:
        if not self._checks:  # In a large graph, this would hold up the messages.
            self._follow_graph()
        for topic, subscription in self._subscriptions.items():
            # One image tells what a camera is, and all at once might swamp the network.
            subscription.refresh(wanted=bool(self._profile) or not self._survey.has_seen(topic))

    def _follow_graph(self) -> None:
        node = self._node
        unmapped = {node.resolve_topic_name(topic): topic for topic in self._subscriptions}
        for topic, _ in node.get_topic_names_and_types():
            for offer in node.get_publishers_info_by_topic(topic):
                self._survey.types[topic] = offer.topic_type
                if offer.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT:
                    self._survey.best_effort.add(unmapped.get(topic, topic))
        for topic, kind in self._survey.topics_to_hear(self._profile).items():
            if topic not in self._subscriptions:
                self._subscriptions[topic] = AdaptiveQosSubscription(
                    node, _KINDS[kind], topic, partial(self._hear, topic), 50, latched=kind == TEXT
                )
                self._stack.callback(self._subscriptions[topic].close)

    def _hear(self, topic: str, message: Any) -> None:
        self._heard.add(topic)
        if self._checks and not isinstance(message, String):
            self._checks.add(topic, message, self._node.now())
        self._survey.add(topic, message)
