"""Refusing an observation that the model must not act on."""

from collections.abc import Collection, Mapping

import numpy as np

from dreamzero_ros.schema import Embodiment, InputError, Observation
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.observation import MAX_FRAMES, MAX_PICTURE_SIDE


def checked_frames(observation: Observation, embodiment: Embodiment) -> list[dict[str, np.ndarray]]:
    """For each frame, oldest first, the picture of each view."""
    _check_names("view", observation.images, embodiment.views)
    videos = {}
    for view in embodiment.views:
        try:
            given = np.asarray(observation.images[view])
        except ValueError as error:
            raise InputError(f"the frames of {view} differ in size; resize them") from error
        video = given[None] if given.ndim == 3 else given
        if video.dtype != np.uint8 or video.ndim != 4 or video.shape[3] != 3 or not video.size:
            raise InputError(
                f"{view} is {given.dtype} {list(given.shape)}; give uint8 RGB, H×W×3 or T×H×W×3"
            )
        if len(video) > MAX_FRAMES or max(video.shape[1:3]) > MAX_PICTURE_SIDE:
            raise InputError(
                f"{view} is {list(video.shape)}; give at most {MAX_FRAMES} frames "
                f"of at most {MAX_PICTURE_SIDE} pixels a side"
            )
        videos[view] = video
    if len({len(video) for video in videos.values()}) > 1:
        counts = listing(f"{view} has {len(video)}" for view, video in videos.items())
        raise InputError(f"give every view the same number of frames: {counts}")
    return [dict(zip(videos, frame, strict=True)) for frame in zip(*videos.values(), strict=True)]


def checked_state(observation: Observation, embodiment: Embodiment) -> dict[str, np.ndarray]:
    _check_names("state key", observation.state, embodiment.state_keys)
    state = {}
    for key, size in embodiment.state_keys.items():
        try:
            values = np.array(observation.state[key], dtype=np.float64).reshape(-1)
        except (TypeError, ValueError) as error:
            raise InputError(f"the state {key} is not numeric; give {size} numbers") from error
        if len(values) != size:
            raise InputError(f"the state {key} has {len(values)} values; give {size}")
        if not np.isfinite(values).all():
            raise InputError(f"the state {key} is {values}; every value must be finite")
        state[key] = values
    return state


def checked_numbers(given: object, name: str, most: float) -> np.ndarray:
    try:
        values = np.asarray(given)
    except (TypeError, ValueError):
        values = np.array(None)
    if values.dtype.kind not in "fiu" or not (abs(values.astype(float)) <= most).all():
        raise InputError(f"{name} must be an array of finite numbers within ±{most:g}")
    return values


def _check_names(kind: str, given: Mapping[str, object], wanted: Collection[str]) -> None:
    problems = [f"lacks the {kind} {name}" for name in wanted if name not in given]
    problems += [f"has the unknown {kind} {name}" for name in given if name not in wanted]
    if problems:
        raise InputError(f"the observation {listing(problems)}; give exactly {listing(wanted)}")
