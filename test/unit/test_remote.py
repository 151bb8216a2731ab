"""Our client: with our server, and with stand-ins that answer as the two others were seen to."""

import json
import time
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from websockets.asyncio.server import serve

from dreamzero_ros import DreamZeroError, Observation, Sampling
from dreamzero_ros.engine import client, remote, wire
from dreamzero_ros.engine.factory import choose_model
from dreamzero_ros.engine.remote import RemoteModel
from dreamzero_ros.schema.embodiment import Framing
from dreamzero_ros.schema.options import EngineOptions
from dreamzero_ros.schema.parameters import from_values, parameters_of
from dreamzero_ros.serving.server import Server
from support.reference import CAMERAS, PORTABLE, RANDOM_CHECKPOINT, Case, assert_close
from support.robots import profile
from support.servers import KEYS, eventually, in_thread

HANDSHAKE = {
    "image_resolution": [180, 320],
    "n_external_cameras": 2,
    "needs_wrist_camera": True,
    "needs_stereo_camera": False,
    "needs_session_id": True,
    "action_space": "joint_position",
}
ACTIONS = np.arange(24 * 8, dtype=np.float32).reshape(24, 8)
# Each pixel says which view and which frame it belongs to.
OBSERVATION = Observation(
    {
        view: np.full((9, 180, 320, 3), 10 * index + np.arange(9)[:, None, None, None], np.uint8)
        for index, view in enumerate(CAMERAS)
    },
    {"joint_position": np.arange(7), "gripper_position": 0.5},
    "pick it up",
)
LATE = object()


@contextmanager
def stand_in(*replies, route="", handshake=HANDSHAKE, **options):
    """Gives our client and what it sent. A reply that is `LATE` comes only with the next."""
    heard, replies = [], list(replies)

    async def converse(socket):
        await socket.send(wire.pack(handshake))
        owes_a_reply = False
        async for data in socket:
            heard.append(data and wire.unpack(data))
            if data:
                reply = replies.pop(0) if replies else ACTIONS
                if owes_a_reply:
                    await socket.send(wire.pack(-ACTIONS))
                owes_a_reply = reply is LATE
                if not owes_a_reply:
                    await socket.send(reply if isinstance(reply, str) else wire.pack(reply))

    @asynccontextmanager
    async def listening():
        async with serve(converse, "127.0.0.1", 0, max_size=None) as server:
            yield server.sockets[0].getsockname()[1]

    with (
        in_thread(listening()) as url,
        closing(RemoteModel(url + route, **options).open()) as engine,
    ):
        yield engine, heard


def test_what_another_server_is_sent():
    with stand_in(ACTIONS, {"actions": ACTIONS}) as (engine, heard):
        chunks = [engine.infer(OBSERVATION, restart) for restart in (True, False, True)]
    assert_close([chunk.absolute for chunk in chunks], [ACTIONS] * 3, 0)
    first, second, third = heard
    state = {"observation/joint_position", "observation/gripper_position"}
    assert first.keys() == second.keys() == {*KEYS, *state, "prompt", "session_id", "endpoint"}
    assert (first["endpoint"], first["prompt"]) == ("infer", "pick it up")
    assert [first[key].shape for key in KEYS] == [(180, 320, 3)] * 3
    assert [first[key][0, 0, 0] for key in KEYS] == [8, 18, 28]
    assert list(second[KEYS[1]][:, 0, 0, 0]) == [10, 13, 15, 18]
    assert list(first["observation/gripper_position"]) == [0.5]
    assert first["session_id"] == second["session_id"] != third["session_id"]


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (
            "Traceback (most recent call last):\n  File x\nKeyError: 'a'\n",
            "answered: KeyError: 'a'$",
        ),
        ({"type": "error", "message": "Internal inference error"}, "answered: Internal inference"),
        (json.dumps({"type": "error", "error": "No policy", "code": "x"}), "answered: No policy$"),
        (ACTIONS[:, :7], "no finite"),
        (ACTIONS * np.nan, "no finite"),
        (LATE, "did not answer within 1 s"),
    ],
)
def test_a_bad_or_late_reply_is_an_error_and_a_new_episode_follows(reply, words, caplog):
    caplog.set_level("INFO", "dreamzero_ros")
    with stand_in(ACTIONS, reply) as (engine, heard):
        engine.infer(OBSERVATION, True)
        engine._client.timeout = 1 if reply is LATE else 60
        with pytest.raises(DreamZeroError, match=words):
            engine.infer(OBSERVATION, False)
        eventually(lambda: len(heard) == 2)
        engine._client.timeout = 60
        chunk = engine.infer(OBSERVATION, False)
    assert_close(chunk.absolute, ACTIONS, 0)
    assert chunk.restarted
    assert heard[2]["session_id"] != heard[1]["session_id"]
    assert "again, so a new episode starts" in caplog.text


def test_after_an_abort_the_session_is_new_and_the_old_reply_is_never_read():
    with stand_in(LATE) as (engine, heard):
        assert engine.infer(OBSERVATION, True, lambda: not heard) is None
        assert_close(engine.infer(OBSERVATION, False).absolute, ACTIONS, 0)
    assert heard[0]["session_id"] != heard[1]["session_id"]


@pytest.fixture
def slow_calls(monkeypatch):
    """A list of the seconds that the next calls take, on a simulated clock."""
    seconds, clock, exchange = [], SimpleNamespace(now=0.0), client.WebsocketClient._exchange
    simulated = SimpleNamespace(monotonic=lambda: clock.now, sleep=time.sleep)

    async def slowly(self, data):
        reply = await exchange(self, data)
        clock.now += seconds.pop(0)
        return reply

    monkeypatch.setattr(client, "time", simulated)
    monkeypatch.setattr(remote, "time", simulated)
    monkeypatch.setattr(client.WebsocketClient, "_exchange", slowly)
    return seconds


@pytest.mark.parametrize(("follows", "timeout"), [(True, 18), (False, 10)])
def test_another_server_is_warmed_up_and_the_deadline_follows_its_warm_chunks(
    slow_calls, follows, timeout
):
    slow_calls += [200, 150, 100, 100, 7, 8, 8, 9, timeout - 1, timeout + 1]
    with stand_in(timeout_follows=follows) as (engine, heard):
        assert engine.warm_up() == 9
        assert engine.infer(OBSERVATION, False).restarted
        with pytest.raises(DreamZeroError, match=f"did not answer within {timeout} s"):
            engine.infer(OBSERVATION, False)
    assert [request[KEYS[0]].ndim for request in heard[:9]] == [3, 4, 4, 4, 3, 4, 4, 4, 3]
    assert len({request["session_id"] for request in heard}) == 3


def test_a_warm_server_is_asked_for_one_window(slow_calls):
    slow_calls += [2, 3, 3, 3]
    with stand_in() as (engine, heard):
        assert (engine.warm_up(), len(heard)) == (3, 4)


def test_without_a_warm_up_the_first_calls_may_take_minutes_and_again_after_a_failure(slow_calls):
    slow_calls += [*[200] * 8, 11, 200, 601]
    with stand_in(timeout_follows=True) as (engine, _):
        for calls, timeout in ((8, 10), (1, 600)):
            for _ in range(calls):
                assert_close(engine.infer(OBSERVATION, False).absolute, ACTIONS, 0)
            with pytest.raises(DreamZeroError, match=f"did not answer within {timeout} s"):
                engine.infer(OBSERVATION, False)


def test_vllm_omni_is_kept_from_timing_out(monkeypatch):
    monkeypatch.setattr(client, "_KEEP_ALIVE", 0.02)
    with stand_in(route=client.VLLM_ROUTE) as (_, heard), stand_in() as (_, by_the_reference):
        eventually(lambda: len(heard) >= 20)
    assert (set(heard), by_the_reference) == ({b""}, [])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sampling": {"quality": "fast"}}, "cannot be told quality"),
        ({"handshake": HANDSHAKE | {"action_space": "cartesian_position"}}, "does not serve"),
    ],
)
def test_another_server_that_does_not_fit_is_refused(options, words):
    with pytest.raises(DreamZeroError, match=words), stand_in(**options):
        pass


@pytest.mark.heavy
def test_our_server_gives_the_goldens_and_its_loss_is_told_and_retried_ever_later(pipeline):
    case, server = (
        Case("nine-frames", PORTABLE),
        Server(replace(pipeline, sampling=Sampling("mask4")), "t" * 16),
    )
    with in_thread(server.listening("127.0.0.1", 0)) as url:
        options = RemoteModel(url, "t" * 16, 60, {"quality": "lossless"})
        for changes, words in [
            ({"token": None}, "give its token in token_file"),
            ({"framing": Framing("do {instruction}")}, "another prompt"),
        ]:
            with pytest.raises(DreamZeroError, match=words):
                replace(options, **changes).open()
        assert options.training_data().as_data() == pipeline.transforms.data.as_data()
        engine = options.open()
        chunks = [engine.infer(case.observation(index), index == 0) for index in range(2)]
    assert engine.embodiment == pipeline.embodiment
    assert chunks[0].surprise is None
    assert chunks[1].surprise > 0
    assert_close([chunk.absolute for chunk in chunks], case.golden["actions"][:2], 1e-4)
    with closing(engine):
        with pytest.raises(DreamZeroError, match="lost, and the history with it"):
            engine.infer(OBSERVATION, False)
        pauses = []
        for _ in range(3):
            with pytest.raises(DreamZeroError, match="cannot reach"):
                engine.infer(OBSERVATION, True)
            pauses.append(engine._client._backoff)
    assert pauses == [0.25, 0.5, 1]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {"checkpoint": RANDOM_CHECKPOINT, "memory": "int8", "compile": "none"},
            "checkpoint, memory, compile cannot take effect",
        ),
        ({"server": "127.0.0.1:8000"}, "must look like ws://"),
        ({"server": "", "token_file": "token"}, "is for a server"),
        ({"token_file": __file__}, "one line of 16 to 512"),
    ],
)
def test_settings_that_cannot_take_effect_are_refused(changes, words):
    defaults = {name: parameter.default for name, parameter in parameters_of(EngineOptions).items()}
    options = from_values(EngineOptions, defaults | {"server": "ws://127.0.0.1:8000"} | changes)
    with pytest.raises(DreamZeroError, match=words):
        choose_model(options, profile())
