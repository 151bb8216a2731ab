"""From chosen messages to pictures at the size of training, each decoded only once."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from dreamzero_ros.schema import Embodiment, InputError
from dreamzero_ros.schema.pictures import fit, same_aspect
from dreamzero_ros.sensing import images
from dreamzero_ros.sensing.inputs import Frame

# OpenCV releases Python's lock, so the cameras' newest pictures are decoded side by side.
_THREADS = ThreadPoolExecutor(4, "decode")

Frames = Mapping[str, Sequence[Frame]]
"""As many frames for each view that is not black."""


class FrameError(InputError):
    def __init__(self, frame: Frame, cause: InputError) -> None:
        super().__init__(f"{frame.topic}: {cause}")
        self.frame = frame


class _Decoded(NamedTuple):
    message: Any
    """Held, so that no other message can take its id."""
    picture: np.ndarray
    notice: str


class FrameDecoder:
    """It keeps the pictures of its last call, so frames may be given ahead of their request."""

    def __init__(self, embodiment: Embodiment) -> None:
        self._sizes = embodiment.resolutions
        self._known: dict[tuple[str, int], _Decoded] = {}

    @property
    def notices(self) -> set[str]:
        """What the last call found worth telling the user."""
        return {decoded.notice for decoded in self._known.values() if decoded.notice}

    def videos(self, frames: Frames) -> dict[str, np.ndarray]:
        """T×H×W×3 uint8 RGB for each view. Raises `FrameError` for a frame that is corrupt."""
        wanted = {(view, id(f.message)): f for view, part in frames.items() for f in part}
        pending = {
            key: _THREADS.submit(_decode, frame, self._sizes[key[0]])
            for key, frame in wanted.items()
            if key not in self._known
        }
        self._known = {key: self._known.get(key) or pending[key].result() for key in wanted}
        count, videos = len(next(iter(frames.values()))), {}
        for view, (width, height) in self._sizes.items():
            videos[view] = np.zeros((count, height, width, 3), np.uint8)
            for index, frame in enumerate(frames.get(view, ())):
                videos[view][index] = self._known[view, id(frame.message)].picture
        return videos


def _decode(frame: Frame, size: tuple[int, int]) -> _Decoded:
    try:
        picture = images.decode(frame.message)
    except InputError as error:
        raise FrameError(frame, error) from error
    notice = ""
    if not same_aspect(picture.shape[1::-1], size):
        notice = (
            f"{frame.topic} is {picture.shape[1]}×{picture.shape[0]}, another aspect ratio "
            f"than the {size[0]}×{size[1]} of training, so it is cropped to its centre"
        )
    return _Decoded(frame.message, fit(picture, size), notice)
