"""Decoding single frames of a data set's videos, from first to last."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import av
import numpy as np

from dreamzero_ros.data.lerobot.data_set import Clip, check_downloaded
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.observation import MAX_IMAGE_SIDE

# FFmpeg would otherwise follow a playlist that is disguised as a video.
_CONTAINERS = {"format_whitelist": "mov,mp4,matroska,webm,avi"}


class Video:
    """One episode's part of a video. It holds one frame, so ask for times that never go back."""

    def __init__(self, clip: Clip, fps: float, stack: ExitStack) -> None:
        """It is open until `stack` closes."""
        check_downloaded(clip.path)
        self._clip = clip
        self._tolerance = 0.5 / fps
        self._frame: av.VideoFrame | None = None
        with self._errors():
            file = stack.enter_context(clip.path.open("rb"))
            container = stack.enter_context(av.open(file, "r", container_options=_CONTAINERS))
            stream = container.streams.video[0]
            if max(stream.width, stream.height) > MAX_IMAGE_SIDE:
                raise ValueError(f"an image may have {MAX_IMAGE_SIDE} pixels a side")
            if clip.start:
                container.seek(round(clip.start * av.time_base))  # To the key frame before it.
            self._frames = container.decode(stream)

    def image(self, seconds: float) -> np.ndarray:
        """Return the frame at this time of the episode, as uint8 RGB."""
        time = self._clip.start + seconds
        with self._errors():
            while self._frame is None or self._frame.time < time - self._tolerance:
                self._frame = next(self._frames, None)
                if self._frame is None:
                    raise ValueError(f"it ends before {time:.2f} s")
            if self._frame.time > time + self._tolerance:
                raise ValueError(f"it has no frame at {time:.2f} s")
            return self._frame.to_ndarray(format="rgb24")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, IndexError, TypeError, ValueError) as error:
            raise InputError(
                f"cannot read the video {self._clip.path}: {error}; copy or encode it again"
            ) from error
