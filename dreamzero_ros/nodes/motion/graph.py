"""Reading from ROS what `motion.graph` judges."""

import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from action_msgs.msg import GoalStatus, GoalStatusArray

from dreamzero_ros.motion.graph import ArmDriver, Graph
from dreamzero_ros.msg import MotionStatus
from dreamzero_ros.nodes.common import names
from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.subscriptions import AdaptiveQosSubscription, PolledSubscription
from dreamzero_ros.nodes.drivers.arm import ArmOutput
from dreamzero_ros.nodes.drivers.grippers import GripperOutput
from dreamzero_ros.schema.time import stamp_of

_ACTION = "follow_joint_trajectory/_action"
_OPEN = (GoalStatus.STATUS_ACCEPTED, GoalStatus.STATUS_EXECUTING, GoalStatus.STATUS_CANCELING)
_REMEMBERED_FOR = 1.0
"""Seconds after its last status for which another motion node counts as running."""


class GraphReader:
    """Watches the drivers, a second motion node, and others' goals on the arms' controllers.

    It goes by their messages, because the graph still lists a node for 20 s after it was killed.
    """

    def __init__(
        self,
        node: ManagedNode,
        arms: Sequence[ArmOutput],
        grippers: Collection[GripperOutput],
        on_goal: Callable[[], None],
        stack: ExitStack,
    ) -> None:
        """`on_goal` is called when a goal begins or ends, which cannot wait for the next `read`."""
        self._node = node
        self._arms = arms
        self._grippers = grippers
        self._on_goal = on_goal
        self._own_stamps: deque[int] = deque(maxlen=256)
        self._other_heard = -_REMEMBERED_FOR
        self._statuses = PolledSubscription(
            node, MotionStatus, names.MOTION_STATUS, self._on_status, 8
        )
        self._with_goals: set[str] = set()
        self._subscriptions: list[AdaptiveQosSubscription] = [self._statuses]
        for arm in arms:
            topic = f"{arm.name}/{_ACTION}/status"
            on_goals = partial(self._on_goals, arm.name)
            self._subscriptions.append(
                AdaptiveQosSubscription(node, GoalStatusArray, topic, on_goals, 1, latched=True)
            )
        for subscription in self._subscriptions:
            stack.callback(subscription.close)

    def note_own_status(self, stamp: int) -> None:
        """Remember the stamp of a status of ours, so that it is not taken for another node's."""
        self._own_stamps.append(stamp)

    def refresh(self) -> None:
        """Follow the publishers' QoS. Call it a few times a second."""
        for subscription in self._subscriptions:
            subscription.refresh()

    def read(self) -> Graph:
        self._statuses.poll()
        second_is_heard = time.monotonic() - self._other_heard <= _REMEMBERED_FOR
        return Graph(
            arms=[self._driver(arm) for arm in self._arms],
            grippers=[gripper.driver() for gripper in self._grippers],
            has_clock=bool(self._node.now() or self._publishers("/clock")),
            motion_nodes=self._publishers(names.MOTION_STATUS) if second_is_heard else (),
            policy_nodes=self._publishers(names.POLICY_STATUS),
            lease_problem=self._node.lease.problem,
        )

    def _driver(self, arm: ArmOutput) -> ArmDriver:
        node = self._node
        others = self._publishers(arm.topic)
        if (own := node.get_fully_qualified_name()) in others:
            others.remove(own)
        if arm.name in self._with_goals and not self._publishers(f"{arm.name}/{_ACTION}/status"):
            self._with_goals.discard(arm.name)  # The controller has gone, and its goals with it.
        clients = None
        if arm.name in self._with_goals:
            feedback = node.resolve_topic_name(f"{arm.name}/{_ACTION}/feedback")
            found = node.get_subscriptions_info_by_topic(feedback)
            clients = sorted(set(map(names.node_name, found)))
        return replace(arm.driver(), other_commanders=sorted(set(others)), goal_clients=clients)

    def _publishers(self, topic: str) -> list[str]:
        found = self._node.get_publishers_info_by_topic(self._node.resolve_topic_name(topic))
        return sorted(map(names.node_name, found))

    def _on_status(self, message: MotionStatus) -> None:
        if stamp_of(message.header.stamp) not in self._own_stamps:
            self._other_heard = time.monotonic()

    def _on_goals(self, name: str, message: GoalStatusArray) -> None:
        if any(goal.status in _OPEN for goal in message.status_list):
            self._with_goals.add(name)
        else:
            self._with_goals.discard(name)
        self._on_goal()
