"""Clients that stop reading, and the memory that the server holds for clients."""

import threading
import tracemalloc
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import pytest

from dreamzero_ros import Sampling
from dreamzero_ros.engine import wire
from dreamzero_ros.serving import connection
from dreamzero_ros.serving.server import Server
from support.reference import PORTABLE, Case, load_pipeline
from support.servers import Client, eventually, in_thread, message
from support.stalled_client import StalledClient, framed

REQUEST, MIB = message(Case("mask8", PORTABLE).observation(0)), 1 << 20


@pytest.fixture(scope="module")
def pipeline():
    return load_pipeline()


@pytest.fixture
def url(pipeline):
    server = Server(replace(pipeline, sampling=Sampling(steps=1, guidance=1)))
    with in_thread(server.listening("127.0.0.1", 0)) as url:
        yield url


@pytest.fixture
def connections(monkeypatch):
    """The server's end of each, in the order of connecting."""
    made, connection_made = [], connection.Connection.connection_made

    def noted(self, transport):
        made.append(self)
        connection_made(self, transport)

    monkeypatch.setattr(connection.Connection, "connection_made", noted)
    return made


def padded(mebibytes, **more):
    return wire.pack(REQUEST | {"observation/depth": np.zeros(mebibytes * MIB, np.uint8)} | more)


@pytest.mark.parametrize("exports", [0, 200], ids=["nothing unsent", "replies unsent"])
def test_a_client_that_stopped_reading_loses_its_slot(
    url, pipeline, connections, monkeypatch, caplog, exports
):
    # Pings begin only once the client is stuck, however long that takes.
    stuck, keep_alive = threading.Event(), connection.Connection.keep_alive

    async def once_stuck(self):
        await self.loop.run_in_executor(None, stuck.wait, 120)
        await keep_alive(self)

    monkeypatch.setattr(connection.Connection, "keep_alive", once_stuck)
    monkeypatch.setattr(connection, "PING_INTERVAL", 0.01)
    monkeypatch.setattr(connection, "PING_TIMEOUT", 0.1)
    with closing(StalledClient(url)) as client:
        client.send(wire.pack(REQUEST))
        eventually(lambda: any(caches.prefilled for caches in list(pipeline.slots)))
        for _ in range(exports):
            client.send(wire.pack({"endpoint": "export"}))
        eventually(lambda: connections[0].paused == bool(exports))
        stuck.set()
        eventually(lambda: len(pipeline.slots) == 0)
    assert "answered no ping" in caplog.text


def test_an_idle_client_that_answers_pings_keeps_its_history(url, connections, monkeypatch):
    monkeypatch.setattr(connection, "PING_INTERVAL", 0.01)
    with Client(url) as client:
        client.call(REQUEST)
        latency = connections[0].latency
        eventually(lambda: connections[0].latency != latency)
        assert not client.call(REQUEST)["restarted"]


def test_nothing_is_held_for_a_client_that_has_read_its_replies(url, connections):
    with Client(url) as client:
        client.call(REQUEST)
        tracemalloc.start()
        try:
            for content in (padded(16), padded(16, prompt=3), "ä" * MIB, b"", padded(16)):
                client.call(content)
            del content
            eventually(lambda: connections[0].held == 0)
            eventually(lambda: tracemalloc.get_traced_memory()[0] < 8 * MIB)
        finally:
            tracemalloc.stop()


def test_over_the_bound_the_client_that_holds_most_is_dropped(
    url, connections, monkeypatch, caplog
):
    monkeypatch.setattr(connection, "MAX_HELD_BYTES", 24 * MIB)
    exports = framed(wire.pack({"endpoint": "export", "observation/depth": bytes(MIB)}))
    with Client(url) as robot, ExitStack() as stack:
        robot.call(REQUEST)
        senders = []
        for _ in range(4):
            client = stack.enter_context(closing(StalledClient(url)))
            client.send(wire.pack(REQUEST))
            senders.append(threading.Thread(target=client.send_until_dropped, args=(exports,)))
        for sender in senders:
            sender.start()
        eventually(lambda: not any(sender.is_alive() for sender in senders))
        assert not robot.call(REQUEST)["restarted"]
    assert caplog.text.count("clients hold over 24 MiB, and it held the most") == 4


@pytest.mark.heavy
def test_a_client_that_is_far_ahead_is_not_read_until_it_has_been_answered(
    url, pipeline, connections, monkeypatch
):
    monkeypatch.setattr(connection, "MAX_CLIENT_BYTES", 8 * MIB)
    released = threading.Event()

    def hold(*_):
        released.wait(120)

    with Client(url) as client, pipeline.networks.transformer.register_forward_pre_hook(hold):
        requests = [padded(4, session_id=name) for name in "abcd"]
        sender = threading.Thread(target=lambda: [client.send(data) for data in requests])
        sender.start()
        eventually(lambda: not connections[0].transport.is_reading())
        held = connections[0].held
        released.set()
        assert all(client.receive()["restarted"] for _ in requests)
        sender.join()
    assert 8 * MIB < held < 9 * MIB
