"""A client's websocket, on which every call has a deadline and can be given up."""

import asyncio
import json
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import wait
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.protocol import State

from dreamzero_ros.engine import wire
from dreamzero_ros.schema.errors import InputError, ServerError, UnreachableError

VLLM_ROUTE = "/v1/realtime/robot/openpi"

_KEEP_ALIVE = 10.0
"""vllm-omni drops a client after 30 s without a message, and ignores empty ones."""
# The seconds between tries to connect.
_FIRST_BACKOFF = 0.25
_LONGEST_BACKOFF = 8.0


class CallCancelled(Exception):
    """The caller gave up on a call while it was under way."""


class _Connector(connect):
    """Follows no redirect to another host or port, to which older websockets send the token."""

    def process_redirect(self, exc: Exception) -> Exception | str:
        target = super().process_redirect(exc)
        if isinstance(target, str) and urlsplit(target)[:2] != urlsplit(self.uri)[:2]:
            return ServerError(f"{self.uri} redirects to {target:.200}; give that as server")
        return target


class WebsocketClient:
    """A blocking connection to a server.

    It has an event loop of its own, because a plain send to a frozen server would never return.
    """

    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        self.url = url
        self._token = token
        self.timeout = timeout
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="client", daemon=True)
        self._thread.start()
        self._socket: ClientConnection | None = None
        self._keep_alive_task: asyncio.Task[None] | None = None
        self._backoff = self._retry_at = 0.0
        self.ours = False
        """Whether the server is `dreamzero serve`."""

    @property
    def connected(self) -> bool:
        return self._socket is not None and self._socket.state is State.OPEN

    def connect(self, wanted: Callable[[], bool]) -> Any:
        """Connect, and return the server's handshake. Each failure doubles the next wait."""
        while time.monotonic() < self._retry_at:
            if not wanted():
                raise CallCancelled
            time.sleep(0.01)
        try:
            handshake = self._content(self._await(self._open(), wanted, self.timeout))
        except ServerError:
            self._backoff = min(max(2 * self._backoff, _FIRST_BACKOFF), _LONGEST_BACKOFF)
            self._retry_at = time.monotonic() + self._backoff
            raise
        self._backoff = 0.0
        return handshake

    def call(self, message: object, wanted: Callable[[], bool], min_timeout: float = 0.0) -> Any:
        """Send a message and return the reply. `min_timeout` can lengthen `timeout`."""
        exchange = self._exchange(wire.pack(message))
        return self._content(self._await(exchange, wanted, max(self.timeout, min_timeout)))

    def close(self) -> None:
        if self._loop.is_closed():
            return
        self.drop()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def drop(self) -> None:
        """Abort the connection, so that a late reply is never taken for that of a later call."""
        asyncio.run_coroutine_threadsafe(self._abort(), self._loop).result()

    def _await(
        self, work: Coroutine[Any, Any, str | bytes], wanted: Callable[[], bool], timeout: float
    ) -> Any:
        deadline = time.monotonic() + timeout
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            while not wait([future], 0.005).done and time.monotonic() < deadline:
                if not wanted():
                    raise CallCancelled
            if time.monotonic() >= deadline:
                raise UnreachableError(
                    f"{self.url} did not answer within {timeout:g} s; "
                    "check the server, or raise timeouts.chunk in the profile"
                )
            return future.result()
        except BaseException as error:
            future.cancel()
            self.drop()
            if isinstance(error, OSError | WebSocketException | asyncio.TimeoutError):
                raise self._as_server_error(error) from error
            raise

    def _as_server_error(self, error: BaseException) -> ServerError:
        if isinstance(error, InvalidStatus) and error.response.status_code < 500:
            locked = error.response.status_code == HTTPStatus.UNAUTHORIZED
            fix = "give its token in token_file" if locked else f"vllm-omni's route is {VLLM_ROUTE}"
            return ServerError(f"{self.url}: {error}; {fix}")
        if isinstance(error, ConnectionClosed):
            return UnreachableError(f"the connection to {self.url} was lost ({error})")
        return UnreachableError(f"cannot reach {self.url} ({error}); is the server running?")

    def _content(self, frame: str | bytes) -> Any:
        """Unpack a reply, or raise its error: text, or from vllm-omni a map or JSON."""
        try:
            content = frame if isinstance(frame, str) else wire.unpack(frame)
        except InputError as error:
            content = str(error)
        if isinstance(content, str):
            with suppress(ValueError, LookupError, TypeError):
                content = json.loads(content)["error"]
        elif isinstance(content, dict) and str(content.get("type")) == "error":
            content = content.get("message")
        else:
            return content
        self.drop()
        last_line = str(content).strip().rpartition("\n")[2]  # NVIDIA's server sends a traceback.
        raise ServerError(f"{self.url} answered: {last_line:.500}")

    async def _open(self) -> str | bytes:
        await self._abort()
        self._socket = socket = await _Connector(
            self.url,
            additional_headers={"Authorization": f"Api-Key {self._token}"} if self._token else {},
            compression=None,
            max_size=wire.MAX_MESSAGE_BYTES,
            open_timeout=None,
            ping_interval=None,  # NVIDIA's server answers no ping while it computes.
            proxy=None,
        )
        self.ours = socket.response is not None and wire.PROTOCOL_HEADER in socket.response.headers
        if VLLM_ROUTE in self.url and not self.ours:
            self._keep_alive_task = asyncio.create_task(_keep_alive(socket))
        return await socket.recv()

    async def _exchange(self, data: bytes) -> str | bytes:
        assert self._socket is not None
        await self._socket.send(data)
        return await self._socket.recv()

    async def _abort(self) -> None:
        socket = self._socket
        self._socket = None
        if self._keep_alive_task:
            self._keep_alive_task.cancel()
        if socket:
            socket.transport.abort()
            await socket.wait_closed()


async def _keep_alive(socket: ClientConnection) -> None:
    with suppress(ConnectionClosed):
        while True:
            await asyncio.sleep(_KEEP_ALIVE)
            await socket.send(b"")
