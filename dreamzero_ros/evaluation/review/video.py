"""A trial's video: the cameras, and beside them what the model received and predicted."""

import io
import math
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

import cv2
import numpy as np

from dreamzero_ros.data.chunks import RecordedChunk
from dreamzero_ros.data.episode import Camera
from dreamzero_ros.data.series import around
from dreamzero_ros.data.video import write_video
from dreamzero_ros.schema import InputError

_CELL = (320, 200)
"""The width and height into which each camera is fitted."""
_CANVAS = (364, 200)
"""The same for the model's input, and for its prediction."""
_BACKGROUND = 24
_STALE_AFTER = 1.0
"""An image that is more seconds old is dimmed and says so, or a dead camera would look still."""
_RATES = (5, 15)
"""The least and the most frames a second."""
# VP8 needs no licence, so a browser does not depend on the system for it, as it may for H.264.
_VP8 = {"deadline": "realtime", "cpu-used": "8", "crf": "10", "b": "700k", "g": "30"}

_Image = Callable[[], np.ndarray]


class Canvases(NamedTuple):
    """A chunk's images as JPEG files of one size. Those that are not known are empty."""

    received: bytes
    predicted: list[bytes]


class VideoComposer:
    """Composes a trial's images for any moment."""

    def __init__(self, cameras: Mapping[str, Camera], chunks: Sequence[RecordedChunk]) -> None:
        self._cameras = cameras
        self._chunks = chunks
        self._canvases: list[Canvases] = []
        self._observed = [chunk.observed for chunk in chunks]
        self._predictions = _schedule(chunks)
        self._times = [time for time, *_ in self._predictions]
        self._columns = math.ceil(math.sqrt(len(cameras)))
        self._rows = math.ceil(len(cameras) / self._columns)
        self._camera = lru_cache(2 * len(cameras))(self._fitted_camera)

    def canvases(self, index: int) -> Canvases:
        """Those of a chunk. They are read in order and kept, since going back in a bag is slow."""
        for chunk in self._chunks[len(self._canvases) : index + 1]:
            received: list[_Image] = (
                [partial(_side_by_side, chunk.received)] if chunk.received else []
            )
            files = [_jpeg(_letterboxed(each, _CANVAS)) for each in (*received, *chunk.predicted)]
            self._canvases.append(Canvases(files.pop(0) if received else b"", files))
        return self._canvases[index]

    def cameras(self, time: float) -> np.ndarray:
        """The newest image of each camera at this time, in a grid."""
        cells = [self._cell(view, time) for view in self._cameras]
        cells += [_blank(_CELL)] * (self._columns * self._rows - len(cells))
        starts = range(0, len(cells), self._columns)
        return np.vstack([np.hstack(cells[start : start + self._columns]) for start in starts])

    def rate(self, start: float, end: float) -> int:
        """The frames a second of a video of this time."""
        shown = (times[around(times, start, end)] for times, _ in self._cameras.values())
        spacings = [np.median(np.diff(times)) for times in shown if len(times) > 1]
        return int(np.clip(round(1 / min(spacings, default=1)), *_RATES))

    def video(self, start: float, end: float) -> bytes:
        """A WebM file, whose time 0 is `start`."""
        rate = self.rate(start, end)
        content = io.BytesIO()
        frames = self._frames(start, end, rate)
        # Its threads spin while they wait for each other, which on a busy computer is long.
        write_video(content, "webm", "libvpx", _VP8, rate, frames, threads=1)
        return content.getvalue()

    def _frames(self, start: float, end: float, rate: int) -> Iterator[np.ndarray]:
        for index in range(max(1, math.ceil((end - start) * rate))):
            time = start + (index + 1) / rate  # A frame has all that comes while it is shown.
            frame = self.cameras(time)
            if self._chunks:
                sides = frame, np.vstack([self._received(time), self._predicted(time)])
                height = max(map(len, sides))
                frame = np.hstack([_padded(side, height) for side in sides])
            yield frame

    def _received(self, time: float) -> np.ndarray:
        index = bisect(self._observed, time) - 1
        return _decoded(self.canvases(index).received if index >= 0 else b"", "no input")

    def _predicted(self, time: float) -> np.ndarray:
        files: list[bytes] = []
        if begun := bisect(self._times, time):
            _, index, place = self._predictions[begun - 1]
            files = self.canvases(index).predicted[place:]
        return _decoded(files[0] if files else b"", "no prediction")

    def _cell(self, view: str, time: float) -> np.ndarray:
        times = self._cameras[view].times
        index = int(np.searchsorted(times, time, "right")) - 1
        if index < 0:
            return _captioned(_blank(_CELL), "no image")
        image = self._camera(view, index)
        age = time - times[index]
        return _captioned(image // 2, f"{age:.0f} s old") if age > _STALE_AFTER else image

    def _fitted_camera(self, view: str, index: int) -> np.ndarray:
        return _letterboxed(lambda: self._cameras[view].image(index), _CELL)


def _schedule(chunks: Sequence[RecordedChunk]) -> list[tuple[float, int, int]]:
    """From when which chunk's which image is shown: as the arm nears the row that it predicts."""
    schedule: list[tuple[float, int, int]] = []
    for index, chunk in enumerate(chunks):
        count = len(chunk.predicted)
        middles = (np.arange(count) + 0.5) * chunk.rows / count if count else np.zeros(1)
        times = chunk.times_of(middles).tolist()
        while schedule and schedule[-1][0] >= times[0]:  # This chunk took over before that.
            schedule.pop()
        schedule += [(time, index, place) for place, time in enumerate(times)]
    return schedule


def _side_by_side(read: Callable[[], list[np.ndarray]]) -> np.ndarray:
    """A canvas is one image. A call's own views, which stand in for it, are put in two columns."""
    images = read()
    if len(images) == 1:
        return images[0]
    cells = [_letterboxed(image.copy, _CELL) for image in images] + [_blank(_CELL)]
    return np.vstack([np.hstack(cells[first : first + 2]) for first in range(0, len(images), 2)])


def _jpeg(image: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()


@lru_cache(4)
def _decoded(jpeg: bytes, if_empty: str) -> np.ndarray:
    if not jpeg:
        return _captioned(_blank(_CANVAS), if_empty)
    return np.asarray(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR))[..., ::-1]


def _padded(image: np.ndarray, height: int) -> np.ndarray:
    return np.vstack([image, _blank((image.shape[1], height - len(image)))])


def _letterboxed(decode: _Image, size: tuple[int, int]) -> np.ndarray:
    cell = _blank(size)
    with suppress(InputError):
        image = decode()
        scale = min(size[0] / image.shape[1], size[1] / image.shape[0])
        width, height = (max(1, round(scale * side)) for side in image.shape[1::-1])
        left, top = (size[0] - width) // 2, (size[1] - height) // 2
        cell[top : top + height, left : left + width] = cv2.resize(image, (width, height))
        return cell
    return _captioned(cell, "damaged image")


def _blank(size: tuple[int, int]) -> np.ndarray:
    return np.full((size[1], size[0], 3), _BACKGROUND, np.uint8)


def _captioned(image: np.ndarray, text: str) -> np.ndarray:
    font = cv2.FONT_HERSHEY_SIMPLEX
    return cv2.putText(image, text, (10, 28), font, 0.7, (255, 255, 255), 1, cv2.LINE_AA)
