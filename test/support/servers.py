"""Websocket servers on loopback, and a bare client for them."""

import asyncio
import threading
import time
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from websockets.sync.client import connect

from dreamzero_ros import demo
from dreamzero_ros.engine import wire
from dreamzero_ros.serving.server import Server
from support.reference import load_pipeline

KEYS = [f"observation/{n}_left" for n in ("exterior_image_0", "exterior_image_1", "wrist_image")]


@contextmanager
def in_thread(listening):
    """Runs an asynchronous context manager that gives a port, and gives its URL."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        port = asyncio.run_coroutine_threadsafe(listening.__aenter__(), loop).result()
        yield f"ws://127.0.0.1:{port}"
    finally:
        asyncio.run_coroutine_threadsafe(listening.__aexit__(None, None, None), loop).result(30)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextmanager
def server_like_a_jetson():
    """Gives the URL of our server with the demo's model, which claims 13.2 s for a chunk."""
    pipeline = load_pipeline(demo.CHECKPOINT)
    server = Server(pipeline)
    server.warm_up((), 1)
    assert server._context.metadata["chunk_seconds"] > 0
    server._context.metadata["chunk_seconds"] = 13.2
    with in_thread(server.listening("127.0.0.1", 0)) as url:
        yield url


def message(observation, **more):
    content = dict(zip(KEYS, observation.images.values(), strict=True))
    content |= {f"observation/{key}": values for key, values in observation.state.items()}
    return content | {"prompt": observation.instruction} | more


class Client:
    def __init__(self, url, **options):
        self.socket = connect(url, proxy=None, max_size=None, **options).__enter__()
        self.handshake = self.receive()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, content):
        self.socket.send(content if isinstance(content, str | bytes) else wire.pack(content))

    def receive(self):
        frame = self.socket.recv(60)
        return frame if isinstance(frame, str) else wire.unpack(frame)

    def call(self, content):
        self.send(content)
        return self.receive()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def get(url, route, **headers):
    request = Request(url.replace("ws:", "http:") + route, headers=headers)
    try:
        with build_opener(ProxyHandler({})).open(request, timeout=10) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()
