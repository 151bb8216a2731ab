"""Which pictures of an observation the model is given, and working on them before it comes."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from dreamzero_ros.model.vae import PICTURES_PER_LATENT, VideoEncoder
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION

BUFFERED_FRAMES = 4

_NINE_FROM_FOUR = (0, 0, 0, 1, 1, 2, 2, 3, 3)

Views = Mapping[str, np.ndarray]
"""One frame: the picture of each view."""


def choose_pictures(
    stitch: Callable[[Views], np.ndarray],
    buffer: Sequence[np.ndarray],
    frames: Sequence[Views],
    restarting: bool,
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The frame buffer after this call, and the nine pictures to encode."""
    as_given = len(frames) == FRAMES_PER_OBSERVATION and not restarting
    if not as_given:
        frames = frames[-BUFFERED_FRAMES:] if buffer else frames[-1:]
    canvases = [stitch(frame) for frame in frames]
    buffer = [*buffer, *canvases][-BUFFERED_FRAMES:]
    four = [buffer[0]] * (BUFFERED_FRAMES - len(buffer)) + buffer
    return buffer, canvases if as_given else [four[index] for index in _NINE_FROM_FOUR]


class HeadStart:
    """Stitches and encodes the frames with which the next observation is expected to begin.

    That work is used only for frames whose pixels turn out the same, so a wrong guess costs time
    and never changes a chunk.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._stitched: list[tuple[Views, np.ndarray]] = []
        self._forget_encoded()

    def expect(self, frames: Sequence[Views], encode: bool) -> None:
        """The caller must not change these frames afterwards."""
        self._stitched = [(frame, self.stitch(frame)) for frame in frames]
        if encode:
            self._encode([canvas for _, canvas in self._stitched])

    def stitch(self, frame: Views) -> np.ndarray:
        for known, canvas in self._stitched:
            if all(np.array_equal(known[view], picture) for view, picture in frame.items()):
                return canvas
        return self._pipeline.stitcher.stitch(frame)

    def latents(self, canvases: Sequence[np.ndarray]) -> Tensor:
        """The two latent frames that follow the first of these nine pictures."""
        self._encode(canvases)
        return torch.cat(self._latents[1:], dim=2)

    def clear(self) -> None:
        self._stitched = []
        self._forget_encoded()

    def _encode(self, canvases: Sequence[np.ndarray]) -> None:
        """As many whole groups as there are, going on from those that are encoded already."""
        unchanged = all(map(np.array_equal, self._encoded, canvases))
        if len(canvases) < len(self._encoded) or not unchanged:
            self._forget_encoded()
        for end in range(1, len(canvases) + 1, PICTURES_PER_LATENT):
            if group := canvases[len(self._encoded) : end]:
                self._latents.append(self._encoder.push(self._pipeline.video(group)))
                self._encoded += group

    def _forget_encoded(self) -> None:
        self._encoder = VideoEncoder(self._pipeline.networks.vae)
        self._encoded: list[np.ndarray] = []
        self._latents: list[Tensor] = []
