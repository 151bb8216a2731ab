"""Reading a ROS 1 bag."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rosbags.highlevel import AnyReader

from dreamzero_ros.data.bag.storage.file import Serialized, StorageFile


class Ros1File(StorageFile):
    """A whole, indexed .bag file. Its types are named as in ROS 2."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        super().__init__(path)
        self._reader = stack.enter_context(AnyReader([path]))
        self.topics = {each.topic: each.msgtype for each in self._reader.connections}
        if self._reader.message_count:
            self.span = self._reader.start_time, self._reader.end_time

    def read(self, topics: Collection[str]) -> Iterator[Serialized]:
        connections = [each for each in self._reader.connections if each.topic in topics]
        if not connections:  # rosbags would take an empty list to mean all topics.
            return
        try:
            for connection, time, data in self._reader.messages(connections):
                yield Serialized(time, connection.topic, connection.msgtype, data)
        except Exception as error:  # Damage surfaces as any error of the library.
            self._warn(f"is damaged ({error}), and is read only up to there")

    def decode(self, stored: Serialized) -> Any:
        return self._reader.deserialize(stored.data, stored.kind)
