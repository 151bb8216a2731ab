"""Which pictures of an observation the model is given."""

from collections.abc import Mapping, Sequence

import numpy as np

from dreamzero_ros.policy.views import Stitcher
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION

BUFFERED_FRAMES = 4

_NINE_FROM_FOUR = (0, 0, 0, 1, 1, 2, 2, 3, 3)


def choose_pictures(
    stitcher: Stitcher,
    buffer: Sequence[np.ndarray],
    frames: Sequence[Mapping[str, np.ndarray]],
    restarting: bool,
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The frame buffer after this call, and the nine pictures to encode."""
    as_given = len(frames) == FRAMES_PER_OBSERVATION and not restarting
    if not as_given:
        frames = frames[-BUFFERED_FRAMES:] if buffer else frames[-1:]
    canvases = [stitcher.stitch(frame) for frame in frames]
    buffer = [*buffer, *canvases][-BUFFERED_FRAMES:]
    four = [buffer[0]] * (BUFFERED_FRAMES - len(buffer)) + buffer
    return buffer, canvases if as_given else [four[index] for index in _NINE_FROM_FOUR]
