"""How a trainer prepared a robot's data: by DreamZero's conf.yaml, or by RLinf's fixed rules."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from dreamzero_ros.model.config import Side
from dreamzero_ros.model.files import parse
from dreamzero_ros.schema import CheckpointError

# The others convert types or augment, and change nothing at inference.
_USED = ("VideoCrop", "VideoResize", "StateActionTransform", "ConcatTransform")
_IGNORED = (
    "VideoToTensor",
    "VideoToNumpy",
    "VideoColorJitter",
    "StateActionToTensor",
    "VideoRandomGrayscale",
    "VideoRandomPosterize",
    "DreamTransform",
)


class Preprocessing(BaseModel):
    """The settings of all of one embodiment's transforms, gathered in one place."""

    scale: Annotated[float, Field(gt=0, le=1)] = 1.0
    height: Side
    width: Side
    normalization_modes: dict[str, str]
    target_rotations: dict[str, str] = {}
    video_concat_order: Annotated[list[str], Field(min_length=1, max_length=9)]
    state_concat_order: Annotated[list[str], Field(min_length=1, max_length=256)]
    action_concat_order: Annotated[list[str], Field(min_length=1, max_length=256)]
    side_by_side: bool = False
    """Whether the views lie in one row of the canvas, in place of DreamZero's grid."""


class _TransformStep(BaseModel, extra="allow"):
    """One transform in conf.yaml."""

    target: str = Field("", alias="_target_")
    normalization_modes: dict[str, str] | None = None
    target_rotations: dict[str, str] | None = None


class _Steps(BaseModel):
    """One embodiment's entry under `transforms` in conf.yaml."""

    transforms: list[_TransformStep]


def merge_transforms(entry: object, origin: str) -> Preprocessing:
    """Merge the settings of a list of transforms, and refuse any that inference cannot repeat."""
    settings: dict[str, Any] = {}
    modes: dict[str, str] = {}
    targets: dict[str, str] = {}
    for step in parse(_Steps, entry, origin).transforms:
        label = step.target.rpartition(".")[2]
        if label in _USED:
            settings |= {key: value for key, value in step if value is not None}
            modes |= step.normalization_modes or {}
            targets |= step.target_rotations or {}
        elif label not in _IGNORED:
            raise CheckpointError(f"{origin} uses {label} in a way that is not supported")
    settings |= {"normalization_modes": modes, "target_rotations": targets}
    return parse(Preprocessing, settings, origin)


def _rlinf(
    views: list[str], states: list[str], actions: list[str], size: tuple[int, int], in_row: bool
) -> Preprocessing:
    states = [f"state.{key}" for key in states]
    actions = [f"action.{key}" for key in actions]
    return Preprocessing(
        scale=0.95,
        height=size[0],
        width=size[1],
        normalization_modes=dict.fromkeys(states + actions, "q99"),
        video_concat_order=views,
        state_concat_order=states,
        action_concat_order=actions,
        side_by_side=in_row,
    )


_DROID_VIEWS = ["exterior_image_1_left", "exterior_image_2_left", "wrist_image_left"]
_DROID_KEYS = ["joint_position", "gripper_position"]
_TWO_VIEWS = _rlinf(["image", "wrist_image"], ["state"], ["actions"], (256, 256), in_row=True)

RLINF_PREPROCESSING = {
    "oxe_droid": _rlinf(_DROID_VIEWS, _DROID_KEYS, _DROID_KEYS, (176, 320), in_row=False),
    "libero_sim": _TWO_VIEWS,
    "franka_pnp": _TWO_VIEWS,
}
"""RLinf has these in its code, by tag, and saves them in no file."""
