"""A trial's video: the cameras, and beside them what the model predicted for the same moment."""

import io
import math
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

import cv2
import numpy as np

from dreamzero_ros.data.chunks import RecordedChunk
from dreamzero_ros.data.episode import Camera
from dreamzero_ros.data.series import around
from dreamzero_ros.data.video import write_video
from dreamzero_ros.schema import InputError

_CELL = (320, 200)
"""The width and height into which each camera is fitted."""
_BACKGROUND = 24
_STALE_AFTER = 1.0
"""An image that is more seconds old is dimmed and says so, or a dead camera would look still."""
_RATES = (5, 15)
"""The least and the most frames a second."""
# VP8 needs no licence, so a browser does not depend on the system for it, as it may for H.264.
_VP8 = {"deadline": "realtime", "cpu-used": "8", "crf": "10", "b": "700k", "g": "30"}

_Image = Callable[[], np.ndarray]


class VideoComposer:
    """Composes a trial's images for any moment."""

    def __init__(self, cameras: Mapping[str, Camera], chunks: Sequence[RecordedChunk]) -> None:
        self._cameras = cameras
        self._predictions = _schedule(chunks)
        self.has_predictions = bool(self._predictions)
        self._times = [time for time, _ in self._predictions]
        self._columns = math.ceil(math.sqrt(len(cameras)))
        self._rows = math.ceil(len(cameras) / self._columns)
        self._size = (self._columns * _CELL[0], self._rows * _CELL[1])
        self._camera = lru_cache(2 * len(cameras))(self._fitted_camera)
        self._prediction = lru_cache(2)(self._fitted_prediction)

    def cameras(self, time: float) -> np.ndarray:
        """The newest image of each camera at this time, in a grid."""
        cells = [self._cell(view, time) for view in self._cameras]
        cells += [_blank(_CELL)] * (self._columns * self._rows - len(cells))
        starts = range(0, len(cells), self._columns)
        return np.vstack([np.hstack(cells[start : start + self._columns]) for start in starts])

    def video(self, start: float, end: float) -> bytes:
        """A WebM file, whose time 0 is `start`."""
        shown = (times[around(times, start, end)] for times, _ in self._cameras.values())
        spacings = [np.median(np.diff(times)) for times in shown if len(times) > 1]
        rate = int(np.clip(round(1 / min(spacings, default=1)), *_RATES))
        content = io.BytesIO()
        frames = self._frames(start, end, rate)
        # Its threads spin while they wait for each other, which on a busy computer is long.
        write_video(content, "webm", "libvpx", _VP8, rate, frames, threads=1)
        return content.getvalue()

    def _frames(self, start: float, end: float, rate: int) -> Iterator[np.ndarray]:
        for index in range(max(1, math.ceil((end - start) * rate))):
            time = start + (index + 1) / rate  # A frame has all that comes while it is shown.
            frame = self.cameras(time)
            if self.has_predictions:
                frame = np.hstack([frame, self._prediction(bisect(self._times, time) - 1)])
            yield frame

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

    def _fitted_prediction(self, index: int) -> np.ndarray:
        if index >= 0 and (image := self._predictions[index][1]):
            return _letterboxed(image, self._size)
        return _captioned(_blank(self._size), "no prediction")


def _schedule(chunks: Sequence[RecordedChunk]) -> list[tuple[float, _Image | None]]:
    """From when each predicted image is shown: as the arm nears the row that it predicts."""
    if not any(chunk.predicted for chunk in chunks):
        return []
    schedule: list[tuple[float, _Image | None]] = []
    for chunk in chunks:
        images: list[_Image | None] = [*chunk.predicted] or [None]
        middles = (np.arange(len(images)) + 0.5) * chunk.rows / len(images)
        times = chunk.times_of(middles if chunk.predicted else np.zeros(1)).tolist()
        while schedule and schedule[-1][0] >= times[0]:  # This chunk took over before that.
            schedule.pop()
        schedule += zip(times, images, strict=True)
    return schedule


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
