"""The simulated robot as its drivers would present it: standard topics and nothing else."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import Float64MultiArray, String

from dreamzero_ros.motion.controller.link import columns_of
from dreamzero_ros.nodes.common.messages import doubles, image_message, stamped
from dreamzero_ros.nodes.common.subscriptions import LATCHED
from dreamzero_ros.nodes.sim.controller import SimulatedController
from dreamzero_ros.nodes.sim.state_publisher import StatePublisher
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.sensing.topics import absolute_name
from dreamzero_ros.sim.poses import starting_pose

JOINT_RATE = 50
"""The rate of joint states and controller states, in Hz."""
CAMERA_RATE = 10
"""The rate of each camera, in Hz, unless another is given."""

Photographer = Callable[[np.ndarray], Mapping[str, np.ndarray]]
"""A function from the driven joints' positions to an RGB image for each view."""


class Simulator(SimulatedController):
    """Simulates a profile's arms, its grippers' joints and its cameras.

    The node is the first driven arm's controller. Spin those in `other_controllers` too.
    """

    def __init__(
        self,
        profile: Profile,
        start: np.ndarray,
        photograph: Photographer,
        urdf: str,
        namespace: str = "",
        camera_rate: float = CAMERA_RATE,
    ) -> None:
        """`start` has a position for each driven joint."""
        stiffness = profile.controller or "stiff"
        starts = [np.array(start)[columns] for columns in columns_of(profile).values()]
        first, *others = (
            (arm, own, stiffness, namespace, profile.grippers_in(arm))
            for arm, own in zip(profile.driven_arms, starts, strict=True)
        )
        super().__init__(*first)
        self.other_controllers = [SimulatedController(*each) for each in others]
        self.grippers = {gripper.joint: gripper.open for gripper in profile.grippers}
        """The position of each gripper's joint."""
        self.gripper_speed = math.inf
        """The strokes a second at which the published positions follow those."""
        self._published = dict(self.grippers)
        self._strokes = {each.joint: abs(each.closed - each.open) for each in profile.grippers}
        self.images: Mapping[str, np.ndarray] = {}
        """The newest image of each view."""
        self.silent: set[str] = set()
        """What is not to be published: any views, `joint_states` and `controller_state`."""
        self._controllers = [self, *self.other_controllers]
        self._undriven = starting_pose([arm for arm in profile.arms if arm.output == "none"])
        self._photograph = photograph
        resolved = partial(absolute_name, namespace=namespace)
        for gripper in profile.driven_grippers:
            if gripper.output == "topic":
                on_grip = partial(self._on_grip, gripper.joint)
                self.create_subscription(
                    Float64MultiArray, resolved(str(gripper.name)), on_grip, 10
                )
        self._joints = self.create_publisher(
            JointState, resolved(profile.joint_state_topics[0]), 10
        )
        views = {topic: view for view, topic in profile.camera_topics.items()}  # Two may share one.
        self._cameras = {
            view: self.create_publisher(Image, resolved(topic), 2) for topic, view in views.items()
        }
        if urdf:
            description = self.create_publisher(
                String, resolved(profile.description_topic), LATCHED
            )
            description.publish(String(data=urdf))
        self._links = StatePublisher(self, urdf)
        self.create_timer(1 / JOINT_RATE, self._publish_joints)
        self.create_timer(1 / camera_rate, self._publish_images)

    def _on_grip(self, joint: str, message: Float64MultiArray) -> None:
        self.grippers[joint] = message.data[0]

    def _driven_positions(self, now: int) -> dict[str, float]:
        """Move every arm up to `now`, and return where its joints are."""
        positions: dict[str, float] = {}
        for controller in self._controllers:
            controller.catch_up(now)
            positions |= zip(controller.arm.names, controller.arm.position, strict=True)
        for joint in self.grippers.keys() & positions.keys():
            self.grippers[joint] = positions.pop(joint)
        return positions

    def _gripper_positions(self) -> dict[str, float]:
        for joint, stroke in self._strokes.items():
            most = self.gripper_speed * stroke / JOINT_RATE
            last = self._published[joint]
            self._published[joint] = min(max(self.grippers[joint], last - most), last + most)
        return self.grippers | self._published

    def _publish_joints(self) -> None:
        now = self.now()
        positions = self._driven_positions(now) | self._undriven | self._gripper_positions()
        if "joint_states" not in self.silent:
            message = JointState(name=list(positions), position=doubles(list(positions.values())))
            self._joints.publish(stamped(message, now))
            self._links.publish(positions, now)
        if "controller_state" not in self.silent:
            for controller in self._controllers:
                controller.publish_state(now)

    def _publish_images(self) -> None:
        now = self.now()
        self.images = self._photograph(np.array(list(self._driven_positions(now).values())))
        for view, publisher in self._cameras.items():
            if view not in self.silent:
                publisher.publish(image_message(self.images[view], now))
