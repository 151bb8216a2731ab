"""The keys of an arm that say what the model's values for it mean. docs/poses.md explains each."""

from typing import Annotated, Literal

from pydantic import AfterValidator, model_validator

from dreamzero_ros.robot.profile.fields import Positive, Section
from dreamzero_ros.utils import rotations

Kind = Literal["state", "action"]
StepFrame = Literal["base", "tip", "tip_adjoint", "values"]

ROTATION_CHOICES = (
    "euler_xyz or another order about fixed axes, intrinsic_xyz or another about moving ones, "
    "axis_angle, quaternion_xyzw, quaternion_wxyz, rotation_6d, rotation_6d_columns or matrix"
)


def _known_rotation(form: str) -> str:
    if form not in rotations.COMPONENTS:
        raise ValueError(f"give {ROTATION_CHOICES}")
    return form


_Rotation = Annotated[str, AfterValidator(_known_rotation)]
_Units = tuple[Positive, Positive]
"""The metres and the radians that a value of 1 stands for."""


class Convention(Section):
    """Whether an arm's state and actions are its joints or its hand's pose, and in what form."""

    action_space: Literal["joints", "pose", "pose_step"] = "joints"
    state_space: Literal["joints", "pose"] = "joints"
    rotation: _Rotation | None = None
    state_rotation: _Rotation | None = None
    rotation_key: str | None = None
    action_rotation_key: str | None = None
    step_frame: StepFrame | None = None
    step_units: _Units = (1, 1)
    pose_units: _Units = (1, 1)
    pose_origin: Literal["base", "start"] = "base"
    base_link: str | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> "Convention":
        has_steps = self.action_space == "pose_step"
        if self.has_poses and self.rotation is None:
            raise ValueError(f"say how the data writes a `rotation`: {ROTATION_CHOICES}")
        if has_steps and self.step_frame is None:
            raise ValueError("say in which frame the steps are: `step_frame: base` or `tip`")
        absolute = "pose" in (self.state_space, self.action_space)
        for needed, keys, is_there in (
            ("a pose in some space", ("rotation", "base_link"), self.has_poses),
            ("`pose` as a space", ("pose_units", "pose_origin"), absolute),
            ("`state_space: pose`", ("state_rotation", "rotation_key"), self.is_pose("state")),
            ("an action_space of poses", ("action_rotation_key",), self.is_pose("action")),
            ("`action_space: pose_step`", ("step_frame", "step_units"), has_steps),
        ):
            for key in keys:
                if not is_there and getattr(self, key) != Convention.model_fields[key].default:
                    raise ValueError(f"{key} has no effect without {needed}")
        for kind in self.pose_kinds:
            if rotations.size_of(self.form(kind)) != 3 and self.units(kind)[1] != 1:
                raise ValueError(f"{self.form(kind)} has no angles, so its unit must be 1")
        if self.step_frame in ("tip_adjoint", "values") and rotations.size_of(self.form()) != 3:
            raise ValueError(f"`step_frame: {self.step_frame}` needs a rotation of three angles")
        return self

    @property
    def pose_kinds(self) -> list[Kind]:
        kinds: tuple[Kind, ...] = ("state", "action")
        return [kind for kind in kinds if self.is_pose(kind)]

    @property
    def has_poses(self) -> bool:
        return bool(self.pose_kinds)

    def is_pose(self, kind: Kind) -> bool:
        """Whether the state or the actions are about the hand, be it as poses or as steps."""
        return (self.state_space if kind == "state" else self.action_space) != "joints"

    def is_step(self, kind: Kind) -> bool:
        return kind == "action" and self.action_space == "pose_step"

    def form(self, kind: Kind = "action") -> str:
        """How a rotation is written, as `utils.rotations` calls it."""
        return str(
            self.state_rotation if kind == "state" and self.state_rotation else self.rotation
        )

    def units(self, kind: Kind) -> _Units:
        return self.step_units if self.is_step(kind) else self.pose_units
