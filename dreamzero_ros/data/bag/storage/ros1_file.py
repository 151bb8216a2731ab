"""Reading a ROS 1 bag."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.highlevel import AnyReader

from dreamzero_ros.data.bag.storage.file import Serialized, StorageFile
from dreamzero_ros.data.bag.storage.stretches import Stretch, stretches_of


class Ros1File(StorageFile):
    """A whole, indexed .bag file. Its types are named as in ROS 2."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        super().__init__(path)
        self._reader = stack.enter_context(AnyReader([path]))
        self.topics = {each.topic: each.msgtype for each in self._reader.connections}
        reader: Any = self._reader.readers[0]
        entries = sorted(
            (entry.chunk_pos, entry.offset, connection, entry.time)
            for connection, index in reader.indexes.items()
            for entry in index
        )
        self.stretches = stretches_of(*np.array(entries, np.int64).reshape(-1, 4).T[2:])
        if len(self.stretches) > 1:  # rosbags reads only in the order of time.
            raise ValueError("its recorder's clock was set back; record it again")

    def read(self, topics: Collection[str], stretch: Stretch) -> Iterator[Serialized]:
        connections = [each for each in self._reader.connections if each.topic in topics]
        if not connections:  # rosbags would take an empty list to mean all topics.
            return
        try:
            stored = self._reader.messages(connections, stretch.start, stretch.end + 1)
            for connection, time, data in stored:
                yield Serialized(time, connection.topic, connection.msgtype, data)
        except Exception as error:  # Damage surfaces as any error of the library.
            self._warn(f"is damaged ({error}), and is read only up to there")

    def decode(self, stored: Serialized) -> Any:
        return self._reader.deserialize(stored.data, stored.kind)
