"""The simulated arm as a robot's drivers would present it: standard topics and nothing else."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import Float64MultiArray, String
from trajectory_msgs.msg import JointTrajectory

from dreamzero_ros.demo.arm import Rejected, SimulatedArm
from dreamzero_ros.nodes.outputs.arm import ControllerStateMessage
from dreamzero_ros.nodes.support.messages import doubles, duration_message, image_message, stamped
from dreamzero_ros.nodes.support.subscriptions import LATCHED, BestEffortSubscription
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema.time import SECOND, stamp_of

JOINT_RATE = 50
"""The rate of joint states and controller states, in Hz."""
CAMERA_RATE = 10
"""The rate of each camera, in Hz."""

_COMMANDS_KEPT = 200
"""The QoS depth of the subscriptions to the arm's commands."""
_REJECTIONS_KEPT = 100

Photographer = Callable[[np.ndarray], Mapping[str, np.ndarray]]
"""A function from the arm's joint positions to an RGB picture for each view."""


class Simulator(Node):
    """Simulates the profile's first driven arm, its grippers and its cameras.

    The node takes the name of that arm's controller, and has that controller's parameters.
    """

    def __init__(
        self,
        profile: Profile,
        start: np.ndarray,
        photograph: Photographer,
        urdf: str,
        namespace: str = "",
    ) -> None:
        arm = profile.driven_arms[0]
        super().__init__(str(arm.controller_name), namespace=namespace, use_global_arguments=False)
        self.arm = SimulatedArm(list(arm.joints), start, self._now(), profile.controller or "stiff")
        self.grippers = {gripper.joint: gripper.open for gripper in profile.grippers}
        """The position of each gripper's joint."""
        self.pictures: Mapping[str, np.ndarray] = {}
        """The newest picture of each view."""
        self.silent: set[str] = set()
        """What is not to be published: any views, `joint_states` and `controller_state`."""
        self.rejections: list[str] = []
        """The reasons for which the latest invalid trajectories were rejected."""
        self._photograph = photograph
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
        for gripper in profile.driven_grippers:
            if gripper.output == "topic":
                on_grip = partial(self._on_grip, gripper.joint)
                self.create_subscription(Float64MultiArray, str(gripper.name), on_grip, 10)
        self._joints = self.create_publisher(JointState, profile.joint_state_topics[0], 10)
        self._state = None
        if ControllerStateMessage is not None:  # It is None where control_msgs is not installed.
            self._state = self.create_publisher(ControllerStateMessage, "~/controller_state", 1)
        self._cameras = {
            view: self.create_publisher(Image, topic, 2)
            for view, topic in profile.camera_topics.items()
        }
        if urdf:
            description = self.create_publisher(String, profile.description_topic, LATCHED)
            description.publish(String(data=urdf))
        self.create_timer(1 / JOINT_RATE, self._publish_joints)
        self.create_timer(1 / CAMERA_RATE, self._publish_pictures)

    def _on_trajectory(self, message: JointTrajectory, sent: int) -> None:
        points = message.points
        self.arm.advance(sent)
        from_desired_state = self.get_parameter("interpolate_from_desired_state").value
        self.arm.interpolate_from_desired_state(from_desired_state)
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

    def _on_grip(self, joint: str, message: Float64MultiArray) -> None:
        self.grippers[joint] = message.data[0]

    def _catch_up(self) -> int:
        """Apply the commands that have come, move the arm up to the present, and return that time.

        A controller runs in real time and this process does not. So each command counts from when
        it was sent, or a pause here would look like a blocked arm.
        """
        now = self._now()
        for subscription in self._commands:
            subscription.poll()
        self.arm.advance(now)
        return now

    def _now(self) -> int:
        return int(self.get_clock().now().nanoseconds)

    def _publish_joints(self) -> None:
        now = self._catch_up()
        if "joint_states" not in self.silent:
            names = [*self.arm.names, *self.grippers]
            positions = doubles([*self.arm.position, *self.grippers.values()])
            self._joints.publish(stamped(JointState(name=names, position=positions), now))
        if self._state and "controller_state" not in self.silent:
            self._state.publish(self._controller_state(now))

    def _controller_state(self, now: int) -> Any:
        arm = self.arm
        state = ControllerStateMessage(joint_names=arm.names)
        state.reference.positions = doubles(arm.setpoint(now))
        state.reference.time_from_start = duration_message(arm.trajectory_time(now))
        state.feedback.time_from_start = duration_message(now - arm.trajectory_stamp)
        if hasattr(state, "speed_scaling_factor"):
            state.speed_scaling_factor = float(arm.speed_scaling)
        return stamped(state, now)

    def _publish_pictures(self) -> None:
        now = self._catch_up()
        self.pictures = self._photograph(self.arm.position)
        for view, publisher in self._cameras.items():
            if view not in self.silent:
                publisher.publish(image_message(self.pictures[view], now))
