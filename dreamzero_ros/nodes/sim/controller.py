"""A simulated arm behind the topics and the parameters of its controller."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from rclpy.node import Node
from std_msgs.msg import Float64MultiArray
from trajectory_msgs.msg import JointTrajectory

from dreamzero_ros.nodes.common.messages import doubles, duration_message, stamped
from dreamzero_ros.nodes.common.subscriptions import BestEffortSubscription
from dreamzero_ros.nodes.drivers.arm import ControllerStateMessage
from dreamzero_ros.robot.profile import Arm, Gripper
from dreamzero_ros.schema.time import SECOND, stamp_of
from dreamzero_ros.sensing.topics import absolute_name
from dreamzero_ros.sim.arm import Rejected, SimulatedArm

_COMMANDS_KEPT = 200
"""The QoS depth of the subscriptions to the arm's commands."""
_REJECTIONS_KEPT = 100


class SimulatedController(Node):
    """One arm's trajectory controller or forward controller. The node has that one's name."""

    def __init__(
        self,
        arm: Arm,
        start: np.ndarray,
        stiffness: str,
        namespace: str,
        grippers: Sequence[Gripper] = (),
    ) -> None:
        """`grippers` are those that it commands too. They begin open."""
        place, _, name = absolute_name(str(arm.controller_name), namespace).rpartition("/")
        super().__init__(name, namespace=place, use_global_arguments=False)
        names = [*arm.joints, *(gripper.joint for gripper in grippers)]
        start = np.append(start, [gripper.open for gripper in grippers])
        self.arm = SimulatedArm(names, start, self.now(), stiffness)
        self.rejections: list[str] = []
        """The reasons for which the latest invalid trajectories were rejected."""
        self.reported_scaling: float | None = None
        """The factor to report whatever the true one is, as UR's controller does on Jazzy."""
        self.declare_parameter("joints", self.arm.names)
        self.declare_parameter("interpolate_from_desired_state", True)
        self.declare_parameter("open_loop_control", os.environ.get("ROS_DISTRO") == "humble")
        self._commands = [
            BestEffortSubscription(
                self, JointTrajectory, "~/joint_trajectory", self._on_trajectory, _COMMANDS_KEPT
            ),
            BestEffortSubscription(
                self, Float64MultiArray, "~/commands", self._on_positions, _COMMANDS_KEPT
            ),
        ]
        self._state = None
        if ControllerStateMessage is not None:  # It is None where control_msgs is not installed.
            self._state = self.create_publisher(ControllerStateMessage, "~/controller_state", 1)

    def now(self) -> int:
        return int(self.get_clock().now().nanoseconds)

    def catch_up(self, now: int) -> None:
        """Apply the commands that have come, and move the arm up to `now`.

        A controller runs in real time and this process does not. So each command counts from when
        it was sent, or a pause here would look like a blocked arm.
        """
        for subscription in self._commands:
            subscription.poll()
        self.arm.advance(now)

    def publish_state(self, now: int) -> None:
        if self._state is None:
            return
        arm = self.arm
        state = ControllerStateMessage(joint_names=arm.names)
        state.reference.positions = doubles(arm.setpoint(now))
        state.reference.time_from_start = duration_message(arm.trajectory_time(now))
        state.feedback.time_from_start = duration_message(now - arm.trajectory_stamp)
        if hasattr(state, "speed_scaling_factor"):
            reported = self.reported_scaling
            state.speed_scaling_factor = float(arm.speed_scaling if reported is None else reported)
        self._state.publish(stamped(state, now))

    def _on_trajectory(self, message: JointTrajectory, sent: int) -> None:
        points = message.points
        self.arm.advance(sent)
        self.arm.from_desired_state = self.get_parameter("interpolate_from_desired_state").value
        stamp = stamp_of(message.header.stamp)
        offsets = [stamp_of(point.time_from_start) / SECOND for point in points]
        positions: Any = [point.positions for point in points]
        velocities: Any = [point.velocities for point in points]
        if not any(velocities):
            velocities = None
        try:
            self.arm.receive(message.joint_names, stamp, offsets, positions, velocities, sent)
        except Rejected as error:
            self.rejections = [*self.rejections, str(error)][-_REJECTIONS_KEPT:]
            self.get_logger().error(f"rejected a trajectory: {error}")

    def _on_positions(self, message: Float64MultiArray, sent: int) -> None:
        self.arm.advance(sent)
        self.arm.hold(message.data, sent)
