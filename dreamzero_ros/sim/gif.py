"""The demo's GIF: the cameras beside the video that the model predicted."""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from dreamzero_ros.sim.cameras import HEIGHT, WIDTH

_VIEWS = {
    "wrist": np.s_[:HEIGHT, :],
    "overhead": np.s_[HEIGHT:, :WIDTH],
    "front": np.s_[HEIGHT:, WIDTH:],
}
"""The rows and columns of each view in the model's canvas. The wrist view is twice as wide."""
_CANVAS_SHAPE = (2 * HEIGHT, 2 * WIDTH, 3)

_BACKGROUND = 24
_TEXT_RGB = (235, 235, 235)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_TITLE_SCALE = 0.5
_LABEL_SCALE = 0.4
_LABEL_HEIGHT = 15
"""Pixels of the dark tag that a view's name is written on."""
_GAP = 8
"""Pixels between the two canvases."""
_BAR = 28
"""Pixels above the canvases for their titles, and below them for the instruction."""
_LAST_FRAME_MS = 1500


class DemoGif:
    """Collects an episode's camera frames and predictions, and writes them side by side.

    Times are in nanoseconds, and `rate` is that of the camera frames in Hz.
    """

    def __init__(self, instruction: str, rate: float) -> None:
        self._instruction = instruction
        self._milliseconds = round(1000 / rate)
        self._cameras: dict[int, np.ndarray] = {}
        self._predicted: dict[int, np.ndarray] = {}

    def predict(self, time: int, canvas: np.ndarray) -> None:
        """Show a predicted canvas from `time` on, however long its decoding took."""
        size = (2 * WIDTH, 2 * HEIGHT)
        self._predicted[time] = cv2.resize(canvas, size, interpolation=cv2.INTER_CUBIC)

    def add(self, time: int, cameras: Mapping[str, np.ndarray]) -> None:
        """Add a frame, with the cameras' images laid out as the model gets them."""
        canvas = np.empty(_CANVAS_SHAPE, np.uint8)
        for view, area in _VIEWS.items():
            stretch = canvas[area].shape[1] // WIDTH
            canvas[area] = cameras[view].repeat(stretch, axis=1)
        self._cameras[time] = canvas

    def save(self, path: Path) -> None:
        """Write the GIF.

        It starts at the first frame that has a prediction, since many viewers show that frame as
        a still. If no frame has one, the GIF has all the frames beside an empty canvas.
        """
        predicted = [time for time in self._cameras if self._prediction_at(time) is not None]
        frames = [self._frame(time) for time in predicted or self._cameras]
        # One palette and no dithering, so that only what moves is stored again.
        sample = np.vstack(frames[:: max(1, len(frames) // 8)])[::3, ::3]  # k-means is slow.
        palette = Image.fromarray(sample).quantize(255, method=Image.Quantize.MEDIANCUT, kmeans=1)
        first, *rest = (
            Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE)
            for frame in frames
        )
        durations = [self._milliseconds] * len(rest) + [_LAST_FRAME_MS]
        first.save(path, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)

    def _prediction_at(self, time: int) -> np.ndarray | None:
        starts = [start for start in self._predicted if start <= time]
        return self._predicted[max(starts)] if starts else None

    def _frame(self, time: int) -> np.ndarray:
        left = _labelled(self._cameras[time], "{} camera")
        prediction = self._prediction_at(time)
        if prediction is None:
            right = np.full(_CANVAS_SHAPE, _BACKGROUND, np.uint8)
        else:
            right = _labelled(prediction, "{}, predicted")
        margins = ((_BAR, _BAR), (_GAP // 2, _GAP // 2), (0, 0))
        frame = np.hstack([np.pad(c, margins, constant_values=_BACKGROUND) for c in (left, right)])
        _write(frame, "Cameras", (_GAP, 19), _TITLE_SCALE)
        _write(frame, "Video predicted by the model", (2 * WIDTH + 2 * _GAP, 19), _TITLE_SCALE)
        _write(frame, f'"{self._instruction}"', (_GAP, len(frame) - 9), _TITLE_SCALE)
        return frame


def _labelled(canvas: np.ndarray, template: str) -> np.ndarray:
    """Return a copy with a tag in each view's lower left corner that names it by `template`."""
    canvas = canvas.copy()
    for view, area in _VIEWS.items():
        text = template.format(view)
        (width, _), _ = cv2.getTextSize(text, _FONT, _LABEL_SCALE, 1)
        tag = np.full((_LABEL_HEIGHT, width + _GAP, 3), _BACKGROUND, np.uint8)
        _write(tag, text, (_GAP // 2, _LABEL_HEIGHT - 5), _LABEL_SCALE)
        canvas[area][-_LABEL_HEIGHT:, : tag.shape[1]] = tag
    return canvas


def _write(image: np.ndarray, text: str, origin: tuple[int, int], scale: float) -> None:
    """Draw a line of text whose baseline starts at the column and row `origin`."""
    cv2.putText(image, text, origin, _FONT, scale, _TEXT_RGB, 1, cv2.LINE_AA)
