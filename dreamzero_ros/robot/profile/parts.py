"""The sections of a profile that describe hardware: cameras, arms, grippers and obstacles."""

import math
import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from dreamzero_ros.robot.profile.conventions import Convention, Kind
from dreamzero_ros.robot.profile.fields import Number, Positive, Range, RosName, Section, no_bool
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.utils import rotations

MAX_BOXES = 32
COLLISION_MARGIN = 0.01
"""The metres that two shapes are kept apart by default."""
LEAST_JERK = 20
"""As a multiple of the acceleration. With less, smoothing cuts corners by more than the margins."""
LEAST_POSE_JOINTS = 6
"""With fewer, an arm misses nearly every pose."""
NO_ACTION = "none"
"""As an `action_key`: the model sees this part, and predicts nothing for it."""


def _off_as_text(value: object) -> object:
    """YAML reads a bare `off` as false."""
    return "off" if value is False else value


_Switch = Annotated[Literal["auto", "required", "off"], BeforeValidator(_off_as_text)]


def _in_one_turn(degrees: float) -> int:
    if degrees not in range(-270, 271, 90):
        raise ValueError("give 90, 180 or 270, in degrees clockwise")
    return round(degrees) % 360


class Camera(Section):
    """A camera whose image must be turned to look as it did in training, or is grey."""

    topic: RosName
    rotate: Annotated[int, BeforeValidator(no_bool), AfterValidator(_in_one_turn)] = 0
    mirror: bool = False
    grey: bool = False


class Joint(Section):
    """A joint's limits, in the robot's units. The model's value is `scale · position + offset`."""

    scale: Number = 1.0
    offset: Number = 0.0
    range: Range | None = None
    velocity: Positive | None = None
    acceleration: Positive | None = None
    jerk: Positive | None = None
    max_jump: Positive = 0.5
    tracking_error: Positive | None = None
    margin: Annotated[Number, Field(ge=0)] | None = None
    limit_deceleration: Positive | None = None
    home: Number | None = None

    @model_validator(mode="after")
    def _usable(self) -> "Joint":
        if self.scale == 0:
            raise ValueError("scale must not be 0")
        if self.acceleration and self.jerk and self.jerk < 4 * self.acceleration:
            raise ValueError("jerk must be at least 4 × acceleration, or braking starts too slowly")
        if self.range and self.margin and 2 * self.margin >= self.range[1] - self.range[0]:
            raise ValueError("margin leaves nothing of the range; give a smaller one")
        if (self.limit_deceleration or 0) > (self.acceleration or math.inf):
            raise ValueError("limit_deceleration must not exceed acceleration")
        return self

    @property
    def tolerance(self) -> float:
        """Positions this close count as the same: 0.02 rad by default."""
        return self.max_jump / 25


def _form_of_floor(value: object) -> str:
    return "<none>" if str(value).lower() == "none" else "<height>"


_Floor = Annotated[
    Annotated[Number, Tag("<height>")]
    | Annotated[Literal["none"], BeforeValidator(lambda _: "none"), Tag("<none>")],
    Discriminator(_form_of_floor),
]


class Workspace(Section):
    """Where a point on the hand may go, in metres from the URDF's root link."""

    x: Range | None = None
    y: Range | None = None
    z: Range | None = None
    floor: _Floor | None = None

    @model_validator(mode="after")
    def _bounds_something(self) -> "Workspace":
        if not (self.x or self.y or self.z) and self.floor is None:
            raise ValueError("give x, y, z or floor; `floor: none` says that there is no floor")
        return self


class Box(Section):
    """An obstacle whose sides lie along the axes of the URDF's root link, in metres."""

    x: Range
    y: Range
    z: Range


def _form_of_exemption(value: object) -> str:
    return "<link>" if isinstance(value, str) else "<pair>"


_LinkOrPair = Annotated[
    Annotated[str, Tag("<link>")] | Annotated[tuple[str, str], Tag("<pair>")],
    Discriminator(_form_of_exemption),
]


class Collisions(Section):
    """What the links are kept away from, beside each other and the workspace's floor."""

    check: _Switch = "auto"
    margin: Annotated[Number, Field(ge=0.002, le=0.1)] = COLLISION_MARGIN
    boxes: Annotated[dict[str, Box], Field(max_length=MAX_BOXES)] = Field(default_factory=dict)
    srdf: str | None = None
    touch: Annotated[tuple[str, ...], Field(max_length=1024)] = ()
    ignore: Annotated[tuple[_LinkOrPair, ...], Field(max_length=1024)] = ()

    @model_validator(mode="after")
    def _takes_effect(self) -> "Collisions":
        listed = self.boxes or self.srdf or self.touch or self.ignore
        if self.check == "off" and (listed or self.margin != COLLISION_MARGIN):
            raise ValueError("the other keys of collisions have no effect with `check: off`")
        return self

    @property
    def ignored_links(self) -> set[str]:
        return {entry for entry in self.ignore if isinstance(entry, str)}

    @property
    def ignored_pairs(self) -> set[frozenset[str]]:
        return {frozenset(entry) for entry in self.ignore if not isinstance(entry, str)}

    @property
    def required(self) -> bool:
        """Whether even a simulated robot needs checking. Whoever lists a box relies on it."""
        return self.check == "required" or bool(self.boxes or self.touch)


def joints_by_name(joints: list[Any]) -> dict[Any, Any] | list[Any]:
    """A list of joints as a mapping. Each item is a name, or a name with its limits."""
    named: dict[Any, Any] = {}
    for item in joints:
        entry = {item: None} if isinstance(item, str) else item
        if not isinstance(entry, dict) or len(entry) != 1:
            return joints
        if repeated := entry.keys() & named.keys():
            raise ValueError(f"{listing(repeated)} is repeated")
        named |= entry
    return named


class Arm(Convention):
    """A group of joints under one of the checkpoint's keys, and the controller that drives them."""

    key: str
    action_key: str | None = None
    limits: Annotated[Joint | None, Field(exclude=True)] = None
    """What holds for each joint that does not say otherwise. Loading works it into `joints`."""
    joints: Annotated[dict[str, Joint], Field(min_length=1, max_length=64)]
    output: Literal["trajectory", "positions", "none"] = "none"
    controller_name: RosName | None = None
    tip_link: str | None = None
    tip_offset: tuple[Number, Number, Number] = (0, 0, 0)
    tool_radius: Annotated[Number, Field(gt=0, le=0.5)] | None = None
    workspace: Workspace | None = None

    @field_validator("joints", mode="before")
    @classmethod
    def _spelt_out(cls, joints: Any, info: ValidationInfo) -> Any:
        """Take a list of names or names without values too, and give each joint the `limits`."""
        if isinstance(joints, list):
            joints = joints_by_name(joints)
        if not isinstance(joints, dict):
            return joints
        joints = {name: {} if own is None else own for name, own in joints.items()}
        limits = info.data.get("limits")
        if limits is None or not all(isinstance(own, dict) for own in joints.values()):
            return joints
        shared = limits.model_dump(exclude_unset=True)
        if unused := [key for key in shared if all(key in own for own in joints.values())]:
            raise ValueError(f"each has its own {listing(unused)}, so `limits` has no effect")
        return {name: shared | own for name, own in joints.items()}

    @model_validator(mode="after")
    def _can_be_driven(self) -> "Arm":
        if (self.output == "none") != (self.controller_name is None):
            raise ValueError("output (trajectory or positions) and controller_name go together")
        if (self.is_bounded or self.tool_radius) and self.tip_link is None:
            raise ValueError("a workspace or a tool_radius needs a tip_link, such as the hand's")
        if (self.is_bounded or self.tool_radius) and self.output == "none":
            raise ValueError("a workspace or a tool_radius needs an output")
        if self.output == "none":
            return self
        for name, joint in self.joints.items():
            if None in (joint.range, joint.velocity, joint.acceleration, joint.jerk):
                raise ValueError(
                    f"to be driven, {name} needs range, velocity, acceleration and jerk; give "
                    "them for each joint, or for all in the arm's `limits`"
                )
            if self.output == "positions" and re.search(r"(panda|fr3|fp3|fer)\w*_joint", name):
                raise ValueError(
                    "streamed positions trip a Franka's reflex; use output: trajectory"
                )
        return self

    @model_validator(mode="after")
    def _can_take_poses(self) -> "Arm":
        if self.has_poses and self.tip_link is None:
            raise ValueError("poses need a tip_link: the link whose pose the data has")
        if self.is_pose("action") and len(self.joints) < LEAST_POSE_JOINTS:
            raise ValueError(f"an arm needs {LEAST_POSE_JOINTS} joints or more to follow poses")
        return self

    def pose_names(self, kind: Kind) -> list[str]:
        """The names of its state's or action's values, if those are about the hand."""
        if not self.is_pose(kind):
            return []
        components = ["x", "y", "z", *rotations.COMPONENTS[self.form(kind)]]
        return [f"{self.tip_link}.{'d' * self.is_step(kind)}{each}" for each in components]

    def values(self, kind: Kind, key: str) -> list[tuple[str, str, Joint]]:
        """The key, the name and the units of each of the model's values, which begin in `key`."""
        if not self.is_pose(kind):
            return [(key, name, joint) for name, joint in self.joints.items()]
        rotation_key = self.rotation_key if key == self.key else None
        if kind == "action":
            rotation_key = self.action_rotation_key or rotation_key
        metres, radians = (Joint(scale=1 / unit) for unit in self.units(kind))
        return [
            (key, name, metres) if index < 3 else (rotation_key or key, name, radians)
            for index, name in enumerate(self.pose_names(kind))
        ]

    @property
    def command_topic(self) -> str:
        """Where its controller takes commands, if it has an output."""
        suffix = "commands" if self.output == "positions" else "joint_trajectory"
        return f"{self.controller_name}/{suffix}"

    @property
    def floor(self) -> float | None:
        """The height of its floor, if it has one."""
        floor = self.workspace.floor if self.workspace else None
        return None if isinstance(floor, str) else floor

    @property
    def is_bounded(self) -> bool:
        """Whether its workspace has a floor or a side."""
        box = self.workspace
        return self.floor is not None or bool(box and (box.x or box.y or box.z))


class Gripper(Section):
    """A gripper's joint, its ends in the robot's and the model's units, and how to command it."""

    key: str
    joint: str
    open: Number
    closed: Number
    action_key: str | None = None
    model_open: Number = 0.0
    model_closed: Number = 1.0
    action_open: Number | None = None
    action_closed: Number | None = None
    output: Literal[
        "topic", "gripper_action", "parallel_gripper_action", "arm_controller", "none"
    ] = "none"
    name: RosName | None = None
    mode: Literal["binary", "proportional"] = "binary"
    open_command: Number | None = None
    hysteresis: Annotated[Number, Field(gt=0, lt=0.5)] = 0.1
    min_interval: Annotated[Number, Field(ge=0, le=10)] = 0.1
    max_effort: Annotated[Number, Field(ge=0)] = 0.0
    slow: bool | None = None
    max_offset: Annotated[Number, Field(ge=0.005, le=1)] = 0.03
    home: Literal["open", "closed"] | None = None

    @model_validator(mode="after")
    def _can_be_driven(self) -> "Gripper":
        if self.open == self.closed or self.model_open == self.model_closed:
            raise ValueError("open and closed must differ")
        ends = self.action_open, self.action_closed
        if ends != (None, None) and (None in ends or ends[0] == ends[1]):
            raise ValueError("give both action_open and action_closed, and let them differ")
        if (self.output == "none") != (self.name is None):
            raise ValueError("output and name, the topic, action or controller, go together")
        if not min(self.open, self.closed) <= self.widest <= max(self.open, self.closed):
            raise ValueError("open_command must lie between open and closed")
        if self.max_effort and not self.output.endswith("action"):
            raise ValueError("max_effort needs an action as output")
        return self

    @property
    def is_slow(self) -> bool:
        """Whether the arm stands still for each command until the gripper has carried it out."""
        if self.slow is None:
            return self.mode == "binary" and self.min_interval >= 0.5
        return self.slow

    @property
    def widest(self) -> float:
        """The most open position that is ever commanded."""
        return self.open if self.open_command is None else self.open_command

    @property
    def home_position(self) -> float:
        """Where its joint is at home, if it has a `home`."""
        return self.closed if self.home == "closed" else self.open

    def closure(self, position: Any) -> Any:
        """Convert a position of its joint, or an array of them, to 0 for open and 1 for closed."""
        return (position - self.open) / (self.closed - self.open)

    def model_ends(self, kind: Kind) -> tuple[float, float]:
        """The model's state or action when it is open, and when it is closed."""
        if kind == "action" and self.action_open is not None and self.action_closed is not None:
            return self.action_open, self.action_closed
        return self.model_open, self.model_closed

    def values(self, kind: Kind, key: str) -> list[tuple[str, str, Joint]]:
        """As for an arm. The scale and offset convert its position to the model's value."""
        opened, closed = self.model_ends(kind)
        scale = (closed - opened) / (self.closed - self.open)
        return [(key, self.joint, Joint(scale=scale, offset=opened - scale * self.open))]
