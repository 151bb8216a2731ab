"""A few chunks' predicted video beside what the cameras saw next, as JPEG strips."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from dreamzero_ros.engine import Engine
from dreamzero_ros.evaluation.pages import at_width, jpeg_url
from dreamzero_ros.schema import Observation
from dreamzero_ros.schema.errors import RefusedError
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION

MAX_STRIPS = 8

_WIDTH = 280


@dataclass(frozen=True)
class Strip:
    """What the model saw for one chunk, what it predicted, and what came. Each is a data URL."""

    seen: str | None
    predicted: str | None
    real: str | None = None


@dataclass
class Film:
    """The strips of one bag, by the index of their chunk.

    Decoding costs about as much as a chunk, so ever fewer chunks are shown as a bag goes on.
    """

    strips: dict[int, Strip] = field(default_factory=dict)
    _stride: int = 1

    def add(
        self,
        index: int,
        observation: Observation,
        restart: bool,
        seen: np.ndarray | None,
        engine: Engine,
    ) -> None:
        """Take `engine`'s newest chunk. Its observation completes the strip before it."""
        videos = {view: np.asarray(video) for view, video in observation.images.items()}
        if index - 1 in self.strips and not restart:
            moments = range(2, FRAMES_PER_OBSERVATION, 2)
            real = [engine.stitch({v: video[i] for v, video in videos.items()}) for i in moments]
            strip = _jpeg([image for image in real if image is not None])
            self.strips[index - 1] = replace(self.strips[index - 1], real=strip)
        if index // self._stride >= MAX_STRIPS:
            self._stride *= 2
            self.strips = {i: strip for i, strip in self.strips.items() if i % self._stride == 0}
        if index % self._stride == 0:
            decode = engine.video_decoder()
            predicted = []
            with suppress(RefusedError):  # On a full GPU, the report goes without the video.
                predicted = list(decode()[1::2]) if decode else []
            self.strips[index] = Strip(_jpeg([] if seen is None else [seen]), _jpeg(predicted))


def _jpeg(images: list[np.ndarray]) -> str | None:
    if not images:
        return None
    return jpeg_url(np.hstack([at_width(image, _WIDTH) for image in images]))
