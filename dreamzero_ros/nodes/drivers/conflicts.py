"""Noticing that someone else commands the robot, and naming them."""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from action_msgs.msg import GoalStatus, GoalStatusArray

from dreamzero_ros.msg import MotionStatus
from dreamzero_ros.nodes.common import names
from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.subscriptions import AdaptiveQosSubscription, PolledSubscription
from dreamzero_ros.nodes.drivers.arm import ArmOutput
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.time import stamp_of

_OPEN = (GoalStatus.STATUS_ACCEPTED, GoalStatus.STATUS_EXECUTING, GoalStatus.STATUS_CANCELING)
_REMEMBERED_FOR = 1.0
"""Seconds after its last status for which another motion node counts as running."""


class Conflicts:
    """Watches for a second motion node, and for others' goals on the arms' controllers.

    It goes by their messages, because the graph still lists a node for 20 s after it was killed.
    """

    def __init__(self, node: ManagedNode, arms: Sequence[ArmOutput], stack: ExitStack) -> None:
        self._node = node
        self._arms = arms
        self._own_stamps: deque[int] = deque(maxlen=256)
        self._other_heard = -_REMEMBERED_FOR
        self._statuses = PolledSubscription(
            node, MotionStatus, names.MOTION_STATUS, self._on_status, 8
        )
        self._with_goals: set[str] = set()
        self._goals = {}
        for arm in arms:
            topic = f"{arm.name}/follow_joint_trajectory/_action/status"
            on_goals = partial(self._on_goals, arm.name)
            self._goals[arm.name] = AdaptiveQosSubscription(
                node, GoalStatusArray, topic, on_goals, 1, latched=True
            )
        for subscription in (self._statuses, *self._goals.values()):
            stack.callback(subscription.close)

    def note_own_status(self, stamp: int) -> None:
        """Remember the stamp of a status of ours, so that it is not taken for another node's."""
        self._own_stamps.append(stamp)

    def refresh(self) -> None:
        """Follow the graph, and read the statuses that have come. Call it a few times a second."""
        self._statuses.refresh()
        self._statuses.poll()
        for name, subscription in self._goals.items():
            subscription.refresh()
            if name in self._with_goals and not self._publishers(subscription.topic):
                self._with_goals.discard(name)  # The controller has gone, and its goals with it.

    def goal(self) -> str:
        """Describe someone's goal that a controller is running, or return ""."""
        if not self._with_goals:
            return ""
        name = min(self._with_goals)
        topic = self._node.resolve_topic_name(f"{name}/follow_joint_trajectory/_action/feedback")
        clients = map(_full_name, self._node.get_subscriptions_info_by_topic(topic))
        return (
            f"{name} is running a FollowJointTrajectory goal (its clients: "
            f"{listing(sorted(set(clients)))}); wait for it, or cancel it"
        )

    def motion_node(self) -> str:
        """Describe a second motion node that was heard lately, or return ""."""
        if time.monotonic() - self._other_heard > _REMEMBERED_FOR:
            return ""
        nodes = listing(self._publishers(names.MOTION_STATUS))
        return f"two motion nodes are running ({nodes}); stop one, or give each robot a namespace"

    def policy_nodes(self) -> str:
        """List the nodes that publish a policy's status, for a message."""
        return listing(self._publishers(names.POLICY_STATUS))

    def other_commanders(self) -> list[str]:
        """The nodes that could publish to our controllers, whether or not they do."""
        own = self._node.get_fully_qualified_name()
        others = []
        for arm in self._arms:
            publishers = self._publishers(arm.topic)
            if own in publishers:
                publishers.remove(own)
            others += publishers
        return sorted(set(others))

    def _publishers(self, topic: str) -> list[str]:
        found = self._node.get_publishers_info_by_topic(self._node.resolve_topic_name(topic))
        return sorted(map(_full_name, found))

    def _on_status(self, message: MotionStatus) -> None:
        if stamp_of(message.header.stamp) not in self._own_stamps:
            self._other_heard = time.monotonic()

    def _on_goals(self, name: str, message: GoalStatusArray) -> None:
        if any(goal.status in _OPEN for goal in message.status_list):
            self._with_goals.add(name)
        else:
            self._with_goals.discard(name)


def _full_name(endpoint: Any) -> str:
    return f"{endpoint.node_namespace.rstrip('/')}/{endpoint.node_name}"
