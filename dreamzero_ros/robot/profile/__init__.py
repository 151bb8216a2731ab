"""The robot profile's format. docs/profiles.md explains each key."""

from collections import Counter
from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from dreamzero_ros.robot.profile.fields import Number, RosName, Section
from dreamzero_ros.robot.profile.parts import LEAST_JERK, Arm, Camera, Collisions, Gripper, Joint
from dreamzero_ros.robot.profile.timeouts import Timeouts
from dreamzero_ros.schema.embodiment import BLACK, Framing
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.observation import MAX_INSTRUCTION_LENGTH, MAX_KEPT_INSTRUCTIONS
from dreamzero_ros.utils.images import Orientation

__all__ = ["DROID_LAG", "FORMAT_VERSION", "Arm", "Gripper", "Joint", "Profile"]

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
    def _order_is_whole(self) -> "Profile":
        members = self._grouped(self._action_key) | self._grouped(lambda part: part.key)
        for key, names in (self.order or {}).items():
            if key not in members:
                raise ValueError(f"order names the key {key}; the keys are {listing(members)}")
            if sorted(names) != sorted(members[key]):
                joints = listing(members[key], 64)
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
    def driven_grippers(self) -> list[Gripper]:
        return [gripper for gripper in self.grippers if gripper.output != "none"]

    @property
    def driven_joints(self) -> dict[str, Joint]:
        return {name: joint for arm in self.driven_arms for name, joint in arm.joints.items()}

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

    def grippers_in(self, arm: Arm) -> list[Gripper]:
        """Those that share an arm's controller, in which they follow its joints."""
        shared = (gripper for gripper in self.grippers if gripper.output == "arm_controller")
        return [gripper for gripper in shared if gripper.name == arm.controller_name]

    @property
    def keys(self) -> dict[str, dict[str, Joint]]:
        """The joints under each state key, in the model's order."""
        groups = self._grouped(lambda part: part.key)
        return {key: self._ordered(key, joints) for key, joints in groups.items()}

    @property
    def action_keys(self) -> dict[str, dict[str, Joint]]:
        """The joints under each action key. Without an `order`, theirs is that of the state."""
        names = self.joint_names
        return {
            key: self._ordered(key, {name: joints[name] for name in names if name in joints})
            for key, joints in self._grouped(self._action_key).items()
        }

    @property
    def joint_names(self) -> list[str]:
        return [name for joints in self.keys.values() for name in joints]

    def _action_key(self, part: Arm | Gripper) -> str:
        """A part's own action key, or that of a part that shares its state key, or the latter."""
        parts: tuple[Arm | Gripper, ...] = (part, *self.arms, *self.grippers)
        given = (other.action_key for other in parts if other.key == part.key)
        return next(filter(None, given), part.key)

    def _grouped(self, key_of: Callable[[Arm | Gripper], str]) -> dict[str, dict[str, Joint]]:
        """The joints under each key: those of arms, then those of grippers."""
        groups: dict[str, dict[str, Joint]] = {}
        for arm in self.arms:
            groups.setdefault(key_of(arm), {}).update(arm.joints)
        for gripper in self.grippers:
            groups.setdefault(key_of(gripper), {})[gripper.joint] = gripper.units
        return groups

    def _ordered(self, key: str, joints: dict[str, Joint]) -> dict[str, Joint]:
        names = (self.order or {}).get(key, ())
        return {name: joints[name] for name in names if name in joints} | joints
