"""What all kinds of storage file have in common."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import zstandard
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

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
        self.span: tuple[int, int] | None = None
        """The times of the first and the last message, if there is any."""
        self.warnings: list[str] = []
        """What could not be read. Reading may add to it."""
        self._definitions: dict[str, str] = {}
        """The .msg text of each type for which the file has one."""
        self._stores: dict[str, Typestore] = {}

    @abstractmethod
    def read(self, topics: Collection[str]) -> Iterator[Serialized]:
        """Yield the messages of these topics, in the order of their times."""

    @abstractmethod
    def close(self) -> None:
        """Release the file."""

    def decode(self, stored: Serialized) -> Any:
        """Deserialize a message. One that is malformed may raise any error."""
        data = stored.data
        if data.startswith(_ZSTD_MAGIC):
            with zstandard.ZstdDecompressor().stream_reader(data) as reader:
                data = reader.read(_MAX_MESSAGE_BYTES)
        if data[:2] not in (_BIG_ENDIAN_CDR, _LITTLE_ENDIAN_CDR):
            raise ValueError("it is not serialized as plain CDR")
        store = self._store_for(stored.kind)
        layout = store.get_msgdef(stored.kind)
        little = data[:2] == _LITTLE_ENDIAN_CDR
        deserialize = layout.deserialize_cdr_le if little else layout.deserialize_cdr_be
        # The store's own method refuses the padding that Fast DDS leaves after some messages.
        message, _ = deserialize(data[4:], 0, layout.cls, store)
        return message

    def _store_for(self, kind: str) -> Typestore:
        """Return the standard types if `kind` is one, since a recorder's definitions are patchy."""
        if kind in _standard_types().types:
            return _standard_types()
        if kind not in self._stores:
            if kind not in self._definitions:
                raise ValueError(f"the bag has no definition of {kind}")
            store = get_typestore(Stores.EMPTY)
            types = get_types_from_msg(self._definitions[kind], kind)
            store.register(_standard_types().fielddefs | types)
            self._stores[kind] = store
        return self._stores[kind]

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
