"""What all kinds of storage file have in common."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import zstandard
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from dreamzero_ros.data.bag.storage.stretches import Stretch

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MAX_MESSAGE_BYTES = 256 << 20
_BIG_ENDIAN_CDR = b"\0\0"
_LITTLE_ENDIAN_CDR = b"\0\1"


class Serialized(NamedTuple):
    """One serialized message."""

    time: int
    """When it was recorded, in nanoseconds."""
    topic: str
    kind: str
    data: bytes


class StorageFile(ABC):
    """One file of a bag. Whatever is whole in it can be read, however the rest is damaged."""

    def __init__(self, path: Path) -> None:
        self.path = path
        """The file as the user knows it. What is read may be a decompressed copy."""
        self.topics: dict[str, str] = {}
        """The message type of each topic, by the topic's name as it is stored."""
        self.stretches: list[Stretch] = []
        """All of its messages. There are several if the recorder's clock was set back."""
        self.warnings: list[str] = []
        """What could not be read. Reading may add to it."""
        self._definitions: dict[str, str] = {}
        """The .msg text of each type for which the file has one."""

    @property
    def span(self) -> tuple[int, int] | None:
        """The earliest and the latest time, if there is any message."""
        if not self.stretches:
            return None
        return min(each.start for each in self.stretches), max(each.end for each in self.stretches)

    @abstractmethod
    def read(self, topics: Collection[str], stretch: Stretch) -> Iterator[Serialized]:
        """Yield a stretch's messages of these topics, in the order of their times."""

    def decode(self, stored: Serialized) -> Any:
        """Deserialize a message. One that is malformed may raise any error."""
        data = stored.data
        if data.startswith(_ZSTD_MAGIC):
            with zstandard.ZstdDecompressor().stream_reader(data) as reader:
                data = reader.read(_MAX_MESSAGE_BYTES)
        if data[:2] not in (_BIG_ENDIAN_CDR, _LITTLE_ENDIAN_CDR):
            raise ValueError("it is not serialized as plain CDR")
        # The standard types are preferred, since a recorder's definitions are patchy.
        store = _standard_types()
        if stored.kind not in store.types:
            if stored.kind not in self._definitions:
                raise ValueError(f"the bag has no definition of {stored.kind}")
            store = _types_with(stored.kind, self._definitions[stored.kind])
        layout = store.get_msgdef(stored.kind)
        little = data[:2] == _LITTLE_ENDIAN_CDR
        deserialize = layout.deserialize_cdr_le if little else layout.deserialize_cdr_be
        # The store's own method refuses the padding that Fast DDS leaves after some messages.
        message, _ = deserialize(data[4:], 0, layout.cls, store)
        return message

    def _warn(self, text: str) -> None:
        warning = f"{self.path} {text}"
        if warning not in self.warnings:
            self.warnings.append(warning)


def full_type_name(kind: str) -> str:
    """Return `pkg/msg/Type` for `pkg/Type`, as early versions of rosbag2 stored it."""
    return kind.replace("/", "/msg/") if kind.count("/") == 1 else kind


@cache
def _standard_types() -> Typestore:
    return get_typestore(Stores.ROS2_JAZZY)


@lru_cache(64)
def _types_with(kind: str, definition: str) -> Typestore:
    """The files of a folder share them, since making one takes long."""
    store = get_typestore(Stores.EMPTY)
    store.register(_standard_types().fielddefs | get_types_from_msg(definition, kind))
    return store
