"""What all kinds of storage file have in common."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from functools import cache, lru_cache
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

    @abstractmethod
    def read(self, topics: Collection[str]) -> Iterator[Serialized]:
        """Yield the messages of these topics, in the order of their times."""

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


def scratch_folder(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dreamzero-")))


@cache
def _standard_types() -> Typestore:
    return get_typestore(Stores.ROS2_JAZZY)


@lru_cache(64)
def _types_with(kind: str, definition: str) -> Typestore:
    """The files of a folder share them, since making one takes long."""
    store = get_typestore(Stores.EMPTY)
    store.register(_standard_types().fielddefs | get_types_from_msg(definition, kind))
    return store
