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

JOINT_RATE, CAMERA_RATE = 50, 10
_COMMANDS_KEPT = 200

Photographer = Callable[[np.ndarray], Mapping[str, np.ndarray]]
"""From the joints to a picture for each view."""


class Simulator(Node):
    """The profile's first arm. The node has its controller's name, and that one's parameters."""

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
        self.pictures: Mapping[str, np.ndarray] = {}
        self.silent: set[str] = set()
        """Views, `joint_states` or `controller_state`, that are not published."""
        self.rejections: list[str] = []
        self._photograph = photograph
        self.declare_parameter("joints", self.arm.names)
        self.declare_parameter("interpolate_from_desired_state", True)
        self.declare_parameter("open_loop_control", os.environ.get("ROS_DISTRO") == "humble")
        self._commands = [
            BestEffortSubscription(self, kind, topic, callback, _COMMANDS_KEPT)
            for kind, topic, callback in (
                (JointTrajectory, "~/joint_trajectory", self._on_trajectory),
                (Float64MultiArray, "~/commands", self._on_positions),
            )
        ]
        for gripper in profile.driven_grippers:
            if gripper.output == "topic":
                on_grip = partial(self._on_grip, gripper.joint)
                self.create_subscription(Float64MultiArray, str(gripper.name), on_grip, 10)
        self._joints = self.create_publisher(JointState, profile.joint_state_topics[0], 10)
        self._state = ControllerStateMessage and self.create_publisher(
            ControllerStateMessage, "~/controller_state", 1
        )
        self._cameras = {
            v: self.create_publisher(Image, t, 2) for v, t in profile.camera_topics.items()
        }
        if urdf:
            self.create_publisher(String, profile.description_topic, LATCHED).publish(
                String(data=urdf)
            )
        self.create_timer(1 / JOINT_RATE, self._publish_joints)
        self.create_timer(1 / CAMERA_RATE, self._publish_pictures)

    def _on_trajectory(self, message: JointTrajectory, sent: int) -> None:
        points = message.points
        self.arm.advance(sent)
        self.arm.from_desired_state = self.get_parameter("interpolate_from_desired_state").value
        offsets = [stamp_of(point.time_from_start) / SECOND for point in points]
        positions: Any = [point.positions for point in points]
        velocities: Any = (
            [p.velocities for p in points] if any(p.velocities for p in points) else None
        )
        try:
            self.arm.receive(
                message.joint_names,
                stamp_of(message.header.stamp),
                offsets,
                positions,
                velocities,
                sent,
            )
        except Rejected as error:
            self.rejections = [*self.rejections[-99:], str(error)]
            self.get_logger().error(f"rejected a trajectory: {error}")

    def _on_positions(self, message: Float64MultiArray, sent: int) -> None:
        self.arm.advance(sent)
        self.arm.hold(message.data, sent)

    def _on_grip(self, joint: str, message: Float64MultiArray) -> None:
        self.grippers[joint] = message.data[0]

    def _catch_up(self) -> int:
        """Returns the time reached.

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
            positions = doubles([*self.arm.position, *self.grippers.values()])
            self._joints.publish(
                stamped(JointState(name=[*self.arm.names, *self.grippers], position=positions), now)
            )
        if self._state and "controller_state" not in self.silent:
            self._state.publish(self._controller_state(now))

    def _controller_state(self, now: int) -> Any:
        arm, state = self.arm, ControllerStateMessage(joint_names=self.arm.names)
        state.reference.positions = doubles(arm.reference(now))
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
