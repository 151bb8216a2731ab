"""A few chunks' predicted video beside what the cameras saw next, each as a row of images."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from dreamzero_ros.engine import Engine
from dreamzero_ros.evaluation.html import jpeg_url
from dreamzero_ros.schema import Observation
from dreamzero_ros.schema.errors import RefusedError
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION

MAX_PREVIEWS = 8

_WIDTH = 280


@dataclass
class Preview:
    """What the model saw for one chunk, what it predicted, and what came. Each is a data URL."""

    seen: str
    predicted: str
    real: str = ""


class Previews:
    """Decoding costs about as much as a chunk, so ever fewer are shown as a source goes on."""

    def __init__(self) -> None:
        self.by_chunk: dict[int, Preview] = {}
        self._index = -1
        self._stride = 1

    def add(
        self, observation: Observation, restart: bool, seen: np.ndarray | None, engine: Engine
    ) -> None:
        """Take `engine`'s newest chunk. Its observation completes the preview before it."""
        videos = {view: np.asarray(video) for view, video in observation.images.items()}
        if self._index in self.by_chunk and not restart:
            moments = range(2, FRAMES_PER_OBSERVATION, 2)
            real = [engine.stitch({v: video[i] for v, video in videos.items()}) for i in moments]
            self.by_chunk[self._index].real = jpeg_url(real, _WIDTH)
        self._index += 1
        if self._index // self._stride >= MAX_PREVIEWS:
            self._stride *= 2
            self.by_chunk = {i: own for i, own in self.by_chunk.items() if i % self._stride == 0}
        if self._index % self._stride == 0:
            decode = engine.video_decoder()
            predicted = []
            with suppress(RefusedError):  # On a full GPU, the report goes without the video.
                predicted = list(decode()[1::2]) if decode else []
            urls = jpeg_url([seen], _WIDTH), jpeg_url(predicted, _WIDTH)
            self.by_chunk[self._index] = Preview(*urls)
