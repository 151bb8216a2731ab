"""Commanding an arm's controller, and asking it how it is set up."""

import os
from contextlib import ExitStack
from typing import Any

from rclpy.duration import Duration
from rclpy.qos import QoSProfile
from std_msgs.msg import Float64MultiArray
from trajectory_msgs.msg import JointTrajectory

from dreamzero_ros.motion.controller.link import columns_of
from dreamzero_ros.motion.execution import Commands
from dreamzero_ros.motion.graph import ArmDriver
from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.messages import doubles, trajectory_message
from dreamzero_ros.nodes.drivers.inquiries import ControllerActivity, RemoteParameters
from dreamzero_ros.robot.controllers import PARAMETERS, gain_parameter
from dreamzero_ros.robot.profile import Arm, Profile

try:
    from control_msgs.msg import JointTrajectoryControllerState as ControllerStateMessage
except ImportError:
    ControllerStateMessage = None

NO_CONTROL_MSGS = (
    "control_msgs is not installed; run `apt install ros-$ROS_DISTRO-control-msgs`, or in a "
    "clone's .venv, `make setup-controllers`"
)

_LIFESPAN = Duration(seconds=0.1)
"""The QoS lifespan of a command, after which DDS no longer delivers it."""


class ArmOutput:
    """Publishes to one arm's trajectory controller or forward controller."""

    def __init__(
        self, node: ManagedNode, profile: Profile, arm: Arm, use_sim_time: bool, stack: ExitStack
    ) -> None:
        self._node = node
        self._arm = arm
        self.name = str(arm.controller_name)
        self._columns = columns_of(profile)[self.name]
        self._grippers = [gripper.joint for gripper in profile.grippers_in(arm)]
        self.streamed = arm.output == "positions"
        self.reports_state = not self.streamed and ControllerStateMessage is not None
        kind = Float64MultiArray if self.streamed else JointTrajectory
        self.topic = arm.command_topic
        self._suffix = self.topic.removeprefix(self.name)
        self.state_topic = f"{self.name}/controller_state"
        # After a dropout DDS would send an old command again to a reliable subscriber.
        qos = QoSProfile(depth=1) if use_sim_time else QoSProfile(depth=1, lifespan=_LIFESPAN)
        self._publisher = node.publisher(kind, self.topic, stack, qos)
        gains = tuple(map(gain_parameter, arm.joints))
        self._parameters = RemoteParameters(node, self.name, PARAMETERS, stack, gains)
        self._activity = ControllerActivity(node, node.resolve_topic_name(self.name), stack)

    def message(self, commands: Commands) -> Any:
        """Build this arm's ROS message from a tick's commands, or return None if it gets none."""
        fingers = {joint: commands.fingers[joint] for joint in self._grippers if commands.fingers}
        if self.streamed and commands.positions is not None:
            positions = [*commands.positions[self._columns], *fingers.values()]
            return Float64MultiArray(data=doubles(positions))
        if points := commands.trajectories.get(self.name):
            return trajectory_message(points, list(self._arm.joints), fingers)
        return None

    def publish(self, message: Any) -> None:
        self._publisher.publish(message)

    def driver(self) -> ArmDriver:
        """What the graph shows of the controller now."""
        listening = self._publisher.get_subscription_count() > 0
        return ArmDriver(
            arm=self._arm,
            topic=self._publisher.topic_name,
            listening=listening,
            parameters=self._parameters.values(),
            listed=self._activity.listed(),
            distribution=os.environ.get("ROS_DISTRO", ""),
            must_report=self.reports_state,
            alternatives=() if listening else self._other_controllers(),
            grippers=self._grippers,
        )

    def _other_controllers(self) -> list[str]:
        topics = (topic for topic, _ in self._node.get_topic_names_and_types())
        return sorted(
            topic.removesuffix(self._suffix)
            for topic in topics
            if topic.endswith(self._suffix) and self._node.count_subscribers(topic)
        )
