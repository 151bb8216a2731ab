"""Commanding a gripper through its topic, or through whichever action its driver serves."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, Protocol

from action_msgs.msg import GoalStatus
from rclpy.action import ActionClient
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray

from dreamzero_ros.motion.graph import (
    GRASP_TOLERANCE,
    PARALLEL_GRIPPER_COMMAND,
    GripperDriver,
    action_type,
)
from dreamzero_ros.motion.gripper import GoalResult
from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.names import node_name
from dreamzero_ros.nodes.drivers.arm import NO_CONTROL_MSGS
from dreamzero_ros.nodes.drivers.inquiries import ControllerActivity, RemoteParameters
from dreamzero_ros.robot.controllers import effort_parameters
from dreamzero_ros.robot.profile import Gripper
from dreamzero_ros.schema import DreamZeroError

try:
    from control_msgs import action as control_actions
except ImportError:
    control_actions = None

_OUTCOMES = {GoalStatus.STATUS_SUCCEEDED: "succeeded", GoalStatus.STATUS_CANCELED: "canceled"}


class GripperOutput(Protocol):
    """Commands one gripper. Nothing blocks, because a grasp may take a second or never end."""

    def driver(self) -> GripperDriver:
        """Follow the driver that there is now, and describe it. Call it a few times a second."""

    def send(self, position: float) -> None: ...

    def forget_goals(self) -> None:
        """Ignore the results of the goals so far, which say nothing about a new arming."""


def open_gripper(
    node: ManagedNode, gripper: Gripper, on_result: Callable[[GoalResult], None], stack: ExitStack
) -> GripperOutput:
    """Make the output that the profile names for a gripper. `stack` closes it.

    `on_result` hears of the newest goal alone, because a new goal ends the one before.
    """
    if gripper.output == "topic":
        return _TopicGripper(node, gripper, stack)
    if gripper.output == "arm_controller":
        return _SharedGripper(gripper)
    if control_actions is None:
        raise DreamZeroError(f"{gripper.joint} is commanded by an action, but {NO_CONTROL_MSGS}")
    return _ActionGripper(node, gripper, on_result, stack)


class _SharedGripper(GripperOutput):
    """A gripper in an arm's controller. The arm's output commands it, and watches that."""

    def __init__(self, gripper: Gripper) -> None:
        self._gripper = gripper

    def driver(self) -> GripperDriver:
        return GripperDriver(self._gripper, listening=True)

    def send(self, position: float) -> None:
        pass

    def forget_goals(self) -> None:
        pass


class _TopicGripper(GripperOutput):
    """A gripper whose forward controller takes one position on a topic."""

    def __init__(self, node: ManagedNode, gripper: Gripper, stack: ExitStack) -> None:
        self._gripper = gripper
        self._publisher = node.publisher(Float64MultiArray, str(gripper.name), stack, qos=1)
        controller = self._publisher.topic_name.rpartition("/")[0]
        self._activity = ControllerActivity(node, controller, stack)

    def driver(self) -> GripperDriver:
        listening = self._publisher.get_subscription_count() > 0
        return GripperDriver(self._gripper, listening, self._activity.listed())

    def send(self, position: float) -> None:
        self._publisher.publish(Float64MultiArray(data=[position]))

    def forget_goals(self) -> None:
        pass


class _ActionGripper(GripperOutput):
    """A gripper behind a GripperCommand or a ParallelGripperCommand action.

    Robotiq's driver serves another type under one name from Jazzy on, so the graph decides.
    """

    def __init__(
        self,
        node: ManagedNode,
        gripper: Gripper,
        on_result: Callable[[GoalResult], None],
        stack: ExitStack,
    ) -> None:
        self._node = node
        self._gripper = gripper
        self._on_result = on_result
        self._action = node.resolve_topic_name(str(gripper.name))
        self._activity = ControllerActivity(node, self._action.rpartition("/")[0], stack)
        self._goals = 0
        """The number of the newest goal. Answers to any other are ignored."""
        self._servers: list[tuple[str, str]] = []
        """The node and the type of each that serves the action."""
        self._connection = stack.enter_context(ExitStack())
        self._client: Any = None
        self._parallel = False
        self._parameters: RemoteParameters | None = None
        self._connected_at = 0.0
        self._is_franka_hand = False

    def driver(self) -> GripperDriver:
        # Only a server publishes feedback, whereas the list of actions also has their clients.
        feedback = self._node.get_publishers_info_by_topic(f"{self._action}/_action/feedback")
        servers = {
            (node_name(server), server.topic_type.removesuffix("_FeedbackMessage"))
            for server in feedback
            if not server.node_name.startswith("_NODE_NAME")  # Discovery has not named it yet.
        }
        if sorted(servers) != self._servers:
            self._servers = sorted(servers)
            self._connect()
        parameters = self._parameters.values() if self._parameters else None
        if parameters:
            self._is_franka_hand = parameters[GRASP_TOLERANCE] is not None
        return GripperDriver(
            gripper=self._gripper,
            listening=bool(self._client and self._client.server_is_ready()),
            listed=self._activity.listed(),
            servers=self._servers,
            parameters=parameters,
            connected_for=time.monotonic() - self._connected_at,
        )

    def send(self, position: float) -> None:
        if self._client is None:
            return  # Its driver has gone, which is a fault already.
        self._goals += 1
        sent = self._client.send_goal_async(self._goal(position))
        sent.add_done_callback(partial(self._on_goal_response, self._goals))

    def forget_goals(self) -> None:
        self._goals += 1

    def _connect(self) -> None:
        """Connect to the action's server, if there is exactly one and we can command it."""
        self._connection.close()
        self._client = None
        self._parameters = None
        self._is_franka_hand = False
        self.forget_goals()
        if kind := action_type(self._servers):
            ((server, _),) = self._servers
            self._parallel = kind == PARALLEL_GRIPPER_COMMAND
            self._client = ActionClient(self._node, self._action_type(), self._action)
            self._connection.callback(self._client.destroy)
            names = (GRASP_TOLERANCE, *effort_parameters(self._gripper))
            self._parameters = RemoteParameters(self._node, server, names, self._connection)
            self._connected_at = time.monotonic()

    def _action_type(self) -> Any:
        if self._parallel:
            return control_actions.ParallelGripperCommand
        return control_actions.GripperCommand

    def _goal(self, position: float) -> Any:
        gripper = self._gripper
        goal = self._action_type().Goal()
        if self._parallel:
            effort = [gripper.max_effort] if gripper.max_effort else []
            goal.command = JointState(name=[gripper.joint], position=[position], effort=effort)
        else:
            goal.command.position = position
            goal.command.max_effort = float(gripper.max_effort)
        return goal

    def _on_goal_response(self, number: int, future: Any) -> None:
        if number != self._goals:
            return
        handle = future.result()
        if handle.accepted:
            handle.get_result_async().add_done_callback(partial(self._on_goal_result, number))
        else:
            self._on_result(GoalResult("rejected"))

    def _on_goal_result(self, number: int, future: Any) -> None:
        if number == self._goals:
            reply = future.result()
            outcome = _OUTCOMES.get(reply.status, "aborted")
            self._on_result(GoalResult(outcome, reply.result.stalled, lets_go=self._is_franka_hand))
