"""The format of `record:=DIR`, which docs/recordings.md describes."""

from dataclasses import fields
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from dreamzero_ros.data.bag import Bag
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.options import PolicyNodeOptions, SamplingOptions
from dreamzero_ros.schema.parameters import changed
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sensing.capture import Capture
from dreamzero_ros.sensing.topics import COMPRESSED_IMAGE, JOINT_STATE, TEXT
from dreamzero_ros.utils.validation import Model

FORMAT_VERSION = 3
"""Version 2 lacks the events, and each chunk's info, receipt, canvas and surprise."""
AFTERMATH = 2 * SECOND
"""For how long the cameras are recorded after a task has ended."""

SETTINGS = "/dreamzero/recording/settings"
FRAMES = "/dreamzero/recording/frames/compressed"
OBSERVATION = "/dreamzero/recording/observation"
JOINTS = "/dreamzero/recording/joint_states"
CAMERAS = "/dreamzero/recording/cameras/compressed"
PREDICTED = "/dreamzero/recording/predicted/compressed"
MODEL_INPUT = "/dreamzero/recording/model_input/compressed"
LATENTS = "/dreamzero/recording/latents"
SETPOINTS = "/dreamzero/setpoints"
GRIPPER_GOALS = "/dreamzero/gripper_goals"
TRIAL = "/dreamzero/trial"
POLICY_STATUS = "/dreamzero/policy_status"
ACTION_CHUNK = "/dreamzero/action_chunk"
CHUNK_INFO = "/dreamzero/chunk_info"
CHUNK_RECEIPT = "/dreamzero/chunk_receipt"
SURPRISE = "/dreamzero/surprise"
MOTION_STATUS = "/dreamzero/motion_status"
EVENTS = "/dreamzero/events"
DESCRIPTION = "/robot_description"
TF = "/tf"
TF_STATIC = "/tf_static"

TYPES = {
    **dict.fromkeys((SETTINGS, OBSERVATION, DESCRIPTION, TRIAL), TEXT),
    **dict.fromkeys((FRAMES, CAMERAS, PREDICTED, MODEL_INPUT), COMPRESSED_IMAGE),
    **dict.fromkeys((JOINTS, SETPOINTS, GRIPPER_GOALS), JOINT_STATE),
    **dict.fromkeys((TF, TF_STATIC), "tf2_msgs/msg/TFMessage"),
    LATENTS: "std_msgs/msg/Float32MultiArray",
    ACTION_CHUNK: "dreamzero_ros/msg/ActionChunk",
    CHUNK_INFO: "dreamzero_ros/msg/ChunkInfo",
    CHUNK_RECEIPT: "dreamzero_ros/msg/ChunkReceipt",
    SURPRISE: "dreamzero_ros/msg/Surprise",
    MOTION_STATUS: "dreamzero_ros/msg/MotionStatus",
    POLICY_STATUS: "dreamzero_ros/msg/PolicyStatus",
    EVENTS: "dreamzero_ros/msg/Event",
}


class _Versioned(BaseModel):
    """The one field that the settings have in every version of the format."""

    version: int


class RecordedSettings(_Versioned):
    """How the policy node was set up when it made a recording."""

    dreamzero_ros: str
    """The version of this package."""
    run: str = ""
    """The same in all files of one run of the node. Before version 3, a run had one file."""
    profile: Profile
    sampling: dict[str, str | int | float]
    """The sampling options that were not at their defaults at the start."""
    parameters: dict[str, str | bool | int | float]
    """All of the node's parameters, for a person to read."""


class Observed(BaseModel):
    """A `Capture` as it is recorded. Its images come just before it in the bag, view by view."""

    model_config = ConfigDict(allow_inf_nan=False)

    moment: int
    stamp: int
    episode_id: int
    sequence: int
    instruction_id: int
    instruction: str
    restart: bool
    positions: dict[str, float]
    start: dict[str, float] | None = None
    frames: Annotated[dict[str, list[int]], Field(min_length=1)]
    """The stamps of each view's images."""
    settings: dict[str, str | int | float] | None = None

    @classmethod
    def of(cls, capture: Capture, options: PolicyNodeOptions) -> "Observed":
        values = {field.name: getattr(capture, field.name) for field in fields(capture)}
        stamps = {view: [frame.stamp for frame in part] for view, part in capture.frames.items()}
        others = {"server": options.server, "black_views": options.black_views}
        settings = changed(options, SamplingOptions)
        settings |= {name: value for name, value in others.items() if value}
        return cls.model_validate(values | {"frames": stamps, "settings": settings})


class File(NamedTuple):
    """One file of a recording, with the settings of its run."""

    bag: Bag
    settings: RecordedSettings

    @property
    def cameras(self) -> str:
        """The topic of its cameras. Version 1 has no images but the model's own."""
        return CAMERAS if self.bag.has(CAMERAS) else FRAMES

    def observed(self, message: Any) -> Observed:
        observed = _parse(Observed, message, self.bag)
        if observed.settings is None:  # In version 1 they never changed.
            observed.settings = self.settings.sampling
        return observed


def read_settings(bag: Bag) -> RecordedSettings | None:
    """Return the first settings in a recording's file, or None if it has none."""
    found = []
    for _, message, _ in bag.messages({SETTINGS: TEXT}):
        version = _parse(_Versioned, message, bag).version
        if not 1 <= version <= FORMAT_VERSION:
            raise InputError(f"{bag.path} has format version {version}; update dreamzero_ros")
        found.append(_parse(RecordedSettings, message, bag))
    if any(settings.profile != found[0].profile for settings in found):
        raise InputError(f"{bag.path} holds runs with different profiles; give them as they were")
    return found[0] if found else None


def _parse(kind: type[Model], message: Any, bag: Bag) -> Model:
    try:
        return kind.model_validate_json(message.data)
    except ValidationError as error:
        raise InputError(f"{bag.path} is damaged: {str(error)[:500]}") from error
