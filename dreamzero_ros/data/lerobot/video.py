"""Decoding single frames of a data set's videos."""

import math
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from dreamzero_ros.data.lerobot.tables import check_downloaded
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.observation import MAX_IMAGE_SIDE

# FFmpeg would otherwise follow a playlist that is disguised as a video.
_CONTAINERS = {"format_whitelist": "mov,mp4,matroska,webm,avi"}
_FURTHEST_FRAMES = 1.1
"""Training takes the nearest frame, so one may be missing. Further away, it is another moment."""
_SEEK_SECONDS = 4.0
"""To a frame that is further ahead, seeking is quicker than decoding."""


class Clip(NamedTuple):
    """One episode's part of a video file."""

    path: Path
    start: float | None = None
    """In seconds. With None it is the file's first frame, from which the trainer counts."""
    end: float = math.inf


class Videos:
    """The videos of one camera. The last file stays open, since the next episode may be in it."""

    def __init__(self, fps: float) -> None:
        self._period = 1 / fps
        self._path: Path | None = None
        self._container: Any = None
        self._origin = 0.0
        self._frames: Iterator[av.VideoFrame] = iter(())
        self._recent = deque[av.VideoFrame](maxlen=2)

    def image(self, clip: Clip, seconds: float) -> np.ndarray:
        """Return the frame at this time of an episode, as uint8 RGB."""
        try:
            if clip.path != self._path:
                self._open(clip.path)
            return self._frame(clip, seconds).to_ndarray(format="rgb24")
        except (av.FFmpegError, IndexError, TypeError, ValueError) as error:
            self._path = None
            raise InputError(
                f"cannot read the video {clip.path}: {error}; copy or encode it again"
            ) from error

    def _open(self, path: Path) -> None:
        check_downloaded(path)
        self._container = av.open(f"file:{path.absolute()}", container_options=_CONTAINERS)
        stream = self._container.streams.video[0]
        if max(stream.width, stream.height) > MAX_IMAGE_SIDE:
            raise ValueError(f"an image may have {MAX_IMAGE_SIDE} pixels a side")
        self._begin()
        self._origin = self._recent[0].time
        self._path = path

    def _frame(self, clip: Clip, seconds: float) -> av.VideoFrame:
        start = self._origin if clip.start is None else clip.start
        time = start + seconds
        half = self._period / 2
        if not self._recent[0].time - half < time < self._recent[-1].time + _SEEK_SECONDS:
            self._seek(time)
        while self._recent[-1].time < time - half and (frame := next(self._frames, None)):
            self._recent.append(frame)
        own = [frame for frame in self._recent if start - half < frame.time < clip.end - half]
        nearest = min(own, key=lambda frame: abs(frame.time - time), default=None)
        if nearest and abs(nearest.time - time) <= _FURTHEST_FRAMES * self._period:
            return nearest
        if self._recent[-1].time < time:
            raise ValueError(f"it ends before {time:.2f} s")
        raise ValueError(f"it has no frame at {time:.2f} s")

    def _seek(self, time: float) -> None:
        """In an open GOP, the key frame that is found may come after the frame that is meant."""
        back = 0.0
        while True:
            self._container.seek(round(max(time - back, 0) * av.time_base))
            self._begin()
            if self._recent[0].time < time + self._period / 2 or back >= time:
                return
            back = 2 * back + self._period

    def _begin(self) -> None:
        self._frames = self._container.decode(video=0)
        self._recent.clear()
        self._recent.extend(islice(self._frames, 1))
        if not self._recent:
            raise ValueError("it has no frames there")
