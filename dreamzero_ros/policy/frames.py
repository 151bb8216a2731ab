"""From an observation's frames to latents: checking, choosing, stitching and encoding them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from dreamzero_ros.model.vae import IMAGES_PER_LATENT, VideoEncoder
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.transforms import check_names
from dreamzero_ros.schema import Embodiment, InputError, Observation
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION, MAX_FRAMES, MAX_IMAGE_SIDE

BUFFERED_FRAMES = 4

_NINE_FROM_FOUR = (0, 0, 0, 1, 1, 2, 2, 3, 3)
"""How NVIDIA's code stretches its four buffered frames to the nine that the VAE takes."""

Views = Mapping[str, np.ndarray]
"""One frame: the image of each view."""


def checked_frames(observation: Observation, embodiment: Embodiment) -> list[Views]:
    """The observation's frames, oldest first. Images that the model cannot use are refused."""
    check_names("view", observation.images, embodiment.views)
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
        if len(video) > MAX_FRAMES or max(video.shape[1:3]) > MAX_IMAGE_SIDE:
            raise InputError(
                f"{view} is {list(video.shape)}; give at most {MAX_FRAMES} frames "
                f"of at most {MAX_IMAGE_SIDE} pixels a side"
            )
        videos[view] = video
    if len({len(video) for video in videos.values()}) > 1:
        counts = listing(f"{view} has {len(video)}" for view, video in videos.items())
        raise InputError(f"give every view the same number of frames: {counts}")
    return split_frames(videos)


def split_frames(videos: Mapping[str, np.ndarray]) -> list[Views]:
    """From a video for each view to the views of each frame."""
    return [dict(zip(videos, frame, strict=True)) for frame in zip(*videos.values(), strict=True)]


def same_pixels(one: Views, other: Views) -> bool:
    return all(np.array_equal(one[view], image) for view, image in other.items())


class FrameEncoder:
    """Stitches frames and encodes them with the VAE, ahead of time if it is told what to expect.

    Work that was done ahead is used only for frames whose pixels turn out the same. So a wrong
    guess costs time, and never changes a chunk.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._stitched: list[tuple[Views, np.ndarray]] = []
        self._forget_encoded()

    def expect(self, frames: Sequence[Views], encode: bool) -> Iterator[None]:
        """Begin on the first frames of the next observation, and yield after each step of that.

        The caller must not change the frames.
        """
        stitched = []
        for frame in frames:
            stitched.append((frame, self.stitch(frame)))
            self._stitched.append(stitched[-1])
            yield
        self._stitched = stitched
        if encode:
            yield from self._encode([canvas for _, canvas in stitched])

    def stitch(self, frame: Views) -> np.ndarray:
        """The canvas of one frame."""
        for known, canvas in self._stitched:
            if same_pixels(known, frame):
                return canvas
        with self._pipeline.stage("pictures"):
            return self._pipeline.stitcher.stitch(frame)

    def choose_canvases(
        self, buffered: Sequence[np.ndarray], frames: Sequence[Views], restarting: bool
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The newest canvases, to be `buffered` for the next call, and the nine to encode.

        Nine frames are encoded as they are. Any other number joins the buffered ones, as in
        NVIDIA's code, and the newest four of them all are repeated to make nine.
        """
        as_given = len(frames) == FRAMES_PER_OBSERVATION and not restarting
        if not as_given:
            frames = frames[-BUFFERED_FRAMES:] if buffered else frames[-1:]
        canvases = [self.stitch(frame) for frame in frames]
        newest = [*buffered, *canvases][-BUFFERED_FRAMES:]
        if as_given:
            return newest, canvases
        four = [newest[0]] * (BUFFERED_FRAMES - len(newest)) + newest
        return newest, [four[index] for index in _NINE_FROM_FOUR]

    def latents(self, canvases: Sequence[np.ndarray]) -> Tensor:
        """The two latent frames that follow the first of these nine canvases."""
        for _ in self._encode(canvases):
            pass
        return torch.cat(self._latents[1:], dim=2)

    def clear(self) -> None:
        """Drop what was done ahead, and free the VAE's state."""
        self._stitched = []
        self._forget_encoded()

    def _encode(self, canvases: Sequence[np.ndarray]) -> Iterator[None]:
        """Encode every whole group of canvases, going on from those that are encoded already."""
        pipeline = self._pipeline
        unchanged = all(map(np.array_equal, self._encoded, canvases))
        if len(canvases) < len(self._encoded) or not unchanged:
            self._forget_encoded()
        for end in range(1, len(canvases) + 1, IMAGES_PER_LATENT):
            if group := canvases[len(self._encoded) : end]:
                video = pipeline.stitcher.network_input(group, pipeline.device, pipeline.dtype)
                with pipeline.stage("video encoder"):
                    self._latents.append(self._encoder.push(video))
                self._encoded += group
                yield

    def _forget_encoded(self) -> None:
        self._encoder = VideoEncoder(self._pipeline.networks.vae)
        self._encoded: list[np.ndarray] = []
        self._latents: list[Tensor] = []
