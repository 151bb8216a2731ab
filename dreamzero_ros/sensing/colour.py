"""Finding cameras that are grey, by their pixels. A format's name often says otherwise."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np

from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sensing import images

SAMPLE_PERIOD = SECOND // 2
"""Nanoseconds between two images of one topic that are judged."""

_GREY_SAMPLES = 2
"""So many grey samples in a row make a camera grey that has shown colour."""
_ROUNDING = 4
"""By so much, of 255, a codec or a conversion from YUV may part the channels of a grey pixel."""
_COLOURED_SHARE = 0.0005
"""So much of an image in colour is enough: one small block in a simulator's grey room."""
_BLANK = 20
"""An image whose values span no more is black or washed out, whatever the camera can see."""
_ROWS = 180
"""About how many rows of an image are looked at."""

_THREAD = ThreadPoolExecutor(1, "colour")


def why_grey(topic: str) -> str:
    """The refusal of a grey camera, given the profile's name for its raw or compressed topic."""
    return (
        "its image is grey; use a topic in colour, which is often the raw one. If training's was "
        f"grey too, give the camera as `{{topic: {topic.removesuffix('/compressed')}, grey: true}}`"
    )


def is_grey(message: Any) -> bool | None:
    """Whether a valid message's image has no colour. It is None for one that is blank."""
    pixels, encoding = images.unpack(message)
    if encoding == "mono8":
        return True
    image = images.to_rgb(pixels, encoding)
    stride = max(1, len(image) // _ROWS)
    sample = image[::stride, ::stride]
    allowance: Any = _ROUNDING
    if encoding.startswith("bayer"):
        # A grey image that is taken for a mosaic gets false colours, but only at its edges.
        edges = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((5, 5)))
        allowance += edges[::stride, ::stride].max(axis=2).astype(int)
    if (np.ptp(sample, axis=2) > allowance).mean() >= _COLOURED_SHARE:
        return False
    return True if np.ptp(sample) > _BLANK else None


class ColourCheck:
    """Follows whether one topic is grey.

    The first image is judged at once, so that no grey one is ever used. Later ones are decoded
    in a thread, and each counts when the next sample is due.
    """

    def __init__(self, live: bool = False) -> None:
        """A `live` check never waits for its thread. Any other gives the same answers each time."""
        self._live = live
        self._sampled_at: int | None = None
        self._pending: Future[bool | None] | None = None
        self._has_shown_colour = False
        self._grey_samples = 0
        self._has_lasted = False

    @property
    def grey(self) -> bool:
        """Whether it is grey now."""
        return self._grey_samples >= (_GREY_SAMPLES if self._has_shown_colour else 1)

    @property
    def was_grey(self) -> bool:
        """Whether it is grey, or has been for longer than a moment."""
        return self.grey or self._has_lasted

    def add(self, message: Any, now: int) -> None:
        """Take each message that has passed `images.check`."""
        if self._sampled_at is None:
            self._count(_judge(message))
        elif 0 <= now - self._sampled_at < SAMPLE_PERIOD:
            return
        else:
            if self._pending:
                if self._live and not self._pending.done():
                    return
                self._count(self._pending.result())
            self._pending = _THREAD.submit(_judge, message)
        self._sampled_at = now

    def _count(self, grey: bool | None) -> None:
        if grey is not None:
            self._has_shown_colour |= not grey
            self._grey_samples = self._grey_samples + 1 if grey else 0
            self._has_lasted |= self._grey_samples >= _GREY_SAMPLES


def _judge(message: Any) -> bool | None:
    try:
        return is_grey(message)
    except InputError:
        return None  # It is reported if the model needs it.
