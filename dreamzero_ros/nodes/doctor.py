"""Listening to a robot for a few seconds. It has the motion node's outputs, and sends nothing."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image, JointState

from dreamzero_ros.doctor import Finding
from dreamzero_ros.nodes.managed import ManagedNode
from dreamzero_ros.nodes.outputs import NO_CONTROL_MSGS, ArmOutput, ControllerState, GripperOutput
from dreamzero_ros.nodes.subscriptions import Matched
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.sensing.bag import input_topics
from dreamzero_ros.sensing.images import load_bridge
from dreamzero_ros.sensing.survey import Survey

_DISCOVERY_SECONDS = 2.0
_KINDS = {f"sensor_msgs/msg/{k.__name__}": k for k in (CompressedImage, Image, JointState)}


def listen(
    profile: Profile, seconds: float, ros_arguments: Sequence[str]
) -> tuple[Survey, list[Finding], str]:
    """What the inputs carried, the state of the outputs, and the node's namespace."""
    load_bridge()  # Now, since the pause would look like a gap.
    rclpy.init(args=["doctor", *ros_arguments])
    with ExitStack() as stack:
        stack.callback(rclpy.try_shutdown)
        node, executor = ManagedNode("dreamzero_doctor", {}), SingleThreadedExecutor()
        executor.add_node(node)
        survey, listening = Survey(profile), False

        def spin(duration: float) -> None:
            deadline = time.monotonic() + duration
            while time.monotonic() < deadline:
                executor.spin_once(timeout_sec=0.05)

        def hear(topic: str, message: Any) -> None:
            if listening:
                survey.add(topic, message, node.now())

        outputs, findings = _outputs(node, profile, stack)
        spin(_DISCOVERY_SECONDS)
        for name, _ in node.get_topic_names_and_types():
            for offer in node.get_publishers_info_by_topic(name):
                survey.types[name] = offer.topic_type
        for topic, kind in input_topics(profile).items():
            offers = node.get_publishers_info_by_topic(node.resolve_topic_name(topic))
            if any(o.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT for o in offers):
                survey.best_effort.add(topic)
            if kind in _KINDS:
                stack.callback(Matched(node, _KINDS[kind], topic, partial(hear, topic), 50).close)
        spin(_DISCOVERY_SECONDS / 2)
        listening = True
        spin(seconds)
        for name, output in outputs.items():
            problem = output.problem()
            findings.append(Finding("fault" if problem else "ok", name, problem or "it listens"))
        return survey, findings, node.get_namespace()


def _outputs(
    node: ManagedNode, profile: Profile, stack: ExitStack
) -> tuple[dict[str, ArmOutput | GripperOutput], list[Finding]]:
    outputs: dict[str, ArmOutput | GripperOutput] = {
        str(arm.controller_name): ArmOutput(node, arm, slice(0), stack)
        for arm in profile.driven_arms
    }
    findings = []
    if ControllerState is None and any(arm.output == "trajectory" for arm in profile.arms):
        findings.append(Finding("note", "controllers", f"for a real one, {NO_CONTROL_MSGS}"))
    for gripper in profile.driven_grippers:
        try:
            outputs[str(gripper.name)] = GripperOutput(node, gripper, stack)
        except DreamZeroError as error:
            findings.append(Finding("fault", str(gripper.name), str(error)))
    return outputs, findings
