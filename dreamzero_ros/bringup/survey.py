"""What a robot offers, live or in a bag. `init` and `doctor` know a robot by nothing else."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from dreamzero_ros.bringup.discovery import TRAJECTORY_SUFFIX, Controller, is_input
from dreamzero_ros.bringup.findings import Finding
from dreamzero_ros.data.bag.source import BagSource
from dreamzero_ros.data.episode import ReadOptions
from dreamzero_ros.data.formats import open_sources
from dreamzero_ros.data.stats import Inputs
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import InputError
from dreamzero_ros.sensing import images, topics
from dreamzero_ros.sensing.colour import is_grey

_MAX_JOINTS = 1024


class Camera(NamedTuple):
    """What a topic's first image shows."""

    size: tuple[int, int]
    grey: bool


class Heard(NamedTuple):
    """What one topic said of one joint."""

    lowest: float = math.inf
    highest: float = -math.inf
    messages: int = 0

    def widened(self, position: float) -> "Heard":
        return Heard(min(self.lowest, position), max(self.highest, position), self.messages + 1)


@dataclass
class Survey:
    """What was found in a namespace. Topics are named as in a profile, except in `types`.

    Without a profile, it covers whatever may be a sensor or a controller. With one, it covers that
    profile's inputs and outputs, and measures them.
    """

    namespace: str
    recorded: bool
    types: dict[str, str] = field(default_factory=dict)
    """The message type of every topic that is published, by its absolute name."""
    best_effort: set[str] = field(default_factory=set)
    texts: dict[str, str] = field(default_factory=dict)
    """Each URDF and SRDF."""
    cameras: dict[str, Camera] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    """Why the first image of each other camera cannot be used."""
    joints: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Each joint's lowest and highest position, in the order in which they were first heard."""
    joint_topics: dict[str, dict[str, Heard]] = field(default_factory=lambda: defaultdict(dict))
    """For each joint, what each topic said of it."""
    controllers: list[Controller] = field(default_factory=list)
    inputs: Inputs = field(default_factory=Inputs)
    """The statistics and problems of the profile's cameras and joints."""
    findings: list[Finding] = field(default_factory=list)
    """What is wrong with a bag, or how a live robot's outputs are."""

    def kind(self, topic: str) -> str | None:
        return self.types.get(topics.absolute_name(topic, self.namespace))

    def relative(self, name: str) -> str | None:
        """An absolute name as a profile has it, or None if it is outside the namespace."""
        prefix = f"/{self.namespace.strip('/')}/".replace("//", "/")
        return name.removeprefix(prefix) if name.startswith(prefix) else None

    def topics_to_hear(self, profile: Profile | None) -> dict[str, str]:
        """Each with the type that it must have."""
        if profile is None:
            own = ((self.relative(name), kind) for name, kind in self.types.items())
            return {topic: kind for topic, kind in own if topic and is_input(topic, kind)}
        urdf = profile.description_topic
        kinds = topics.input_topics(profile, self.kind)
        del kinds[topics.INSTRUCTION]
        return kinds | dict.fromkeys([urdf, f"{urdf}_semantic"], topics.TEXT)

    def has_seen(self, camera: str) -> bool:
        return camera in self.cameras or camera in self.unreadable

    def add(self, topic: str, message: Any) -> None:
        """Take a JointState, a String or an image."""
        if hasattr(message, "position"):
            self._add_joints(topic, message)
        elif not hasattr(message, "header"):
            self.texts[topic] = message.data
        elif not self.has_seen(topic):
            try:
                images.check(message)
                height, width, _ = images.decode(message).shape
                self.cameras[topic] = Camera((width, height), bool(is_grey(message)))
            except InputError as error:
                self.unreadable[topic] = str(error)

    def _add_joints(self, topic: str, message: Any) -> None:
        if len(message.name) != len(message.position):
            return
        for name, position in zip(message.name, map(float, message.position), strict=True):
            if math.isfinite(position) and (name in self.joints or len(self.joints) < _MAX_JOINTS):
                lowest, highest = self.joints.get(name, (position, position))
                self.joints[name] = min(lowest, position), max(highest, position)
                heard = self.joint_topics[name]
                heard[topic] = heard.get(topic, Heard()).widened(position)


Surveyor = Callable[[Profile | None], Survey]
"""Surveys one robot, live or in a bag, for a profile or without one."""


def survey_bag(path: Path, namespace: str, profile: Profile | None) -> Survey:
    """Survey a bag of a robot's drivers, and refuse anything else."""
    with open_sources(path, namespace) as sources:
        source = sources[0]
        if not isinstance(source, BagSource):
            what = "a recording of the policy" if source.settings else "a data set"
            raise InputError(f"{path} is {what}; give a bag of the robot's drivers")
        bag = source.bag
        survey = Survey(namespace, recorded=True, types=bag.topics)
        for topic, kind in survey.topics_to_hear(profile).items():
            messages = bag.messages({topic: kind} if bag.kind(topic) == kind else {})
            for _, message, _ in islice(messages, None if kind == topics.JOINT_STATE else 1):
                survey.add(topic, message)
        if profile:
            part = max(source.parts(ReadOptions(profile)), key=lambda part: part.seconds)
            survey.inputs = part.read(ReadOptions(profile)).inputs
            for cut in part.cuts[:1]:
                survey.findings += [Finding("fault", "clock", f"{cut}, which would stop the arm")]
        for topic, kind in bag.topics.items():
            is_command = kind == topics.JOINT_TRAJECTORY and topic.endswith(TRAJECTORY_SUFFIX)
            if is_command and (name := survey.relative(topic.removesuffix(TRAJECTORY_SUFFIX))):
                for _, message, _ in islice(bag.messages({topic: kind}), 1):
                    joints = tuple(message.joint_names)
                    survey.controllers.append(Controller(name, "trajectory", joints))
        survey.findings += [Finding("note", "bag", warning) for warning in bag.warnings]
    return survey
