"""What a robot offers, live or in a bag: cameras, joints, its URDF and its controllers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from dreamzero_ros.data import recording
from dreamzero_ros.data.bag import Bag
from dreamzero_ros.data.survey import Track
from dreamzero_ros.robot.actions import words_of
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sensing.topics import IMAGES, JOINT_STATE, JOINT_TRAJECTORY, TEXT

TRAJECTORY_SUFFIX = "/joint_trajectory"

_MAX_JOINTS = 256
_NOT_SENSORS = {"command", "commands", "cmd", "target", "desired", "goal", "setpoint", "action"}
_NOT_OURS = {"leader", "master", "teleop", "gello", "dreamzero"}
"""These publish the joints of an operator's device, or what the policy itself has made."""
_NOT_COLOUR = {"depth", "disparity", "confidence", "mask", "segmentation"}

Output = Literal["trajectory", "positions", "gripper_action", "parallel_gripper_action"]


class Controller(NamedTuple):
    """Something that takes positions."""

    name: str
    """Its absolute name: that of its node, or of a gripper's action."""
    output: Output
    joints: tuple[str, ...]
    """Empty for a gripper's driver that does not tell."""
    active: bool = True


@dataclass
class Inventory:
    """What was found in and below a namespace. Topics have their absolute names."""

    namespace: str
    cameras: dict[str, Track] = field(default_factory=dict)
    joints: dict[str, Track] = field(default_factory=dict)
    """In the order in which they were first heard."""
    joint_topics: dict[str, list[str]] = field(default_factory=dict)
    """The topics on which each joint was heard."""
    urdfs: dict[str, str] = field(default_factory=dict)
    controllers: list[Controller] = field(default_factory=list)

    @classmethod
    def of(cls, bag: Bag) -> "Inventory":
        if bag.has(recording.SETTINGS):
            raise InputError(f"{bag.path} is a recording of the policy; give a bag of the drivers")
        inventory = cls(bag.namespace)
        for topic, kind in inventory.worth_hearing(bag.topics).items():
            for _, message, _ in bag.messages({topic: kind}, spacing=SECOND // 20):
                inventory.add(topic, message)
                if kind != JOINT_STATE:
                    break
        for topic, kind in bag.topics.items():
            is_command = kind == JOINT_TRAJECTORY and topic.endswith(TRAJECTORY_SUFFIX)
            if is_command and inventory.covers(topic):
                for _, message, _ in bag.messages({topic: kind}):
                    name = topic.removesuffix(TRAJECTORY_SUFFIX)
                    inventory.add_controller(
                        Controller(name, "trajectory", (*message.joint_names,))
                    )
                    break
        return inventory

    def covers(self, name: str) -> bool:
        return name.startswith(self._prefix)

    def relative(self, name: str) -> str:
        """A name as a profile has it, for nodes in the namespace."""
        return name.removeprefix(self._prefix)

    def worth_hearing(self, topics: Mapping[str, str]) -> dict[str, str]:
        """Those of these topics, with their types, that may be a camera, joints or the URDF."""
        worth = {}
        for topic, kind in topics.items():
            words = set(words_of(self.relative(topic)))
            camera = kind in IMAGES and words.isdisjoint(_NOT_COLOUR | {"dreamzero"})
            joints = kind == JOINT_STATE and words.isdisjoint(_NOT_SENSORS | _NOT_OURS)
            urdf = kind == TEXT and topic.endswith("/robot_description")
            if self.covers(topic) and (camera or joints or urdf):
                worth[topic] = kind
        return worth

    def add(self, topic: str, message: Any) -> None:
        """Take a message from a topic that is worth hearing."""
        if hasattr(message, "position"):
            self._add_joints(topic, message)
        elif not hasattr(message, "header"):
            self.urdfs[topic] = message.data
        elif topic not in self.cameras:
            track = self.cameras[topic] = Track()
            try:
                track.add_image(message)
            except InputError as error:
                track.refuse(str(error))

    def add_controller(self, controller: Controller) -> None:
        self.controllers.append(controller)

    @property
    def _prefix(self) -> str:
        return f"/{self.namespace.strip('/')}/".replace("//", "/")

    def _add_joints(self, topic: str, message: Any) -> None:
        if len(message.name) != len(message.position):
            return
        for name, position in zip(message.name, message.position, strict=True):
            if math.isfinite(position) and (name in self.joints or len(self.joints) < _MAX_JOINTS):
                self.joints.setdefault(name, Track()).add_position(float(position))
                if topic not in self.joint_topics.setdefault(name, []):
                    self.joint_topics[name].append(topic)
