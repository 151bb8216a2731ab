"""The demo's GIF: the cameras beside the video that the model predicted."""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from dreamzero_ros.demo.cameras import HEIGHT, WIDTH

_PAPER, _INK = 24, (235, 235, 235)
_GAP, _BAR = 8, 28
_LAST_FRAME_MS = 1500


class DemoFilm:
    def __init__(self, instruction: str, rate: float) -> None:
        self._instruction = instruction
        self._milliseconds = round(1000 / rate)
        self._cameras: dict[int, np.ndarray] = {}
        self._predicted: dict[int, np.ndarray] = {
            0: np.full((2 * HEIGHT, 2 * WIDTH, 3), _PAPER, np.uint8)
        }

    def predict(self, time: int, canvas: np.ndarray) -> None:
        """It is shown from `time` on, however long its decoding took."""
        size = (2 * WIDTH, 2 * HEIGHT)
        self._predicted[time] = cv2.resize(canvas, size, interpolation=cv2.INTER_CUBIC)

    def add(self, time: int, cameras: Mapping[str, np.ndarray]) -> None:
        """One frame, with the cameras laid out as the model gets them."""
        below = np.hstack([cameras["overhead"], cameras["front"]])
        self._cameras[time] = np.vstack([cameras["wrist"].repeat(2, axis=1), below])

    def _frame(self, time: int) -> np.ndarray:
        shown = max(start for start in self._predicted if start <= time)
        panels = self._cameras[time], self._predicted[shown]
        margins = ((_BAR, _BAR), (_GAP // 2, _GAP // 2), (0, 0))
        frame = np.hstack([np.pad(panel, margins, constant_values=_PAPER) for panel in panels])
        for text, place in (
            ("Cameras", (_GAP, 19)),
            ("Predicted by the model", (2 * WIDTH + 2 * _GAP, 19)),
            (f'"{self._instruction}"', (_GAP, len(frame) - 9)),
        ):
            cv2.putText(frame, text, place, cv2.FONT_HERSHEY_SIMPLEX, 0.5, _INK, 1, cv2.LINE_AA)
        return frame

    def save(self, path: Path) -> None:
        frames = [self._frame(time) for time in self._cameras]
        # One palette and no dithering, so that only what moves is stored again.
        sample = np.vstack(frames[:: max(1, len(frames) // 8)])
        palette = Image.fromarray(sample).quantize(255, method=Image.Quantize.MEDIANCUT, kmeans=1)
        first, *rest = (
            Image.fromarray(f).quantize(palette=palette, dither=Image.Dither.NONE) for f in frames
        )
        durations = [self._milliseconds] * len(rest) + [_LAST_FRAME_MS]
        first.save(path, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
