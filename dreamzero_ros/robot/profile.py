"""The robot profile's format. docs/profiles.md explains each key."""

from collections import Counter
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from dreamzero_ros.robot.fields import Number, RosName, Section
from dreamzero_ros.robot.parts import Arm, Collisions, Gripper, Joint
from dreamzero_ros.robot.timeouts import MAX_CHUNK_TIMEOUT, Timeouts, timeout_for
from dreamzero_ros.schema.embodiment import BLACK, Framing
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.observation import MAX_INSTRUCTION_LENGTH, MAX_KEPT_INSTRUCTIONS

__all__ = [
    "DROID_LAG",
    "FORMAT_VERSION",
    "MAX_CHUNK_TIMEOUT",
    "Arm",
    "Gripper",
    "Joint",
    "Profile",
    "timeout_for",
]

FORMAT_VERSION = 1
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
        """The prompt and the canvas's layout, where the profile overrides the embodiment's."""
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
        """The arms that have an output. The others are only observed."""
        return [arm for arm in self.arms if arm.output != "none"]

    @property
    def driven_grippers(self) -> list[Gripper]:
        return [gripper for gripper in self.grippers if gripper.output != "none"]

    @property
    def driven_joints(self) -> dict[str, Joint]:
        return {name: joint for arm in self.driven_arms for name, joint in arm.joints.items()}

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
