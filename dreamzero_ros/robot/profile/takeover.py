"""The section of a profile that names an operator's devices. docs/takeover.md explains each key."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from dreamzero_ros.robot.profile.fields import Number, Positive, RosName, Section, no_bool
from dreamzero_ros.robot.profile.parts import Arm, Gripper
from dreamzero_ros.schema.errors import listing

NO_GRIPPER = "none"
"""As a device's `gripper`: the operator leaves it as it is."""
_TWIST_SPEED = (0.1, 0.5)


def _topic_alone(value: object) -> object:
    return {"topic": value} if isinstance(value, str) else value


class Button(Section):
    """A Bool's topic, or with `button` one of a Joy's buttons."""

    topic: RosName
    button: Annotated[int, BeforeValidator(no_bool), Field(ge=0, lt=1024)] | None = None


class LeaderGripper(Section):
    """A leader's joint that stands for the gripper, with its ends in the leader's units."""

    joint: str
    open: Number
    closed: Number

    @model_validator(mode="after")
    def _has_a_stroke(self) -> "LeaderGripper":
        if self.open == self.closed:
            raise ValueError("open and closed must differ")
        return self


def _form_of_grip(value: object) -> str:
    if str(value).lower() == NO_GRIPPER:
        return "<none>"
    is_joint = isinstance(value, dict) and "topic" not in value
    return "<joint>" if is_joint or isinstance(value, LeaderGripper) else "<button>"


_Button = Annotated[Button, BeforeValidator(_topic_alone)]
_Grip = Annotated[
    Annotated[Literal["none"], BeforeValidator(lambda _: NO_GRIPPER), Tag("<none>")]
    | Annotated[LeaderGripper, Tag("<joint>")]
    | Annotated[_Button, Tag("<button>")],
    Discriminator(_form_of_grip),
]


class Device(Section):
    """What an operator moves one arm with: a leader arm's joints, or a twist of the hand."""

    leader: RosName | None = None
    joints: tuple[str, ...] | None = None
    scale: tuple[Number, ...] | None = None
    twist: RosName | None = None
    speed: tuple[Annotated[Positive, Field(le=2)], Annotated[Positive, Field(le=6)]] = _TWIST_SPEED
    """The metres and the radians a second, for a twist of length 1 or more."""
    frame: str | None = None
    gripper: _Grip | None = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> "Device":
        if (self.leader is None) == (self.twist is None):
            raise ValueError(
                "give either `leader`, a JointState's topic, or a TwistStamped's `twist`"
            )
        if self.twist and (self.joints or self.scale or isinstance(self.gripper, LeaderGripper)):
            raise ValueError("joints, scale and a gripper's joint have no effect without a leader")
        if self.leader and (self.frame or self.speed != _TWIST_SPEED):
            raise ValueError("speed and frame have no effect without a twist")
        return self

    def check(self, arm: Arm, gripper: Gripper | None) -> None:
        """Raise ValueError unless it can move this arm and its driven gripper."""
        for key, values in (("joints", self.joints), ("scale", self.scale)):
            if values is not None and len(values) != len(arm.joints):
                raise ValueError(
                    f"takeover: give `{key}` a value for each of {listing(arm.joints, 64)}"
                )
        if self.twist and arm.tip_link is None:
            raise ValueError(f"takeover: {self.twist} moves a hand, so give its arm a tip_link")
        if self.twist and gripper and self.gripper is None:
            raise ValueError(
                f"takeover: give {gripper.joint} a button, as in "
                f"`gripper: {{topic: joy, button: 0}}`, or write `gripper: {NO_GRIPPER}`"
            )
        if gripper is None and self.gripper not in (None, NO_GRIPPER):
            raise ValueError("takeover: `gripper` has no effect, since none of that arm is driven")


class TakeoverDevices(Section):
    """The pedal, and a device for each driven arm in the profile's order."""

    pedal: _Button
    devices: Annotated[tuple[Device, ...], Field(min_length=1)]

    def check(
        self, arms: Sequence[tuple[Arm, Gripper | None]], joint_state_topics: Sequence[str]
    ) -> None:
        """Raise ValueError unless they fit these driven arms, each with its driven gripper."""
        if len(self.devices) != len(arms):
            raise ValueError(f"takeover needs a device for each of the {len(arms)} driven arms")
        for device, (arm, gripper) in zip(self.devices, arms, strict=True):
            device.check(arm, gripper)
        own = {topic.lstrip("/") for topic in joint_state_topics}
        for device in self.devices:
            if device.leader and device.leader.lstrip("/") in own:
                raise ValueError(
                    f"takeover: the arm would follow its own joints on {device.leader}; give the "
                    "leader a topic of its own"
                )
        buttons = [self.pedal, *(d.gripper for d in self.devices if isinstance(d.gripper, Button))]
        if len(set(buttons)) < len(buttons):
            raise ValueError("takeover: give the pedal and each gripper a button of its own")
        kinds = {(b.topic, "Bool" if b.button is None else "Joy") for b in buttons}
        kinds |= {
            (d.leader or str(d.twist), "leader" if d.leader else "twist") for d in self.devices
        }
        if len({topic for topic, _ in kinds}) < len(kinds):
            raise ValueError("takeover: a topic has one type, so give each device its own")
