"""Finding a bag's messages again, so that no image need be kept in memory or copied."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dreamzero_ros.data.bag import Bag
from dreamzero_ros.data.episode import Camera
from dreamzero_ros.data.stats import InputStats
from dreamzero_ros.schema import InputError
from dreamzero_ros.sensing import images
from dreamzero_ros.utils.images import Orientation


class Cursor:
    """Gives messages by their place in order. Going far back starts the reading over."""

    def __init__(self, topics: Sequence[tuple[Bag, str]], frame_id: str | None = None) -> None:
        """The bags are read in turn. With a `frame_id`, only the messages that have it count."""
        self._topics = topics
        self._frame_id = frame_id
        self._unread = enumerate(self._read())
        self._recent = deque[tuple[int, Any]](maxlen=8)

    def message(self, place: int) -> Any:
        if self._recent and place < self._recent[0][0]:
            self._unread = enumerate(self._read())
            self._recent.clear()
        while not self._recent or self._recent[-1][0] < place:
            if (following := next(self._unread, None)) is None:
                raise InputError("a message is missing from the bag")
            self._recent.append(following)
        return dict(self._recent)[place]

    def image(self, place: int) -> np.ndarray:
        """Raises InputError if the image is corrupt."""
        message = self.message(place)
        images.check(message)
        return images.decode(message)

    def _read(self) -> Iterator[Any]:
        for bag, topic in self._topics:
            for _, message, _ in bag.messages({topic: str(bag.kind(topic))}):
                if self._frame_id is None or message.header.frame_id == self._frame_id:
                    yield message


def camera_of(cursor: Cursor, stats: InputStats, orientation: Orientation) -> Camera:
    """The sound images among the messages that `stats` has counted, and that `cursor` gives."""
    times, places = stats.samples.series()
    return Camera(times, lambda index: orientation.apply(cursor.image(int(places[index]))))
