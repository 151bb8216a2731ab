"""Listening to a robot for a few seconds. It has the motion node's outputs, and sends nothing."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image, JointState
from std_msgs.msg import String

from dreamzero_ros.bringup.doctor import Finding
from dreamzero_ros.data.survey import Survey
from dreamzero_ros.motion.controller.state import anonymity_problem
from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.messages import controller_state_from
from dreamzero_ros.nodes.common.subscriptions import AdaptiveQosSubscription
from dreamzero_ros.nodes.drivers.arm import NO_CONTROL_MSGS, ArmOutput, ControllerStateMessage
from dreamzero_ros.nodes.drivers.grippers import GripperOutput, open_gripper
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.time import NO_CLOCK, PAUSED_SIMULATOR
from dreamzero_ros.sensing.topics import input_topics

_DISCOVERY_SECONDS = 8.0
_SETTLING_SECONDS = 1.5
_KINDS = {f"sensor_msgs/msg/{k.__name__}": k for k in (CompressedImage, Image, JointState)}


class _Outputs:
    """The controllers and grippers, judged as arming would judge them."""

    def __init__(self, node: ManagedNode, profile: Profile, stack: ExitStack) -> None:
        self._arms = [ArmOutput(node, arm, slice(0), False, stack) for arm in profile.driven_arms]
        self._notes: list[Finding] = []
        self._states: dict[str, AdaptiveQosSubscription] = {}
        self._reporting: dict[str, object] = {}
        """The controllers whose state was heard, each with what is wrong with it."""
        for arm in self._arms:
            if arm.streamed:
                continue
            if ControllerStateMessage is None:
                self._notes.append(Finding("note", arm.name, f"for a real one, {NO_CONTROL_MSGS}"))
                continue
            on_state = partial(self._on_state, arm.name)
            states = AdaptiveQosSubscription(
                node, ControllerStateMessage, arm.state_topic, on_state, 1
            )
            stack.callback(states.close)
            self._states[arm.name] = states
        self._grippers: dict[str, GripperOutput] = {}
        for gripper in profile.driven_grippers:
            try:
                self._grippers[str(gripper.name)] = open_gripper(node, gripper, _ignore, stack)
            except DreamZeroError as error:
                self._notes.append(Finding("fault", str(gripper.name), str(error)))

    def refresh(self) -> None:
        # One state is enough, and a thousand a second would crowd the cameras out.
        for name, states in self._states.items():
            states.refresh(wanted=name not in self._reporting)
        for gripper in self._grippers.values():
            gripper.refresh()

    def findings(self) -> list[Finding]:
        silent = self._states.keys() - self._reporting.keys()
        problems: dict[str, object] = {
            arm.name: arm.problem()
            or (arm.silence() if arm.name in silent else self._reporting.get(arm.name))
            for arm in self._arms
        }
        problems |= {name: gripper.problem() for name, gripper in self._grippers.items()}
        return self._notes + [
            Finding("fault" if problem else "ok", name, str(problem or "it listens"))
            for name, problem in problems.items()
        ]

    def _on_state(self, name: str, message: Any) -> None:
        anonymous = controller_state_from(message).trajectory_stamp is None
        self._reporting[name] = anonymity_problem(name) if anonymous else None


def _ignore(_: object) -> None:
    """No goal is sent, so none ends."""


class _Listener:
    """Subscribes to a profile's inputs, and adds what it hears to a survey."""

    def __init__(self, node: ManagedNode, profile: Profile, stack: ExitStack) -> None:
        self._node = node
        self._executor = SingleThreadedExecutor()
        self.outputs = _Outputs(node, profile, stack)
        self._executor.add_node(node)
        self.survey = Survey(profile)
        self._inputs = [
            AdaptiveQosSubscription(node, _KINDS[kind], topic, partial(self._hear, topic), 50)
            for topic, kind in input_topics(profile).items()
            if kind in _KINDS
        ]
        urdf = profile.description_topic
        self._inputs += [
            AdaptiveQosSubscription(node, String, topic, callback, 1, latched=True)
            for topic, callback in ((urdf, self._on_urdf), (f"{urdf}_semantic", self._on_srdf))
        ]
        for subscription in self._inputs:
            stack.callback(subscription.close)

    def start_over(self) -> None:
        earlier = self.survey
        self.survey = Survey(earlier.profile)
        self.survey.add_urdf(earlier.urdf)
        self.survey.srdf = earlier.srdf

    def heard_all(self) -> bool:
        survey = self.survey
        profile = self.survey.profile
        cameras = {topic.removesuffix("/compressed") for topic in survey.cameras}
        return {*cameras, *survey.joints} == {*profile.camera_topics.values(), *profile.joint_names}

    def spin(self, seconds: float, until: Callable[[], bool] = lambda: False) -> None:
        deadline = time.monotonic() + seconds
        while (now := time.monotonic()) < deadline and not until():
            for subscription in self._inputs:
                subscription.refresh()
            self.outputs.refresh()
            while time.monotonic() < now + 0.25:
                self._executor.spin_once(timeout_sec=0.05)

    def read_graph(self) -> None:
        node = self._node
        ours = {self._node.resolve_topic_name(s.topic): s.topic for s in self._inputs}
        for name, _ in node.get_topic_names_and_types():
            for offer in node.get_publishers_info_by_topic(name):
                self.survey.add_topic(name, offer.topic_type)
                if name in ours and offer.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT:
                    self.survey.add_best_effort(ours[name])

    def _on_urdf(self, message: String) -> None:
        self.survey.add_urdf(message.data)

    def _on_srdf(self, message: String) -> None:
        self.survey.srdf = message.data

    def _hear(self, topic: str, message: Any) -> None:
        self.survey.add(topic, message, self._node.now())


def listen(
    profile: Profile, seconds: float, ros_arguments: Sequence[str]
) -> tuple[Survey, list[Finding], str]:
    """Listen, and return the inputs' survey, the outputs' state and the node's namespace."""
    rclpy.init(args=["doctor", *ros_arguments])
    with ExitStack() as stack:
        stack.callback(rclpy.try_shutdown)
        node = ManagedNode("dreamzero_doctor")
        listener = _Listener(node, profile, stack)
        listener.spin(_DISCOVERY_SECONDS, listener.heard_all)
        listener.spin(_SETTLING_SECONDS)
        listener.start_over()  # Discovery would look like gaps and delays.
        began = node.now()
        listener.spin(seconds)
        # Every driver would seem to have failed, so nothing else is worth saying.
        if node.now() == began:
            published = node.count_publishers(node.resolve_topic_name("/clock"))
            raise DreamZeroError(PAUSED_SIMULATOR if published else NO_CLOCK)
        listener.read_graph()
        return listener.survey, listener.outputs.findings(), node.get_namespace()
