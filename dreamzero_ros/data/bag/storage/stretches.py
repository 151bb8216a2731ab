"""Finding where a recorder's clock was set back. Only the order of writing shows that."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dreamzero_ros.schema.time import SECOND

JITTER = SECOND // 10
"""Messages that are out of order by no more than this were only delayed."""


class Stretch(NamedTuple):
    """The messages of a file that have both one of these places and one of these times."""

    places: range
    """In the order of writing."""
    start: int
    end: int
    """The last time, in nanoseconds."""


def stretches_of(topics: np.ndarray, times: np.ndarray) -> list[Stretch]:
    """Divide a file's messages, given in the order of writing, wherever the clock was set back.

    A converter may write one topic after the other, so only a topic's own times are compared. One
    message that is out of place proves nothing, so the next must be behind too.
    """
    order = np.argsort(topics, kind="stable")
    before, after, following = order[:-2], order[1:-1], order[2:]
    fell = (topics[before] == topics[following]) & (times[after] < times[before] - JITTER)
    fell &= times[following] < times[before]
    # A slow topic shows the step late. It was where the times fall furthest.
    pairs = zip(before[fell].tolist(), after[fell].tolist(), strict=True)
    steps = {last + 1 + int(np.diff(times[last : first + 1]).argmin()) for last, first in pairs}
    return [
        Stretch(range(first, end), int(times[first:end].min()), int(times[first:end].max()))
        for first, end in pairwise(sorted({0, *steps, len(times)}))
    ]
