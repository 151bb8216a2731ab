"""A client's websocket on our server: the memory that it may take, and whether it still reads."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed
from websockets.frames import DATA_OPCODES, Frame
from websockets.protocol import Event

from dreamzero_ros.engine.wire import MAX_MESSAGE_BYTES

MAX_CLIENT_BYTES = MAX_MESSAGE_BYTES + (1 << 20)
"""Beyond this a client is not read. The largest message leaves room for an abort or a pong."""
MAX_HELD_BYTES = 512 << 20
"""The limit for all clients' requests and replies together."""
PING_INTERVAL = PING_TIMEOUT = 20.0

_OVERHEAD = 1024
"""The bytes that a message costs beside its content, so that empty ones count too."""

_log = logging.getLogger("dreamzero_ros")


class Connection(ServerConnection):
    """A websocket that counts the bytes which it holds, and keeps them within limits.

    A request counts from its first byte until it is answered, and a reply until it is sent. The
    library's own limit counts messages, whatever their size, and for each connection alone.
    """

    def __init__(self, *args: Any, peers: set["Connection"], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._peers = peers
        self._arriving = self._messages = 0

    @property
    def held(self) -> int:
        return self._arriving + self._messages + self.transport.get_write_buffer_size()

    def answered(self, request_bytes: int, reply_bytes: int) -> None:
        """Count a reply in place of its request."""
        self._count(reply_bytes - request_bytes)

    def sent(self, reply_bytes: int) -> None:
        self._count(-reply_bytes - _OVERHEAD)

    async def keep_alive(self) -> None:
        """Ping the client, and drop it if it does not answer.

        The library's own time-out starts once a ping is written, which unread replies prevent.
        """
        with suppress(ConnectionClosed):
            while True:
                await asyncio.sleep(PING_INTERVAL)
                try:
                    await asyncio.wait_for(self._ping_pong(), PING_TIMEOUT)
                except asyncio.TimeoutError:
                    self.drop(f"it answered no ping within {PING_TIMEOUT:g} s")
                    return

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._peers.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._peers.discard(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._arriving += len(data)
        super().data_received(data)
        self._enforce_limits()

    def process_event(self, event: Event) -> None:
        self._arriving = 0
        if isinstance(event, Frame) and event.opcode in DATA_OPCODES:
            self._messages += len(event.data) + _OVERHEAD * event.fin
            # The parser keeps its last frame until another comes, so the content moves to a copy.
            parsed = event
            event = Frame(parsed.opcode, parsed.data, parsed.fin)
            parsed.data = b""
        super().process_event(event)

    async def _ping_pong(self) -> None:
        pong = await self.ping()
        await pong

    def _count(self, change: int) -> None:
        self._messages += change
        self._enforce_limits()

    def _enforce_limits(self) -> None:
        if self._arriving + self._messages > MAX_CLIENT_BYTES:
            self.transport.pause_reading()
        else:
            self.transport.resume_reading()
        # Waiting would free nothing, as the bytes may all be in half-sent or unread messages.
        while sum(peer.held for peer in self._peers) > MAX_HELD_BYTES:
            largest = max(self._peers, key=lambda peer: peer.held)
            largest.drop(f"clients hold over {MAX_HELD_BYTES >> 20} MiB, and it held the most")

    def drop(self, reason: str) -> None:
        """Abort it, because a closing handshake would wait behind what the client has not read."""
        _log.warning(f"dropped the client at {self.remote_address}: {reason}")
        self._peers.discard(self)
        self.transport.abort()
