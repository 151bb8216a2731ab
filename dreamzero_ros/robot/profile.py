"""The robot profile's format. docs/profiles.md explains each key."""

import math
import re
from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from dreamzero_ros.schema.embodiment import BLACK, Framing
from dreamzero_ros.schema.errors import ProfileError, listing
from dreamzero_ros.schema.observation import MAX_INSTRUCTION_LENGTH, MAX_KEPT_INSTRUCTIONS

FORMAT_VERSION = 1
MAX_CHUNK_TIMEOUT = 600
MAX_BOXES = 32
COLLISION_MARGIN = 0.01
DROID_LAG = 0.3
"""The first-order lag, in seconds, that best turns DROID's commands into its positions."""


def _ros_name(name: str) -> str:
    if not re.fullmatch(r"/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", name, re.ASCII):
        raise ValueError(f"{name!r} is no ROS name; use letters, digits, _ and single slashes")
    return name


def _no_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("give a number")
    return value


def _known_version(version: int) -> int:
    if version != FORMAT_VERSION:
        raise ValueError(f"this release reads version {FORMAT_VERSION}; update dreamzero_ros")
    return version


def _template(text: str) -> str:
    if "{instruction}" not in text:
        raise ValueError("put {instruction} where the instruction goes")
    return text


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if not ends[0] < ends[1]:
        raise ValueError("give [lowest, highest]")
    return ends


def _off_as_text(value: object) -> object:
    """YAML reads a bare `off` as false."""
    return "off" if value is False else value


def _as_replacements(value: object) -> object:
    """A plain prefix goes before every name."""
    return {"": value} if isinstance(value, str) else value


RosName = Annotated[str, AfterValidator(_ros_name)]
Instruction = Annotated[str, Field(min_length=1, max_length=MAX_INSTRUCTION_LENGTH)]
_Row = Annotated[list[str], Field(min_length=1, max_length=4)]
Number = Annotated[float, BeforeValidator(_no_bool)]
Positive = Annotated[Number, Field(gt=0)]
Range = Annotated[tuple[Number, Number], AfterValidator(_rising)]
_Prefixes = Annotated[dict[str, str], BeforeValidator(_as_replacements), Field(max_length=64)]
Switch = Annotated[Literal["auto", "required", "off"], BeforeValidator(_off_as_text)]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, content: Any) -> Any:
        for key in content if isinstance(content, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; valid: {listing(cls.model_fields, 20)}")
        return content


class Joint(_Section):
    """In the robot's units. The model's value is `scale · position + offset`."""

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


class Workspace(_Section):
    """Where a point on the hand may go, in metres from the URDF's root link."""

    x: Range | None = None
    y: Range | None = None
    z: Range | None = None
    floor: Number | None = None

    @model_validator(mode="after")
    def _bounds_something(self) -> "Workspace":
        if not (self.x or self.y or self.z) and self.floor is None:
            raise ValueError("give x, y, z or floor")
        return self


class Box(_Section):
    """An obstacle whose sides lie along the axes of the URDF's root link, in metres."""

    x: Range
    y: Range
    z: Range


class Collisions(_Section):
    """What the links are kept away from, beside each other and the workspace's floor."""

    check: Switch = "auto"
    margin: Annotated[Number, Field(ge=0.002, le=0.1)] = COLLISION_MARGIN
    boxes: Annotated[dict[str, Box], Field(max_length=MAX_BOXES)] = {}
    srdf: str | None = None
    ignore: Annotated[tuple[tuple[str, str], ...], Field(max_length=1024)] = ()

    @model_validator(mode="after")
    def _takes_effect(self) -> "Collisions":
        changed = self.boxes or self.srdf or self.ignore or self.margin != COLLISION_MARGIN
        if self.check == "off" and changed:
            raise ValueError("margin, boxes, srdf and ignore have no effect with `check: off`")
        return self

    @property
    def required(self) -> bool:
        """Whoever lists an obstacle relies on it being avoided."""
        return self.check == "required" or bool(self.boxes)


class Arm(_Section):
    key: str
    joints: Annotated[dict[str, Joint], Field(min_length=1, max_length=64)]
    output: Literal["trajectory", "positions", "none"] = "none"
    controller_name: RosName | None = None
    tip_link: str | None = None
    tip_offset: tuple[Number, Number, Number] = (0, 0, 0)
    workspace: Workspace | None = None

    @model_validator(mode="after")
    def _can_be_driven(self) -> "Arm":
        if (self.output == "none") != (self.controller_name is None):
            raise ValueError("output (trajectory or positions) and controller_name go together")
        if self.workspace and (self.tip_link is None or self.output == "none"):
            raise ValueError("a workspace needs a tip_link and an output")
        for name, joint in self.joints.items() if self.output != "none" else ():
            if None in (joint.range, joint.velocity, joint.acceleration, joint.jerk):
                raise ValueError(f"to be driven, {name} needs range, velocity, acceleration, jerk")
            if self.output == "positions" and re.search(r"(panda|fr3|fp3|fer)\w*_joint", name):
                raise ValueError(
                    "streamed positions trip a Franka's reflex; use output: trajectory"
                )
        return self


class Gripper(_Section):
    key: str
    joint: str
    open: Number
    closed: Number
    model_open: Number = 0.0
    model_closed: Number = 1.0
    output: Literal["topic", "gripper_action", "parallel_gripper_action", "none"] = "none"
    name: RosName | None = None
    mode: Literal["binary", "proportional"] = "binary"
    open_command: Number | None = None
    hysteresis: Annotated[Number, Field(gt=0, lt=0.5)] = 0.1
    min_interval: Annotated[Number, Field(ge=0, le=10)] = 0.1
    max_effort: Annotated[Number, Field(ge=0)] = 0.0
    slow: bool | None = None
    max_offset: Annotated[Number, Field(ge=0.005, le=1)] = 0.03

    @model_validator(mode="after")
    def _can_be_driven(self) -> "Gripper":
        if self.open == self.closed or self.model_open == self.model_closed:
            raise ValueError("open and closed must differ")
        if (self.output == "none") != (self.name is None):
            raise ValueError("output and name, the topic or action, go together")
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
        return self.open if self.open_command is None else self.open_command

    def closure(self, position: Any) -> Any:
        """0 when open and 1 when closed."""
        return (position - self.open) / (self.closed - self.open)

    @property
    def units(self) -> Joint:
        scale = (self.model_closed - self.model_open) / (self.closed - self.open)
        return Joint(scale=scale, offset=self.model_open - scale * self.open)


def timeout_for(chunk_seconds: float) -> int:
    """The `timeouts.chunk` that suits a model whose slowest chunk takes so long."""
    return math.ceil(min(2 * max(chunk_seconds, 0), MAX_CHUNK_TIMEOUT))


class Timeouts(_Section):
    """Seconds without fresh data."""

    sensing: Annotated[Number, Field(ge=0.05, le=10)] = 1.0
    joint_states: Annotated[Number, Field(ge=0.02, le=2)] = 0.25
    policy: Annotated[Number, Field(ge=0.2, le=5)] = 0.5
    chunk: Annotated[Number, Field(ge=0.1, le=MAX_CHUNK_TIMEOUT)] = 10.0

    @property
    def chunk_follows(self) -> bool:
        """Whether the profile leaves `chunk` to the model's warm-up."""
        return "chunk" not in self.model_fields_set

    def chunk_after(self, warm_up: float) -> float:
        """The time-out for a model whose slowest chunk took `warm_up` seconds."""
        if self.chunk_follows:
            return max(self.chunk, timeout_for(warm_up))
        return self.chunk

    def check_chunk(self, warm_up: float) -> None:
        if self.chunk < warm_up and not self.chunk_follows:
            raise ProfileError(
                f"timeouts.chunk is {self.chunk:g} s, but a chunk took {warm_up:.1f} s in the "
                f"warm-up; set it to {timeout_for(warm_up)} in the profile, or leave it out"
            )


class Profile(_Section):
    version: Annotated[int, AfterValidator(_known_version)]
    embodiment: str | None = None
    prompt: Annotated[Instruction, AfterValidator(_template)] | None = None
    layout: Annotated[list[_Row], Field(min_length=1, max_length=4)] | None = None
    control_rate: Annotated[Number, Field(ge=1, le=1000)]
    cameras: Annotated[dict[str, RosName], Field(min_length=1)]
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
    collisions: Collisions = Collisions()

    @model_validator(mode="after")
    def _consistent(self) -> "Profile":
        names = Counter(name for arm in self.arms for name in arm.joints)
        names.update(gripper.joint for gripper in self.grippers)
        names.update(arm.controller_name for arm in self.arms if arm.controller_name)
        names.update(self.joint_state_topics)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"{listing(repeated)} may be named only once")
        if not self.camera_topics:
            raise ValueError(f"every camera is {BLACK}; give at least one a topic")
        if len({arm.output for arm in self.driven_arms}) > 1:
            raise ValueError("arms move together, so give them the same kind of output")
        driven = [joint for arm in self.driven_arms for joint in arm.joints.values()]
        gentle = any((joint.jerk or 0) < 20 * (joint.acceleration or 0) for joint in driven)
        if gentle and any(arm.workspace for arm in self.arms):
            raise ValueError(
                "with a workspace, jerk must be at least 20 × acceleration, or corners are cut"
            )
        if self.collisions.model_dump() != Collisions().model_dump() and not self.driven_arms:
            raise ValueError("collisions has no effect unless an arm has an output")
        if self.controller is None and self.driven_arms:
            raise ValueError(
                "an arm has an output, so say `controller: soft` or `controller: stiff`"
            )
        return self

    @property
    def framing(self) -> Framing:
        return Framing(self.prompt, self.layout)

    @property
    def camera_topics(self) -> dict[str, str]:
        """For each view that is not black, its topic without `/compressed`."""
        cameras = self.cameras.items()
        return {
            view: topic.removesuffix("/compressed") for view, topic in cameras if topic != BLACK
        }

    @property
    def driven_arms(self) -> list[Arm]:
        return [arm for arm in self.arms if arm.output != "none"]

    @property
    def driven_grippers(self) -> list[Gripper]:
        return [gripper for gripper in self.grippers if gripper.output != "none"]

    @property
    def driven_joints(self) -> dict[str, Joint]:
        return {name: joint for arm in self.driven_arms for name, joint in arm.joints.items()}

    @property
    def tracking_limits(self) -> list[float]:
        """For each driven joint. DROID's soft arm trails its commands by up to 0.28 rad."""
        default = 0.35 if self.controller == "soft" else 0.05
        return [joint.tracking_error or default for joint in self.driven_joints.values()]

    def arm_of(self, gripper: Gripper) -> Arm | None:
        """Grippers belong to the arms in the profile's order."""
        index = self.grippers.index(gripper)
        return self.arms[index] if index < len(self.arms) else None

    @property
    def keys(self) -> dict[str, dict[str, Joint]]:
        """The joints under each state key, in order: those of arms, then those of grippers."""
        keys: dict[str, dict[str, Joint]] = {}
        for arm in self.arms:
            keys.setdefault(arm.key, {}).update(arm.joints)
        for gripper in self.grippers:
            keys.setdefault(gripper.key, {})[gripper.joint] = gripper.units
        return keys

    @property
    def joint_names(self) -> list[str]:
        return [name for joints in self.keys.values() for name in joints]
