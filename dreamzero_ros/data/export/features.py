"""The columns and cameras of a data set: those of a new one, and whether another's fit."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from dreamzero_ros.data.lerobot.data_set import DataSet
from dreamzero_ros.data.lerobot.meta import Feature
from dreamzero_ros.robot.binding import SAME_RATE
from dreamzero_ros.robot.profile import Joint, Profile
from dreamzero_ros.schema.errors import InputError, listing

STATE = "observation.state"
ACTION = "action"
INTERVENTION = "intervention"
TASK = "annotation.task"
INDICES = ("frame_index", "episode_index", "index", "task_index")
# Training reads single frames, so key frames are close together.
ENCODERS = {
    "h264": ("libx264", {"crf": "16", "g": "8", "bf": "0", "preset": "fast"}),
    "hevc": ("libx265", {"crf": "18", "g": "8", "x265-params": "bframes=0:log-level=error"}),
    "av1": ("libsvtav1", {"crf": "22", "g": "2", "preset": "10"}),
}
"""For each codec, FFmpeg's encoder and its options."""

_ANNOTATIONS = (
    "task",
    "language.action_text",
    "language.language_instruction",
    "language.language_instruction_2",
    "language.language_instruction_3",
)
"""The keys under which DreamZero's configurations look for the instruction."""

Groups = Mapping[str, Mapping[str, Joint]]


def vectors_of(profile: Profile) -> dict[str, Groups]:
    return {STATE: profile.keys, ACTION: profile.action_keys}


def camera_key(view: str) -> str:
    if "/" in view:
        raise InputError(f"the view {view} cannot name a folder; rename it in the profile")
    return f"observation.images.{view}"


def new_features(
    profile: Profile, sizes: Mapping[str, tuple[int, int]], fps: float, with_text: bool
) -> dict[str, Any]:
    """`sizes` has each view's width and height. `with_text` gives the instruction a column."""
    features: dict[str, Any] = {}
    for column, groups in vectors_of(profile).items():
        names = [name for joints in groups.values() for name in joints]
        features[column] = {"dtype": "float32", "shape": [len(names)], "names": names}
    for view, (width, height) in sizes.items():
        facts: dict[str, object] = {"height": height, "width": width, "channels": 3, "fps": fps}
        facts |= {"codec": "h264", "pix_fmt": "yuv420p", "is_depth_map": False}
        features[camera_key(view)] = {
            "dtype": "video",
            "shape": [height, width, 3],
            "names": ["height", "width", "channel"],
            "info": {f"video.{name}": value for name, value in facts.items()},
        }
    scalars = {TASK: "string"} if with_text else {}
    scalars |= {INTERVENTION: "bool", "timestamp": "float32"} | dict.fromkeys(INDICES, "int64")
    for column, dtype in scalars.items():
        features[column] = {"dtype": dtype, "shape": [1], "names": None}
    return features


def new_modality(profile: Profile, with_text: bool) -> dict[str, Any]:
    """The modality.json that DreamZero's trainer reads."""
    spans = {
        kind: {
            key: {"original_key": column, "start": start, "end": end, "dtype": "float32"}
            for key, start, end in _spans(groups)
        }
        for kind, (column, groups) in zip(
            ("state", "action"), vectors_of(profile).items(), strict=True
        )
    }
    task = {"original_key": TASK if with_text else "task_index"}
    return spans | {
        "video": {view: {"original_key": camera_key(view)} for view in profile.cameras},
        "annotation": dict.fromkeys(_ANNOTATIONS, task),
    }


def cameras_in(data_set: DataSet, profile: Profile) -> dict[str, str]:
    """The data set's camera for each view. A black view needs none."""
    named = {view: part.original_key for view, part in data_set.modality.video.items()}
    keys = {view: named.get(view) or camera_key(view) for view in profile.cameras}
    features = data_set.info.features
    return {v: key for v, key in keys.items() if v in profile.camera_topics or key in features}


def video_format(feature: Feature) -> tuple[tuple[int, int], str, str]:
    """A camera's width and height, its codec and its format of pixels."""
    facts = feature.info if isinstance(feature.info, dict) else {}
    sides = feature.shape[1:] if feature.shape[:1] == [3] else feature.shape[:2]
    height, width, *_ = *sides, 0, 0
    return (width, height), facts.get("video.codec", "h264"), facts.get("video.pix_fmt", "yuv420p")


def misfits(data_set: DataSet, profile: Profile, columns: list[str]) -> Iterator[str]:
    """Say how a data set whose tables have these `columns` differs from this robot's episodes."""
    features = data_set.info.features
    if not math.isclose(data_set.info.rate, profile.control_rate, rel_tol=SAME_RATE):
        yield f"it has {data_set.info.rate:g} rows a second, and the robot {profile.control_rate:g}"
    cameras = cameras_in(data_set, profile).values()
    known = {STATE, ACTION, INTERVENTION, "timestamp", *INDICES, *cameras}
    theirs = dict.fromkeys([*features, *columns])
    if unknown := [n for n in theirs if n not in known and not n.startswith("annotation.")]:
        yield f"the robot has no {listing(unknown)}"
    if lacking := [name for name in (STATE, ACTION, *cameras) if name not in features]:
        yield f"it lacks {listing(lacking)}"
    for key in (key for key in cameras if key in features):
        size, codec, pixels = video_format(features[key])
        if features[key].dtype != "video":
            yield f"{key} is not stored as videos"
        elif (
            codec not in ENCODERS
            or pixels != "yuv420p"
            or not all(size)
            or any(s % 2 for s in size)
        ):
            yield f"{key} is not yuv420p of an even size, in one of {listing(ENCODERS)}"
    parts = data_set.modality.state, data_set.modality.action
    for (column, groups), places in zip(vectors_of(profile).items(), parts, strict=True):
        if column in features:
            yield from _misfits_of_vector(column, features[column], groups)
        for key, start, end in _spans(groups):
            if key in places and (places[key].start, places[key].end or end) != (start, end):
                yield f"its modality.json has {key} elsewhere than at {start} to {end} of {column}"


def _misfits_of_vector(column: str, feature: Feature, groups: Groups) -> Iterator[str]:
    """Other names may mean the same joints, as `motor_0` does. Ours in other places cannot."""
    ours = [name for joints in groups.values() for name in joints]
    theirs = [name.removesuffix(".pos") for name in feature.value_names]
    if feature.shape != [len(ours)]:
        yield f"its {column} has the shape {feature.shape}, and the robot's {len(ours)} values"
    elif any(name in ours and name != own for name, own in zip(theirs, ours, strict=False)):
        yield f"its {column} is {listing(theirs, 64)}, and the robot's {listing(ours, 64)}"


def _spans(groups: Groups) -> Iterator[tuple[str, int, int]]:
    start = 0
    for key, joints in groups.items():
        yield key, start, start + len(joints)
        start += len(joints)
