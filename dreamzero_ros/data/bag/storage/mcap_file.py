"""Reading an MCAP file, with or without its index and its end."""

import heapq
import os
import struct
from array import array
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.records import Channel, Chunk, McapRecord, Message, Schema
from mcap.stream_reader import breakup_chunk

from dreamzero_ros.data.bag.storage.file import Serialized, StorageFile, full_type_name
from dreamzero_ros.data.bag.storage.stretches import Stretch, stretches_of
from dreamzero_ros.schema.time import SECOND

_MAGIC = b"\x89MCAP0\r\n"
_RECORD = struct.Struct("<BQ")
"""What precedes every record: its opcode and its length."""
_CHUNK = struct.Struct("<QQ")
"""How a chunk begins: the times of its first and its last message."""
_MESSAGE = struct.Struct("<HIQ")
"""How a message begins: its channel, its sequence number and its time."""
_INDEX = struct.Struct("<HI")
"""How a message index begins: its channel, and the bytes of its entries."""
_INDEX_ENTRY = struct.Struct("<qq")
"""A message's time, and its offset in its chunk."""
_RUN_BYTES = 4 << 20
_MAX_CHUNK_BYTES = 2 << 30


@dataclass
class _Piece:
    """A part of the file that is read at once: an MCAP chunk, or a run of messages outside any."""

    is_chunk: bool
    offset: int
    length: int
    start: int
    end: int
    channels: set[int] = field(default_factory=set)
    """The channels of its messages, as far as they are known."""
    entries: "array[int]" = field(default_factory=lambda: array("q"))
    """Each message's place in the piece, channel and time, while the file is being opened."""
    places: range = range(0)
    """Those of its messages in the whole file."""

    def note(self, place: int, channel: int, time: int) -> None:
        self.channels.add(channel)
        self.entries.extend((place, channel, time))


class McapFile(StorageFile):
    """An MCAP file. Its records are found by their headers, so that it needs no summary."""

    def __init__(self, path: Path, content: Path, stack: ExitStack) -> None:
        super().__init__(path)
        self._file = stack.enter_context(content.open("rb"))
        self._pieces: list[_Piece] = []
        self._schemas: dict[int, str] = {}
        self._channels: dict[int, Channel] = {}
        self._index()

    def read(self, topics: Collection[str], stretch: Stretch) -> Iterator[Serialized]:
        wanted = {number for number, channel in self._channels.items() if channel.topic in topics}
        pieces = (piece for piece in self._pieces if piece.channels & wanted)
        unread = deque(sorted(filter(partial(_meets, stretch), pieces), key=lambda p: p.start))
        # MCAP does not promise that messages are in the order of their times.
        heap: list[tuple[int, int, int, Message]] = []
        while unread or heap:
            while unread and (not heap or unread[0].start <= heap[0][0]):
                piece = unread.popleft()
                messages = (each for each in self._records_of(piece) if isinstance(each, Message))
                for place, message in enumerate(messages, piece.places.start):
                    is_timely = stretch.start <= message.log_time <= stretch.end
                    is_within = len(self.stretches) == 1 or place in stretch.places
                    if message.channel_id in wanted and is_timely and is_within:
                        heapq.heappush(heap, (message.log_time, piece.offset, place, message))
            if heap:
                time, _, _, message = heapq.heappop(heap)
                channel = self._channels[message.channel_id]
                yield Serialized(time, channel.topic, self._kind_of(channel), message.data)

    def _index(self) -> None:
        """Find the pieces, the topics and the span, and say what is missing."""
        if not _MAGIC.startswith(self._file.read(len(_MAGIC))):
            raise ValueError("it is no MCAP file")
        unread_bytes = self._walk()
        if unread_bytes is not None and self._pieces and self._pieces[-1].is_chunk:
            self._pieces[-1].channels.clear()  # The cut may have taken a part of its index.
        for piece in self._pieces:
            if not piece.channels:
                self._look_into(piece)
        used = set[int]().union(*(piece.channels for piece in self._pieces))
        # Without a summary, a channel is defined only in some chunk before its first message.
        for piece in self._pieces:
            if not used <= self._channels.keys():
                self._look_into(piece)
        if undefined := used - self._channels.keys():
            self._warn(f"has lost the names of {len(undefined)} topics, which are left out")
        for channel in self._channels.values():
            self.topics.setdefault(channel.topic, self._kind_of(channel))
        self._find_stretches()
        if unread_bytes is not None:
            seconds = (self.span[1] - self.span[0]) / SECOND if self.span else 0
            rest = f", and its last {unread_bytes} bytes are not" if unread_bytes else ""
            self._warn(f"was cut short; its first {seconds:.1f} s are read{rest}")

    def _find_stretches(self) -> None:
        written = [np.empty((0, 2), np.int64)]
        count = 0
        for piece in self._pieces:
            entries = np.array(piece.entries, np.int64).reshape(-1, 3)
            entries[:, 2] = entries[:, 2].clip(piece.start, piece.end)  # An index has no checksum.
            written.append(entries[entries[:, 0].argsort(), 1:])
            piece.places = range(count, count + len(entries))
            count += len(entries)
            del piece.entries[:]
        self.stretches = stretches_of(*np.concatenate(written).T)

    def _walk(self) -> int | None:
        """Note each record. Return None if the footer was reached, or else the bytes left over."""
        size = os.fstat(self._file.fileno()).st_size
        offset = len(_MAGIC)
        while offset + _RECORD.size <= size:
            self._file.seek(offset)
            opcode, length = _RECORD.unpack(self._file.read(_RECORD.size))
            following = offset + _RECORD.size + length
            if opcode == 0 or following > size:  # A power cut can leave zeros at the end.
                break
            if opcode == Opcode.FOOTER:
                return None
            try:
                self._note(opcode, offset, following - offset)
            except Exception:  # Damage surfaces as any error of the library.
                break
            offset = following
        return max(0, size - offset)

    def _note(self, opcode: int, offset: int, length: int) -> None:
        """Take the record whose content is next in the file. `length` includes its header."""
        last = self._pieces[-1] if self._pieces else None
        if opcode == Opcode.CHUNK:
            start, end = _CHUNK.unpack(self._file.read(_CHUNK.size))
            self._pieces.append(_Piece(True, offset, length, start, end))
        elif opcode == Opcode.MESSAGE_INDEX and last:
            channel, entry_bytes = _INDEX.unpack(self._file.read(_INDEX.size))
            for time, place in _INDEX_ENTRY.iter_unpack(self._file.read(min(entry_bytes, length))):
                last.note(place, channel, time)
        elif opcode == Opcode.MESSAGE:
            channel, _, time = _MESSAGE.unpack(self._file.read(_MESSAGE.size))
            if not last or last.is_chunk or last.offset + last.length != offset:
                last = None
            if not last or last.length > _RUN_BYTES:
                last = _Piece(False, offset, 0, time, time)
                self._pieces.append(last)
            last.length += length
            last.start = min(last.start, time)
            last.end = max(last.end, time)
            last.note(offset, channel, time)
        elif opcode in (Opcode.SCHEMA, Opcode.CHANNEL):
            stream = ReadDataStream(BytesIO(self._file.read(length - _RECORD.size)))
            self._define(Schema.read(stream) if opcode == Opcode.SCHEMA else Channel.read(stream))

    def _look_into(self, piece: _Piece) -> None:
        records = self._records_of(piece)
        if records:
            del piece.entries[:]
        for place, record in enumerate(records):
            if isinstance(record, Message):
                piece.note(place, record.channel_id, record.log_time)
            else:
                self._define(record)

    def _define(self, record: McapRecord) -> None:
        if isinstance(record, Channel):
            self._channels[record.id] = record
        elif isinstance(record, Schema):
            kind = full_type_name(record.name)
            self._schemas[record.id] = kind
            if record.encoding == "ros2msg":
                self._definitions[kind] = record.data.decode(errors="replace")

    def _kind_of(self, channel: Channel) -> str:
        return self._schemas.get(channel.schema_id, "of an unknown type")

    def _records_of(self, piece: _Piece) -> list[McapRecord]:
        """Return a piece's schemas, channels and messages, or none if it is damaged."""
        self._file.seek(piece.offset)
        data = self._file.read(piece.length)
        try:
            if piece.is_chunk:
                chunk = Chunk.read(ReadDataStream(BytesIO(data[_RECORD.size :])))
            else:
                chunk = Chunk("", data, piece.end, piece.start, 0, len(data))
            if chunk.uncompressed_size > _MAX_CHUNK_BYTES:
                raise ValueError("it claims an absurd size")
            return breakup_chunk(chunk, validate_crc=True)
        except Exception as error:  # Each decompressor has errors of its own.
            count = len(piece.places) or len(piece.entries) // 3
            self._warn(
                f"is damaged at byte {piece.offset} ({error}); {count or 'the'} messages of "
                f"{(piece.end - piece.start) / SECOND:.1f} s are left out"
            )
            return []


def _meets(stretch: Stretch, piece: _Piece) -> bool:
    places = stretch.places
    is_timely = piece.start <= stretch.end and stretch.start <= piece.end
    return is_timely and piece.places.start < places.stop and places.start < piece.places.stop
