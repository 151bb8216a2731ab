"""The format of `record:=DIR`, and reading its observations. docs/recordings.md describes it."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from dreamzero_ros.data.bag import Bag
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.options import PolicyNodeOptions, SamplingOptions
from dreamzero_ros.schema.parameters import changed, parameters_of
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sensing import images
from dreamzero_ros.sensing.capture import Capture
from dreamzero_ros.sensing.inputs import Frame

FORMAT_VERSION = 3
"""Version 2 lacks each chunk's info and receipt. Version 1 lacks more, such as `settings`."""
AFTERMATH = 2 * SECOND
"""For how long the cameras are recorded after a task has ended."""

SETTINGS = "/dreamzero/recording/settings"
FRAMES = "/dreamzero/recording/frames/compressed"
OBSERVATION = "/dreamzero/recording/observation"
JOINTS = "/dreamzero/recording/joint_states"
CAMERAS = "/dreamzero/recording/cameras/compressed"
PREDICTED = "/dreamzero/recording/predicted/compressed"
LATENTS = "/dreamzero/recording/latents"
SETPOINTS = "/dreamzero/setpoints"
GRIPPER_GOALS = "/dreamzero/gripper_goals"
TRIAL = "/dreamzero/trial"
POLICY_STATUS = "/dreamzero/policy_status"
ACTION_CHUNK = "/dreamzero/action_chunk"
CHUNK_INFO = "/dreamzero/chunk_info"
CHUNK_RECEIPT = "/dreamzero/chunk_receipt"
MOTION_STATUS = "/dreamzero/motion_status"
DESCRIPTION = "/robot_description"
TF = "/tf"
TF_STATIC = "/tf_static"

TEXT = "std_msgs/msg/String"
"""The message type of `SETTINGS`, `OBSERVATION` and `TRIAL`, which all hold JSON."""

Model = TypeVar("Model", bound=BaseModel)


class _Versioned(BaseModel):
    """The one field that the settings have in every version of the format."""

    version: int


class RecordedSettings(_Versioned):
    """How the policy node was set up when it made a recording."""

    dreamzero_ros: str
    """The version of this package."""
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


def chunk_name(episode_id: int, sequence: int) -> str:
    """What a predicted image has as its `frame_id`."""
    return f"{episode_id}:{sequence}"


def read_settings(bag: Bag) -> RecordedSettings | None:
    """Return a recording's settings, or None for a bag that is not one of our recordings."""
    found = []
    for _, message, _ in bag.messages({SETTINGS: TEXT}):
        version = parse_json(_Versioned, message, bag).version
        if not 1 <= version <= FORMAT_VERSION:
            raise InputError(f"{bag.path} has format version {version}; update dreamzero_ros")
        found.append(parse_json(RecordedSettings, message, bag))
    if any((s.profile, s.sampling) != (found[0].profile, found[0].sampling) for s in found):
        raise InputError(f"{bag.path} holds runs with different settings; give one of its files")
    return found[0] if found else None


def sampling_varies(bag: Bag, first: RecordedSettings) -> bool:
    """Whether any call of a recording was sampled otherwise than the node began."""
    names = parameters_of(SamplingOptions)
    for _, message, _ in bag.messages({OBSERVATION: TEXT}):
        settings = parse_json(Observed, message, bag).settings
        if settings is None:  # Version 1 has none, and never varies.
            continue
        if {name: value for name, value in settings.items() if name in names} != first.sampling:
            return True
    return False


def read_captures(bag: Bag, binding: Binding) -> Iterator[Capture]:
    """Yield the capture of each call of the model in a recording, in order."""
    pending: list[Any] = []
    types = {SETTINGS: TEXT, OBSERVATION: TEXT, FRAMES: "sensor_msgs/msg/CompressedImage"}
    for topic, message, _ in bag.messages(types):
        if topic == FRAMES:
            images.check(message)
            pending.append(message)
            continue
        if topic == OBSERVATION:
            observed = parse_json(Observed, message, bag)
            frames = _frames(observed, pending, binding.profile, bag)
            yield Capture(binding, frames=frames, **observed.model_dump(exclude={"frames"}))
        pending = []


def _frames(
    observed: Observed, images: list[Any], profile: Profile, bag: Bag
) -> Mapping[str, list[Frame]]:
    """Sort one observation's images into views, and check that it fits the profile."""
    frames = {}
    for view, topic in profile.camera_topics.items():
        own = [image for image in images if image.header.frame_id == view]
        stamps = observed.frames.get(view)
        if not stamps or len(own) != len(stamps):
            raise InputError(f"{bag.path} lacks images of {view}; use its own robot profile")
        frames[view] = [Frame(topic, *pair) for pair in zip(stamps, own, strict=True)]
    if not set(profile.joint_names) <= observed.positions.keys():
        raise InputError(f"{bag.path} has other joints; use its own robot profile")
    return frames


def parse_json(kind: type[Model], message: Any, bag: Bag) -> Model:
    """Read the JSON in one of a recording's text messages."""
    try:
        return kind.model_validate_json(message.data)
    except ValidationError as error:
        raise InputError(f"{bag.path} is damaged: {str(error)[:500]}") from error
