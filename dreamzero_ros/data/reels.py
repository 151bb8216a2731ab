"""One camera's images in the order of time, none of them held in memory."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, Protocol

import numpy as np

from dreamzero_ros.data.playback import Playback
from dreamzero_ros.robot.clocks import Clocks
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.time import SECOND, stamp_of
from dreamzero_ros.sensing import images
from dreamzero_ros.sensing.topics import JOINT_STATE


class Reel(Protocol):
    """Images with their times, in seconds."""

    times: list[float]

    def image(self, index: int) -> np.ndarray:
        """One image as uint8 RGB. Ask for indices that never go back."""


class Spool:
    """Keeps many pieces of data in a temporary file, until `stack` closes."""

    def __init__(self, stack: ExitStack) -> None:
        self._file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._ends = [0]

    def put(self, data: Any) -> int:
        """Returns the key for `get`."""
        self._file.seek(self._ends[-1])
        self._ends.append(self._ends[-1] + self._file.write(data))
        return len(self._ends) - 2

    def get(self, key: int) -> bytes:
        self._file.seek(self._ends[key])
        return self._file.read(self._ends[key + 1] - self._ends[key])

    def image(self, key: int) -> np.ndarray:
        """Decode a piece that is an image file. Raises InputError if it is corrupt."""
        return images.decode_file(self.get(key))


class SpooledReel:
    """A `Reel` of image files in a spool, which may be asked for in any order."""

    def __init__(self, spool: Spool) -> None:
        self.times: list[float] = []
        self._spool = spool
        self._keys: list[int] = []

    def add(self, time: float, data: Any) -> None:
        """Append an image, unless it is no newer than the last."""
        if not self.times or time > self.times[-1]:
            self.times.append(time)
            self._keys.append(self._spool.put(data))

    def image(self, index: int) -> np.ndarray:
        return self._spool.image(self._keys[index])


class BagReel:
    """A `Reel` of one view in a driver's bag. That is read twice, since it may be huge."""

    def __init__(self, playback: Playback, profile: Profile, view: str, topic: str) -> None:
        self.times: list[float] = []
        self.dropped: list[str] = []
        """What was wrong with each message that is left out."""
        self._orientation = profile.orientation(view)
        self._places: list[int] = []
        """For each image, the index of its message in the topic."""
        types = {topic: str(playback.bag.kind(topic))}
        clocks = _clocks_of_joints(playback, profile)
        for place, (_, message, now) in enumerate(playback.messages(types)):
            try:
                images.check(message)
                images.decode(message)
            except InputError as error:
                self.dropped.append(str(error))
                continue
            time = (_localized(clocks, topic, message, now) - playback.span[0]) / SECOND
            if self.times and time <= self.times[-1]:
                self.dropped.append("its stamp does not advance")
                continue
            self.times.append(time)
            self._places.append(place)
        self._unread: Iterator[Any] = enumerate(playback.messages(types))
        self._place = -1
        self._message: Any = None

    def image(self, index: int) -> np.ndarray:
        while self._place < self._places[index]:
            self._place, (_, self._message, _) = next(self._unread)
        return self._orientation.apply(images.decode(self._message))


def nearest(known: Any, times: np.ndarray) -> np.ndarray:
    """For each of `times`, the index of the nearest in `known`, which is sorted and not empty."""
    known = np.asarray(known)
    return np.searchsorted((known[1:] + known[:-1]) / 2, times)


def _clocks_of_joints(playback: Playback, profile: Profile) -> Clocks:
    """A camera that shares a foreign clock with the joints must get the same shift as they do."""
    clocks = Clocks(profile.stamps == "arrival", lambda _: None)
    types = dict.fromkeys(profile.joint_state_topics, JOINT_STATE)
    if first := next(playback.messages(types), None):
        _localized(clocks, *first)
    return clocks


def _localized(clocks: Clocks, topic: str, message: Any, now: int) -> int:
    return clocks.localize_across_jumps(topic, topic, stamp_of(message.header.stamp), now)
