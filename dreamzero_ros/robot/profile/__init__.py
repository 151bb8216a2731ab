"""The robot profile's format. docs/profiles.md explains each key."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from dreamzero_ros.robot.profile.conventions import Kind
from dreamzero_ros.robot.profile.fields import Number, RosName, Section
from dreamzero_ros.robot.profile.parts import (
    LEAST_JERK,
    NO_ACTION,
    Arm,
    Camera,
    Collisions,
    Gripper,
    Joint,
)
from dreamzero_ros.robot.profile.takeover import TakeoverDevices
from dreamzero_ros.robot.profile.timeouts import Timeouts
from dreamzero_ros.schema.embodiment import BLACK, Framing
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.observation import MAX_INSTRUCTION_LENGTH, MAX_KEPT_INSTRUCTIONS
from dreamzero_ros.utils.images import Orientation

__all__ = ["DROID_LAG", "FORMAT_VERSION", "POSE", "Arm", "Gripper", "Joint", "Profile"]

FORMAT_VERSION = 1
POSE = "pose"
"""In an `order`, the place of a pose."""
DROID_LAG = 0.3
"""The first-order lag, in seconds, that best turns DROID's commands into its positions."""


def _known_version(version: int) -> int:
    if version != FORMAT_VERSION:
        raise ValueError(f"this release reads version {FORMAT_VERSION}; update dreamzero_ros")
    return version


def _template(text: str) -> str:
    if "{instruction}" not in text:
        raise ValueError("put {instruction} where the instruction goes")
    return text


def _as_replacements(value: object) -> object:
    """Turn a plain prefix into a mapping that puts it before every name."""
    return {"": value} if isinstance(value, str) else value


def _form_of(camera: object) -> str:
    return "<settings>" if isinstance(camera, dict | Camera) else "<topic>"


_TopicOrCamera = Annotated[
    Annotated[RosName, Tag("<topic>")] | Annotated[Camera, Tag("<settings>")],
    Discriminator(_form_of),
]
Instruction = Annotated[str, Field(min_length=1, max_length=MAX_INSTRUCTION_LENGTH)]
_LayoutRow = Annotated[list[str], Field(min_length=1, max_length=4)]
_Prefixes = Annotated[dict[str, str], BeforeValidator(_as_replacements), Field(max_length=64)]


class Profile(Section):
    """Where a checkpoint's inputs and outputs are on one robot, and what that robot may do."""

    version: Annotated[int, AfterValidator(_known_version)]
    embodiment: str | None = None
    prompt: Annotated[Instruction, AfterValidator(_template)] | None = None
    layout: Annotated[list[_LayoutRow], Field(min_length=1, max_length=4)] | None = None
    control_rate: Annotated[Number, Field(ge=1, le=1000)]
    training_rate: Annotated[Number, Field(ge=1, le=1000)] | None = None
    """The checkpoint's rate, stated to show that another `control_rate` is meant."""
    cameras: Annotated[dict[str, _TopicOrCamera], Field(min_length=1)]
    check_cameras: bool = True
    joint_state_topics: Annotated[tuple[RosName, ...], Field(min_length=1)] = ("joint_states",)
    description_topic: RosName = "robot_description"
    namespace: RosName | None = None
    joint_prefix: _Prefixes | None = None
    """Loading works this and `namespace` into the names, and leaves both None."""
    stamps: Literal["header", "arrival"] = "header"
    timeouts: Timeouts = Timeouts()
    controller: Literal["soft", "stiff"] | None = None
    lag: Annotated[Number, Field(ge=0, le=2)] = DROID_LAG
    instructions: Annotated[tuple[Instruction, ...], Field(max_length=MAX_KEPT_INSTRUCTIONS)] = ()
    arms: Annotated[tuple[Arm, ...], Field(min_length=1)]
    grippers: tuple[Gripper, ...] = ()
    order: dict[str, tuple[str, ...]] | None = None
    collisions: Collisions = Collisions()
    takeover: TakeoverDevices | None = None

    @model_validator(mode="after")
    def _consistent(self) -> "Profile":
        names = Counter(name for arm in self.arms for name in arm.joints)
        names.update(gripper.joint for gripper in self.grippers)
        names.update(arm.controller_name for arm in self.arms if arm.controller_name)
        names.update(self.joint_state_topics)
        names.update(str(arm.tip_link) for arm in self.pose_arms if arm.tip_link not in arm.joints)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"{listing(repeated)} may be named only once")
        if not self.camera_topics:
            raise ValueError(f"every camera is {BLACK}; give at least one a topic")
        if len({arm.output for arm in self.driven_arms}) > 1:
            raise ValueError("arms move together, so give them the same kind of output")
        if any(arm.is_bounded for arm in self.arms) and self.cuts_corners:
            raise ValueError(f"with a workspace, {self.cuts_corners}")
        if self.collisions.model_dump() != Collisions().model_dump() and not self.driven_arms:
            raise ValueError("collisions has no effect unless an arm has an output")
        controllers = [arm.controller_name for arm in self.driven_arms]
        for gripper in self.grippers:
            if gripper.output == "arm_controller" and gripper.name not in controllers:
                raise ValueError(f"the name of {gripper.joint} must be an arm's controller_name")
        if self.controller is None and self.driven_arms:
            raise ValueError(
                "an arm has an output, so say `controller: soft` or `controller: stiff`"
            )
        return self

    @model_validator(mode="after")
    def _can_be_taken_over(self) -> "Profile":
        if self.takeover:
            self.takeover.check(self.driven_hands, self.joint_state_topics)
        elif self.timeouts.operator != Timeouts().operator:
            raise ValueError("timeouts.operator has no effect without takeover")
        return self

    @model_validator(mode="after")
    def _order_is_whole(self) -> "Profile":
        members = self._grouped("action") | self._grouped("state")
        for key, names in (self.order or {}).items():
            if key not in members:
                raise ValueError(f"order names the key {key}; the keys are {listing(members)}")
            if sorted(self._spelt_out(names, members[key])) != sorted(members[key]):
                joints = listing((name for name in members[key] if name in self.joint_names), 64)
                if not members[key].keys() <= set(self.joint_names):
                    joints += f", and `{POSE}` for each pose"
                raise ValueError(f"order must name each joint of {key} once: {joints}")
        return self

    @property
    def framing(self) -> Framing:
        """The prompt and the canvas's layout, where the profile overrides the embodiment's."""
        return Framing(self.prompt, self.layout)

    @property
    def camera_topics(self) -> dict[str, str]:
        """For each view that is not black, its topic without `/compressed`."""
        topics = {view: getattr(camera, "topic", camera) for view, camera in self.cameras.items()}
        return {
            view: str(topic).removesuffix("/compressed")
            for view, topic in topics.items()
            if topic != BLACK
        }

    def orientation(self, view: str) -> Orientation:
        camera = self.cameras[view]
        if isinstance(camera, Camera):
            return Orientation(camera.rotate, camera.mirror)
        return Orientation()

    def is_grey(self, view: str) -> bool:
        camera = self.cameras[view]
        return isinstance(camera, Camera) and camera.grey

    @property
    def driven_arms(self) -> list[Arm]:
        """The arms that have an output. The others are only observed."""
        return [arm for arm in self.arms if arm.output != "none"]

    @property
    def pose_arms(self) -> list[Arm]:
        """The arms of which the model sees or predicts the hand."""
        return [arm for arm in self.arms if arm.has_poses]

    @property
    def driven_grippers(self) -> list[Gripper]:
        return [gripper for gripper in self.grippers if gripper.output != "none"]

    @property
    def driven_hands(self) -> list[tuple[Arm, Gripper | None]]:
        """Each driven arm, with its gripper if that is driven too."""
        grippers = self.driven_grippers
        return [
            (arm, next((each for each in grippers if self.arm_of(each) is arm), None))
            for arm in self.driven_arms
        ]

    @property
    def driven_joints(self) -> dict[str, Joint]:
        return {name: joint for arm in self.driven_arms for name, joint in arm.joints.items()}

    @property
    def added_lag(self) -> float:
        """The seconds by which the setpoints trail the actions. A soft arm lags by itself."""
        return self.lag if self.controller == "stiff" else 0.0

    @property
    def cuts_corners(self) -> str:
        """Say which joint's jerk is too low to keep the arm from walls, or return ""."""
        for name, joint in self.driven_joints.items():
            least = LEAST_JERK * (joint.acceleration or 0)
            if (joint.jerk or 0) < least:
                return (
                    f"jerk must be at least {LEAST_JERK} × acceleration, or corners are cut; give "
                    f"{name} `jerk: {least:g}`, or lower its acceleration"
                )
        return ""

    @property
    def tracking_limits(self) -> list[float]:
        """How far each driven joint may trail its setpoint.

        DROID's soft arm trails its commands by up to 0.28 rad.
        """
        default = 0.35 if self.controller == "soft" else 0.05
        return [joint.tracking_error or default for joint in self.driven_joints.values()]

    def arm_of(self, gripper: Gripper) -> Arm | None:
        """The arm that carries a gripper. Grippers belong to the arms in the profile's order."""
        index = self.grippers.index(gripper)
        return self.arms[index] if index < len(self.arms) else None

    def withheld_as_nan(self, joint: str, targets: np.ndarray, anchor: float) -> np.ndarray:
        """A column of a chunk, with NaN where a gripper is to be told nothing.

        Where poses cannot be reached, a gripper's targets are exactly its measured position. As a
        command, that would let go of whatever the fingers squeeze.
        """
        has_poses = any(arm.is_pose("action") for arm in self.arms)
        if has_poses and any(gripper.joint == joint for gripper in self.grippers):
            return np.where(targets == anchor, np.nan, targets)
        return targets

    def grippers_in(self, arm: Arm) -> list[Gripper]:
        """Those that share an arm's controller, in which they follow its joints."""
        shared = (gripper for gripper in self.grippers if gripper.output == "arm_controller")
        return [gripper for gripper in shared if gripper.name == arm.controller_name]

    @property
    def keys(self) -> dict[str, dict[str, Joint]]:
        """The joints or the values of poses under each state key, in the model's order."""
        return {key: self._ordered(key, own) for key, own in self._grouped("state").items()}

    @property
    def action_keys(self) -> dict[str, dict[str, Joint]]:
        """The same for each action key. Without an `order`, theirs is that of the state."""
        ranks = {name: rank for rank, name in enumerate(self.joint_names)}
        for arm in self.pose_arms:
            ranks |= dict.fromkeys(
                arm.pose_names("action"), min(map(ranks.__getitem__, arm.joints))
            )
        return {
            key: self._ordered(
                key, {name: own[name] for name in sorted(own, key=ranks.__getitem__)}
            )
            for key, own in self._grouped("action").items()
        }

    @property
    def joint_names(self) -> list[str]:
        return self.joints_behind([name for own in self.keys.values() for name in own], "state")

    def joints_behind(self, names: Sequence[str], kind: Kind) -> list[str]:
        """These names, with an arm's joints in the place of the values of its pose."""
        owners = {name: arm.joints for arm in self.pose_arms for name in arm.pose_names(kind)}
        return list(dict.fromkeys(joint for name in names for joint in owners.get(name, [name])))

    def _action_key(self, part: Arm | Gripper) -> str:
        """A part's own action key, or that of a part that shares its state key, or the latter."""
        parts: tuple[Arm | Gripper, ...] = (*self.arms, *self.grippers)
        given = (other.action_key for other in parts if other.key == part.key)
        return part.action_key or next((k for k in given if k and k != NO_ACTION), part.key)

    def _grouped(self, kind: Kind) -> dict[str, dict[str, Joint]]:
        """The values under each key: those of arms, then those of grippers."""
        groups: dict[str, dict[str, Joint]] = {}
        parts: tuple[Arm | Gripper, ...] = (*self.arms, *self.grippers)
        for part in parts:
            if kind == "state" or part.action_key != NO_ACTION:
                own = part.key if kind == "state" else self._action_key(part)
                for key, name, units in part.values(kind, own):
                    groups.setdefault(key, {})[name] = units
        return groups

    def _ordered(self, key: str, values: dict[str, Joint]) -> dict[str, Joint]:
        names = self._spelt_out((self.order or {}).get(key, ()), values)
        return {name: values[name] for name in names if name in values} | values

    def _spelt_out(self, order: Sequence[str], members: Collection[str]) -> list[str]:
        """In an `order`, each `pose` stands for the values of the next arm's pose."""
        own = ([*arm.pose_names("state"), *arm.pose_names("action")] for arm in self.pose_arms)
        poses = filter(None, ([name for name in members if name in names] for names in own))
        return [
            name for each in order for name in (next(poses, [each]) if each == POSE else [each])
        ]
