"""Taking stock of a live robot for `dreamzero init`. It listens and asks, and commands nothing."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from sensor_msgs.msg import CompressedImage, Image, JointState
from std_msgs.msg import String

from dreamzero_ros.bringup.init.inventory import TRAJECTORY_SUFFIX, Controller, Inventory, Output
from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.subscriptions import AdaptiveQosSubscription
from dreamzero_ros.nodes.drivers.inquiries import ControllerActivity, RemoteParameters
from dreamzero_ros.robot.actions import words_of
from dreamzero_ros.sensing import topics

_DISCOVERY_SECONDS = 10.0
"""The longest wait, beyond the listening, for what has been seen in the graph and is silent."""
_ROUND_SECONDS = 0.25
_KINDS = {
    topics.IMAGE: Image,
    topics.COMPRESSED_IMAGE: CompressedImage,
    topics.JOINT_STATE: JointState,
    topics.TEXT: String,
}
_FEEDBACK = "/_action/feedback"
_COMMAND_TOPICS: dict[str, tuple[str, Output]] = {
    topics.JOINT_TRAJECTORY: (TRAJECTORY_SUFFIX, "trajectory"),
    topics.NUMBERS: ("/commands", "positions"),
    "control_msgs/action/GripperCommand_FeedbackMessage": (_FEEDBACK, "gripper_action"),
    "control_msgs/action/ParallelGripperCommand_FeedbackMessage": (
        _FEEDBACK,
        "parallel_gripper_action",
    ),
}
"""For each type of topic by which a controller is known, its suffix and the profile's output."""
_PARAMETERS = ("joints", "joint", "interface_name")


class _Candidate:
    """Something that takes commands, and is being asked what it makes of them."""

    def __init__(self, node: ManagedNode, name: str, output: Output, stack: ExitStack) -> None:
        self._name = name
        self._output = output
        self._is_action = output.endswith("action")
        owner = name.rpartition("/")[0] if self._is_action else name
        self._parameters = RemoteParameters(node, owner, _PARAMETERS, stack)
        self._activity = ControllerActivity(node, owner, stack)

    @property
    def has_answered(self) -> bool:
        return self._parameters.values() is not None

    def controller(self) -> Controller | None:
        """Return it as a controller, unless it would take our positions for something else."""
        values = self._parameters.values() or {}
        joints = values.get("joints") or [values.get("joint")]
        joints = tuple(name for name in joints if isinstance(name, str) and name)
        if not joints and not self._is_action:
            return None
        if self._output == "positions":
            # The controllers that are made for one interface may not have that parameter.
            named = {"velocity", "effort", "torque"}.intersection(words_of(self._name))
            if (values.get("interface_name") or next(iter(named), "position")) != "position":
                return None
        return Controller(self._name, self._output, joints, not self._activity.problem())


class _Stocktaker:
    """Follows the graph, and adds what it hears to an inventory."""

    def __init__(self, node: ManagedNode, stack: ExitStack) -> None:
        self._node = node
        self._stack = stack
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)
        self._subscriptions: dict[str, AdaptiveQosSubscription] = {}
        self._heard: set[str] = set()
        self.candidates: dict[str, _Candidate] = {}
        self.inventory = Inventory(node.get_namespace())

    def heard_all(self) -> bool:
        answered = all(each.has_answered for each in self.candidates.values())
        return (
            bool(self.inventory.joints) and answered and self._heard >= self._subscriptions.keys()
        )

    def spin(self, seconds: float, until: Callable[[], bool] = lambda: False) -> None:
        deadline = time.monotonic() + seconds
        while (now := time.monotonic()) < deadline and not until():
            self._follow_graph()
            while time.monotonic() < now + _ROUND_SECONDS:
                self._executor.spin_once(timeout_sec=0.05)

    def _follow_graph(self) -> None:
        node = self._node
        graph = {name: kinds[0] for name, kinds in node.get_topic_names_and_types()}
        for topic, kind in self.inventory.worth_hearing(graph).items():
            if topic not in self._subscriptions and node.count_publishers(topic):
                hear = partial(self._hear, topic)
                subscription = AdaptiveQosSubscription(
                    node, _KINDS[kind], topic, hear, 10, latched=kind == topics.TEXT
                )
                self._stack.callback(subscription.close)
                self._subscriptions[topic] = subscription
        for topic, subscription in self._subscriptions.items():
            # One image is enough, and all cameras at once might swamp the network.
            subscription.refresh(wanted=topic not in self.inventory.cameras)
        for topic, kind in graph.items():
            if kind not in _COMMAND_TOPICS or topic in self.candidates:
                continue
            suffix, output = _COMMAND_TOPICS[kind]
            count = node.count_publishers if suffix == _FEEDBACK else node.count_subscribers
            if topic.endswith(suffix) and self.inventory.covers(topic) and count(topic):
                name = topic.removesuffix(suffix)
                self.candidates[topic] = _Candidate(node, name, output, self._stack)

    def _hear(self, topic: str, message: Any) -> None:
        self._heard.add(topic)
        self.inventory.add(topic, message)


def take_inventory(seconds: float, ros_arguments: Sequence[str]) -> Inventory:
    """Listen for `seconds` from when the joints are first heard."""
    rclpy.init(args=["init", *ros_arguments])
    with ExitStack() as stack:
        stack.callback(rclpy.try_shutdown)
        stocktaker = _Stocktaker(ManagedNode("dreamzero_init"), stack)
        inventory = stocktaker.inventory
        stocktaker.spin(_DISCOVERY_SECONDS, lambda: bool(inventory.joints))
        if inventory.joints:
            stocktaker.spin(seconds)
            stocktaker.spin(_DISCOVERY_SECONDS, stocktaker.heard_all)
        for candidate in stocktaker.candidates.values():
            if controller := candidate.controller():
                inventory.add_controller(controller)
        return inventory
