"""A few chunks' predicted video beside what the cameras saw next, as JPEG strips."""

import base64
from contextlib import suppress
from dataclasses import dataclass, field

import cv2
import numpy as np

from dreamzero_ros.engine import Engine
from dreamzero_ros.evaluation.offline import Call
from dreamzero_ros.schema.errors import RefusedError
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION

MAX_STRIPS = 8

_WIDTH = 280


@dataclass
class Strip:
    """Each picture is base64."""

    seen: str | None
    predicted: str | None
    real: str | None = None


@dataclass
class Film:
    """Decoding costs about as much as a chunk, so ever fewer chunks are shown as a bag goes on."""

    strips: dict[int, Strip] = field(default_factory=dict)
    _stride: int = 1

    def add(self, index: int, call: Call, engine: Engine) -> None:
        videos = {view: np.asarray(video) for view, video in call.observation.images.items()}
        if (before := self.strips.get(index - 1)) and not call.request.restart:
            moments = range(2, FRAMES_PER_OBSERVATION, 2)
            real = [engine.stitch({v: video[i] for v, video in videos.items()}) for i in moments]
            before.real = _jpeg([picture for picture in real if picture is not None])
        if index // self._stride >= MAX_STRIPS:
            self._stride *= 2
            self.strips = {i: strip for i, strip in self.strips.items() if i % self._stride == 0}
        if index % self._stride == 0:
            decode, seen = engine.video_decoder(), call.chunk.picture
            predicted = []
            with suppress(RefusedError):  # On a full GPU, the report goes without the video.
                predicted = list(decode()[1::2]) if decode else []
            self.strips[index] = Strip(_jpeg([] if seen is None else [seen]), _jpeg(predicted))


def _jpeg(pictures: list[np.ndarray]) -> str | None:
    if not pictures:
        return None
    size = (_WIDTH, round(_WIDTH * pictures[0].shape[0] / pictures[0].shape[1]))
    row = np.hstack(
        [cv2.resize(picture, size, interpolation=cv2.INTER_AREA) for picture in pictures]
    )
    return base64.b64encode(cv2.imencode(".jpg", row[..., ::-1])[1].tobytes()).decode()
