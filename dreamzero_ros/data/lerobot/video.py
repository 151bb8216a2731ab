"""Decoding single frames of a data set's videos."""

from collections.abc import Iterator

import av
import numpy as np

from dreamzero_ros.data.lerobot.data_set import Clip, check_downloaded
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.observation import MAX_IMAGE_SIDE

# FFmpeg would otherwise follow a playlist that is disguised as a video.
_CONTAINERS = {"format_whitelist": "mov,mp4,matroska,webm,avi"}


class Video:
    """One episode's part of a video. It holds one frame, and going back starts over."""

    def __init__(self, clip: Clip, fps: float) -> None:
        self._clip = clip
        self._tolerance = 0.5 / fps
        self._frames = _decode(clip)
        self._frame: av.VideoFrame | None = None

    def image(self, seconds: float) -> np.ndarray:
        """Return the frame at this time of the episode, as uint8 RGB."""
        if self._frame is None:
            check_downloaded(self._clip.path)
        try:
            return self._frame_at(self._clip.start + seconds).to_ndarray(format="rgb24")
        except (av.FFmpegError, IndexError, TypeError, ValueError) as error:
            raise InputError(
                f"cannot read the video {self._clip.path}: {error}; copy or encode it again"
            ) from error

    def _frame_at(self, time: float) -> av.VideoFrame:
        if self._frame is None or self._frame.time > time + self._tolerance:
            self._frames = _decode(self._clip)
            self._frame = None
        while self._frame is None or self._frame.time < time - self._tolerance:
            self._frame = next(self._frames, None)
            if self._frame is None:
                raise ValueError(f"it ends before {time:.2f} s")
        if self._frame.time > time + self._tolerance:
            raise ValueError(f"it has no frame at {time:.2f} s")
        return self._frame


def _decode(clip: Clip) -> Iterator[av.VideoFrame]:
    """The file is open from the first frame that is asked for, until this iterator is dropped."""
    with clip.path.open("rb") as file, av.open(file, "r", container_options=_CONTAINERS) as video:
        stream = video.streams.video[0]
        if max(stream.width, stream.height) > MAX_IMAGE_SIDE:
            raise ValueError(f"an image may have {MAX_IMAGE_SIDE} pixels a side")
        if clip.start:
            video.seek(round(clip.start * av.time_base))  # To the key frame before it.
        yield from video.decode(stream)
