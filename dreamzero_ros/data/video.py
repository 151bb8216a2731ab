"""Encoding images as a video."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any

import av
import numpy as np


def write_video(
    file: Any,
    container: str,
    codec: str,
    options: Mapping[str, str],
    rate: float,
    images: Iterable[np.ndarray],
    threads: int = 0,
) -> None:
    """Write uint8 RGB images, all of one even width and height, to a path or a binary file.

    With 0 `threads`, the encoder chooses.
    """
    with av.open(file, "w", format=container) as output:
        stream: Any = output.add_stream(
            codec, Fraction(rate).limit_denominator(1001), options=dict(options)
        )
        stream.thread_count = threads
        stream.pix_fmt = "yuv420p"
        for index, image in enumerate(images):
            if index == 0:
                stream.height, stream.width = image.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")
            frame.pts = index
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
