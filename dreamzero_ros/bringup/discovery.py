"""Telling a robot's sensors and controllers from whatever else is on its topics."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from dreamzero_ros.motion.graph import ListedController, inactivity
from dreamzero_ros.robot.actions import words_of
from dreamzero_ros.sensing.topics import IMAGES, JOINT_STATE, TEXT

TRAJECTORY_SUFFIX = "/joint_trajectory"
CONTROLLER_PARAMETERS = ("joints", "joint", "interface_name")

_NOT_SENSORS = {"command", "commands", "cmd", "target", "desired", "goal", "setpoint", "action"}
_NOT_POSITIONS = {"torque", "torques", "effort", "efforts", "wrench"}
"""Franka publishes its external torques as a JointState whose positions are all 0."""
_NOT_OURS = {"leader", "master", "teleop", "gello", "dreamzero"}
"""These publish the joints of an operator's device, or what the policy itself has made."""
_NOT_COLOUR = {"depth", "disparity", "confidence", "mask", "segmentation"}

Output = Literal["trajectory", "positions", "gripper_action", "parallel_gripper_action"]


class Controller(NamedTuple):
    """Something that takes positions."""

    name: str
    """That of its node, or of a gripper's action, as a profile has it."""
    output: Output
    joints: tuple[str, ...]
    """Empty for a gripper's driver that does not tell."""
    active: bool = True


def is_input(topic: str, kind: str) -> bool:
    """Whether a topic may be a camera, joints or the URDF. Its name is without the namespace."""
    words = set(words_of(topic))
    if kind in IMAGES:
        return words.isdisjoint(_NOT_COLOUR | {"dreamzero"})
    if kind == JOINT_STATE:
        return words.isdisjoint(_NOT_SENSORS | _NOT_POSITIONS | _NOT_OURS)
    return kind == TEXT and topic.rpartition("/")[2] == "robot_description"


def position_controller(
    name: str, output: Output, parameters: Mapping[str, Any], listed: ListedController | None
) -> Controller | None:
    """The controller with these `CONTROLLER_PARAMETERS`, unless it takes no joints' positions."""
    joints = parameters.get("joints") or [parameters.get("joint")]
    joints = tuple(joint for joint in joints if isinstance(joint, str) and joint)
    if not joints and not output.endswith("action"):
        return None
    if output == "positions":
        # The controllers that are made for one interface may not have that parameter.
        named = {"velocity", "effort", "torque"}.intersection(words_of(name))
        if (parameters.get("interface_name") or next(iter(named), "position")) != "position":
            return None
    return Controller(name, output, joints, not inactivity(listed, "controller_unavailable"))
