"""A websocket client that sends and never reads."""

import socket
from contextlib import suppress

from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri


class StalledClient:
    """It reads nothing after the HTTP response, so it answers no ping either."""

    def __init__(self, url: str) -> None:
        address = parse_uri(url)
        self._protocol = ClientProtocol(address)
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        self._socket.connect((address.host, address.port))
        self._protocol.send_request(self._protocol.connect())
        self._flush()
        while not self._protocol.events_received():
            self._protocol.receive_data(self._socket.recv(4096))

    def send(self, data: bytes) -> None:
        self._protocol.send_binary(data)
        self._flush()

    def send_until_dropped(self, frame: bytes) -> None:
        """It takes what `framed` gives, so that many clients can share one large message."""
        with suppress(OSError):
            while True:
                self._socket.sendall(frame)

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _flush(self) -> None:
        self._socket.sendall(b"".join(self._protocol.data_to_send()))


def framed(data: bytes) -> bytes:
    return Frame(Opcode.BINARY, data).serialize(mask=True)
