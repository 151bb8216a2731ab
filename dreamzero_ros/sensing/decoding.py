"""Decoding the chosen messages, each only once, into images at the size of training."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from dreamzero_ros.schema import DreamZeroError, Embodiment, InputError
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.sensing import images
from dreamzero_ros.sensing.inputs import Frame
from dreamzero_ros.utils.images import fit, same_aspect

# OpenCV releases the GIL, so the cameras' newest images are decoded side by side.
_THREADS = ThreadPoolExecutor(4, "decode")

Frames = Mapping[str, Sequence[Frame]]
"""The frames of each view that has a camera, oldest first. Every view has the same number."""


class FrameError(InputError):
    """A frame passed the checks on arrival, and could not be decoded."""

    def __init__(self, frame: Frame, cause: InputError) -> None:
        super().__init__(f"{frame.topic}: {cause}")
        self.frame = frame


class Decoded(NamedTuple):
    """One frame's image, with any remark about it for the user."""

    message: Any
    """The message is kept alive, so that no other can take its `id`."""
    image: np.ndarray
    notice: str


class FrameDecoder:
    """Decodes frames and fits them to the embodiment's resolutions.

    It keeps the images of its last call, so frames may be decoded ahead of their capture.
    """

    def __init__(self, embodiment: Embodiment, black: Collection[str] = ()) -> None:
        """The views in `black` are shown to the model as black, whatever their cameras see."""
        self._sizes = embodiment.resolutions
        self._black = black
        self._known: dict[tuple[str, int], Decoded] = {}

    @property
    def notices(self) -> set[str]:
        """Remarks for the user about the images of the last call."""
        return {decoded.notice for decoded in self._known.values() if decoded.notice}

    def videos(self, frames: Frames) -> dict[str, np.ndarray]:
        """Return T×H×W×3 uint8 RGB for each view. A view without frames is black.

        Raises `FrameError` for a frame that is corrupt.
        """
        count = len(next(iter(frames.values())))
        frames = {view: part for view, part in frames.items() if view not in self._black}
        wanted = {(view, id(f.message)): f for view, part in frames.items() for f in part}
        pending = {
            key: _THREADS.submit(decode_frame, frame, self._sizes[key[0]])
            for key, frame in wanted.items()
            if key not in self._known
        }
        self._known = {key: self._known.get(key) or pending[key].result() for key in wanted}
        videos = {}
        for view, (width, height) in self._sizes.items():
            videos[view] = np.zeros((count, height, width, 3), np.uint8)
            for index, frame in enumerate(frames.get(view, ())):
                videos[view][index] = self._known[view, id(frame.message)].image
        return videos


def black_views(text: str | None, views: Collection[str]) -> list[str]:
    """The views that the parameter `black_views` names."""
    named = (text or "").replace(",", " ").split()
    if named == ["all"]:
        return list(views)
    if not set(named) <= set(views):
        raise DreamZeroError(f"black_views is {text!r}; give all, or some of {listing(views)}")
    return named


def decode_frame(frame: Frame, size: tuple[int, int] | None) -> Decoded:
    """One frame as the model would see it, at this size or its own. May raise `FrameError`."""
    try:
        image = frame.orientation.apply(images.decode(frame.message))
    except InputError as error:
        raise FrameError(frame, error) from error
    height, width = image.shape[:2]
    size = size or (width, height)
    notice = ""
    if not same_aspect((width, height), size):
        notice = (
            f"{frame.topic} is {width}×{height}, another aspect ratio "
            f"than the {size[0]}×{size[1]} of training, so it is cropped to its centre"
        )
    return Decoded(frame.message, fit(image, size), notice)
