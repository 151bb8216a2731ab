"""Our server, as clients of each kind meet it."""

import json
import os
import socket
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import replace

import msgpack
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from websockets.exceptions import ConnectionClosed, InvalidStatus

from dreamzero_ros import Sampling
from dreamzero_ros.cli import main
from dreamzero_ros.engine import wire
from dreamzero_ros.serving.handler import ClientHandler
from dreamzero_ros.serving.server import Server
from support.reference import PORTABLE, ROOT, Case, assert_close, load_pipeline
from support.servers import KEYS, Client, eventually, get, in_thread, message

CASE = Case("mask8", PORTABLE)
CALLS, GOLDEN = [CASE.observation(index) for index in range(3)], CASE.golden["actions"]
QUICK = {"steps": 1, "guidance": 1}
OPENPI = ROOT / ".venv" / "openpi" / "bin" / "python"


@pytest.fixture(scope="module")
def pipeline():
    return load_pipeline()


@pytest.fixture(scope="module")
def url(pipeline):
    with in_thread(Server(pipeline).listening("127.0.0.1", 0)) as url:
        yield url


@pytest.fixture
def client(url):
    with Client(url) as client:
        yield client


def quick(index, **more):
    return message(CALLS[index], **{"sampling": QUICK} | more)


@contextmanager
def held_in_a_pass(pipeline, messages):
    """Gives an event that is set once the model is in a denoising pass.

    The model stays there until the block has ended and the server has acted on so many messages.
    """
    arrived, released = threading.Event(), threading.Event()
    act, acted = ClientHandler._dispatch, []

    def hold(*_):
        arrived.set()
        released.wait()

    async def counted(handler, content):
        reply = await act(handler, content)
        acted.append(content)
        return reply

    with (
        pipeline.networks.transformer.register_forward_pre_hook(hold),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(ClientHandler, "_dispatch", counted)
        try:
            yield arrived
            eventually(lambda: len(acted) == messages)
        finally:
            released.set()


@pytest.mark.heavy
@pytest.mark.skipif(not OPENPI.exists(), reason="`make test` has not installed openpi-client")
def test_the_real_openpi_client_gets_the_golden_actions(url, tmp_path):
    for index, call in enumerate(CALLS):
        np.savez(tmp_path / f"{index}.npz", **message(call))
    script = ROOT / "test" / "support" / "openpi_robot.py"
    environment = {"PATH": os.defpath, "no_proxy": "*"}
    subprocess.run([OPENPI, script, url], cwd=tmp_path, env=environment, check=True, timeout=120)
    assert_close(np.load(tmp_path / "actions.npy"), GOLDEN[:3], 1e-4)


def test_the_references_client_gets_its_handshake_a_bare_array_and_its_reset(client):
    assert client.handshake == {
        "image_resolution": [180, 320],
        "needs_wrist_camera": True,
        "n_external_cameras": 2,
        "needs_stereo_camera": False,
        "needs_session_id": True,
        "action_space": "joint_position",
    }
    extras = {"endpoint": "infer", "session_id": "a", "observation/cartesian_position": np.zeros(6)}
    assert_close(client.call(message(CALLS[0], **extras)), GOLDEN[0], 1e-4)
    assert client.call({"endpoint": "reset"}) == "reset successful"
    assert client.call(quick(1))["restarted"]


@pytest.mark.heavy
def test_a_session_id_begins_an_episode_and_reaches_no_other_connection(url, client):
    client.call(quick(0, session_id="a"))
    with Client(url) as other:
        restarts = [other.call(quick(1, session_id=name))["restarted"] for name in "aab"]
        other.call({"endpoint": "reset", "session_id": "a"})
    assert restarts == [True, False, True]
    assert_close(client.call(message(CALLS[1], session_id="a"))["actions"], GOLDEN[1], 1e-4)


def test_outputs_come_on_request(client):
    names = ["video", "trajectory", "video_latents", "picture"]
    reply = client.call(quick(0, outputs=names, seed=3))
    shapes = [(8, 64, 128, 3), (1, 24, 32), (16, 2, 8, 16), (64, 128, 3)]
    assert [reply[name].shape for name in names] == shapes


def test_an_abort_and_a_newer_observation_leave_no_trace(pipeline, client):
    client.call(quick(0))
    with held_in_a_pass(pipeline, messages=4) as arrived:
        client.send(message(CALLS[2]))
        assert arrived.wait(30)
        for content in ({"endpoint": "abort"}, message(CALLS[0]), message(CALLS[1])):
            client.send(content)
    assert [client.receive() for _ in range(3)] == [
        "the chunk was aborted",
        {"aborted": 1},
        "a newer observation replaced this one",
    ]
    assert_close(client.receive()["actions"], GOLDEN[1], 1e-4)


def test_the_client_is_told_when_its_history_is_lost(pipeline, client):
    client.call(quick(0))
    with held_in_a_pass(pipeline, messages=2) as arrived:
        client.send(message(CALLS[1], prompt="something else"))
        assert arrived.wait(30)
        client.send({"endpoint": "abort"})
    assert "no history now: the next chunk restarts" in client.receive()


@pytest.mark.heavy
def test_a_session_moves_to_another_connection_with_its_events(url, client):
    client.call(quick(0, session_id="a"))
    event = client.call({"endpoint": "instruct", "prompt": "next", "after_chunks": 1})
    exported = client.call({"endpoint": "export"})
    with Client(url) as other:
        assert other.call({"endpoint": "import", **exported}) == {"imported": True}
        assert "damaged" in other.call({"endpoint": "import", "session": b"nothing"})
        reply = other.call(message(CALLS[1], prompt=None, session_id="b"))
        assert_close(reply["actions"], GOLDEN[1], 1e-4)
        assert other.call(quick(2, prompt=None))["instruction_id"] == event["instruction_id"] == 2


def test_a_full_server_refuses_and_a_dropped_client_frees_its_place(
    url, pipeline, client, monkeypatch
):
    eventually(lambda: len(pipeline.slots) == 0)
    monkeypatch.setattr(pipeline.slots, "capacity", 1)
    with Client(url) as other:
        other.call(quick(0))
        assert "room for 1 sessions" in client.call(quick(0))
        other.send(message(CALLS[1]))
        other.socket.socket.shutdown(socket.SHUT_RDWR)
    eventually(lambda: len(pipeline.slots) == 0)
    assert client.call(quick(0))["restarted"]


def test_health_fails_when_inference_does_and_recovers_by_itself(url, pipeline, client):
    assert "lacks observation/" in client.call({"prompt": "a"})
    assert get(url, "/healthz") == (200, "OK\n")
    with pipeline.networks.transformer.register_forward_hook(lambda *_: 1 / 0):
        assert "the server failed: ZeroDivisionError" in client.call(quick(0))
        assert get(url, "/healthz")[0] == 503
    eventually(lambda: get(url, "/healthz")[0] == 200)


def test_health_recovers_while_all_slots_are_taken_and_the_history_stays(
    url, pipeline, client, monkeypatch
):
    eventually(lambda: len(pipeline.slots) == 0)
    monkeypatch.setattr(pipeline.slots, "capacity", 1)
    client.call(message(CALLS[0]))
    with pipeline.networks.transformer.register_forward_hook(lambda *_: 1 / 0):
        assert "the server failed" in client.call(message(CALLS[1]))
        assert get(url, "/healthz")[0] == 503
    eventually(lambda: get(url, "/healthz")[0] == 200)
    with Client(url) as other:
        assert "room for 1 sessions" in other.call(quick(0))
    assert_close(client.call(message(CALLS[1]))["actions"], GOLDEN[1], 1e-4)


def test_the_grey_images_are_encoded_between_requests_and_in_the_warm_ups_thread():
    pipeline, threads = load_pipeline(), []
    encoder, server = (
        pipeline.networks.vae.autoencoder.encoder,
        Server(replace(pipeline, sampling=Sampling(1))),
    )
    encoder.register_forward_hook(lambda *_: threads.append(threading.current_thread()))
    server.warm_up((), 1)
    warming = len(threads)
    with in_thread(server.listening("127.0.0.1", 0)) as url, Client(url) as client:
        client.call(quick(0))
        eventually(lambda: len(threads) == warming + 9)
        client.call(quick(1))
    assert len(threads) == warming + 9 + 3
    assert len(set(threads)) == 1


def test_without_room_the_video_is_refused_and_never_the_chunk(pipeline):
    cramped = replace(pipeline, plan=replace(pipeline.plan, sessions_beside_decoding=1))
    server = Server(cramped)
    with in_thread(server.listening("127.0.0.1", 0)) as url, Client(url) as client:
        client.call(message(CALLS[0]))
        assert "serve with --max-sessions 1" in client.call(message(CALLS[1], outputs=["video"]))
        assert_close(client.call(message(CALLS[1]))["actions"], GOLDEN[1], 1e-4)


def test_only_the_models_thread_copies_a_clients_noise_to_the_device(pipeline, client, monkeypatch):
    """A copy on the event loop would wait for the GPU, and hold up every other client."""
    noise = [np.full(shape, 0.25, np.float32) for shape in pipeline.noise_shapes]
    copiers = []
    to = torch.Tensor.to

    def watched(tensor, *arguments, **options):
        if tensor.numel() and bool((tensor == 0.25).all()):
            copiers.append(threading.current_thread().name)
        return to(tensor, *arguments, **options)

    monkeypatch.setattr(torch.Tensor, "to", watched)
    assert client.call(quick(0, noise=noise))["restarted"]
    assert set(copiers) == {"model"}


def test_a_request_may_leave_a_real_time_servers_quality_or_its_guidance(pipeline):
    server = Server(replace(pipeline, sampling=Sampling.for_quality("realtime")))
    with in_thread(server.listening("127.0.0.1", 0)) as url, Client(url) as client:
        lossless = client.call(message(CALLS[0], sampling={"quality": "lossless"}))
        unguided = client.call(message(CALLS[1], sampling={"guidance": 1}, outputs=["steps_ran"]))
    assert_close(lossless["actions"], GOLDEN[0], 1e-4)
    assert list(unguided["steps_ran"]) == [0, 1, 6, 11]


def test_a_token_guards_all_but_health_and_browsers_are_refused(pipeline, url):
    key = {"Authorization": "Api-Key secret"}
    with in_thread(Server(pipeline, "secret").listening("127.0.0.1", 0)) as locked:
        wrong = ("Api-Key secre", "Bearer secre", "Bearer", "Basic secret", "secret")
        for headers in ({}, *({"Authorization": value} for value in wrong)):
            with pytest.raises(InvalidStatus, match="401"):
                Client(locked, additional_headers=headers)
        assert [get(locked, route)[0] for route in ("/healthz", "/metadata")] == [200, 401]
        for value in ("Bearer secret", "bearer secret"):
            assert get(locked, "/metadata", Authorization=value)[0] == 200
        assert json.loads(get(locked, "/metadata", **key)[1])["embodiment"]["tag"] == "oxe_droid"
        with Client(locked, additional_headers=key) as client:
            assert client.call({"endpoint": "metadata"})["version"] == 1
    with pytest.raises(InvalidStatus, match="403"):
        Client(url, origin="http://page.invalid")


def test_serve_refuses_an_open_or_taken_address_before_loading(url, capsys):
    assert main(["serve", "--checkpoint", "nowhere", "--host", "0.0.0.0"]) == 1
    assert "not loopback; give --token-file" in capsys.readouterr().err
    assert main(["serve", "--checkpoint", "nowhere", "--port", url.rpartition(":")[2]]) == 1
    assert "choose another --host or --port" in capsys.readouterr().err


def array(dtype, shape, data):
    return {b"__ndarray__": True, b"dtype": dtype, b"shape": shape, b"data": data}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("hello", "binary frames"),
        (msgpack.packb([[[]] * 1000] * 2), "over 1024 lists"),
        (b"\xdd\x7f\xff\xff\xff", "not msgpack within our limits"),
        (quick(0) | {KEYS[0]: array("|O", [1], bytes(8))}, "dtype '|O'"),
        (quick(0) | {KEYS[0]: {b"nd": True, b"kind": b"O", b"type": [["", "|O"]]}}, "the dtype"),
        ({"endpoint": "reset", "session_ids": "a"}, "must be a list"),
        (quick(0) | {KEYS[0]: array("|u1", [9000, 9000, 3], b"")}, "has 0 bytes"),
        (quick(0) | {KEYS[0]: np.zeros((9000, 4, 3), np.uint8)}, "8192 pixels"),
        (quick(0) | {"observation/gripper_position": np.nan}, "finite"),
        (quick(0, prompt="a" * 5000), "4096 characters"),
        (quick(0, sampling={"quality": "fast", "steps": 2}), "only one of the two"),
        (quick(0, sampling={"sigmas": [0.5, 0.9]}), "falling"),
        (quick(0, noise=[np.zeros(3), np.zeros(3)]), "of the shapes"),
        (quick(0, guidance=1), "no key 'guidance'"),
        (quick(0, endpoint="infer", outputs=["video"]), "bare array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(client, content, words):
    assert words in client.call(content)


@pytest.mark.heavy
def test_malformed_and_oversized_messages_are_refused_while_another_client_carries_on(url, client):
    scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.binary()
    numbers = arrays(
        st.sampled_from(["u1", "f4", "i8", "c8", "U1"]),
        array_shapes(min_dims=0, min_side=0, max_dims=5),
    )
    names = st.sampled_from(
        ["steps", "sigmas", "quality", "seed", "guidance", "negative_prompt", "x"]
    )
    junk = st.recursive(
        scalars | st.text() | numbers,
        lambda inner: (
            st.lists(inner) | st.dictionaries(names, inner) | st.builds(array, inner, inner, inner)
        ),
        max_leaves=4,
    )
    sound = quick(0)
    keys = st.sampled_from(
        [*sound, "endpoint", "session_id", "noise", "outputs", "deadline", "seed"]
    )
    # One of the two missing states makes it wrong whatever is drawn, and they are looked at last.
    stateless = sound | {"observation/joint_position": None, "observation/gripper_position": None}
    broken = st.builds(lambda key, value: stateless | {key: value}, keys, junk)
    endpoints = st.sampled_from(["instruct", "import"])
    others = st.fixed_dictionaries(
        {"endpoint": endpoints, "prompt": junk, "after_chunks": st.floats()}
    )

    with Client(url) as rogue:

        @settings(max_examples=300)
        @given(st.binary() | junk.map(wire.pack) | broken | others)
        def refused(content):
            reply = rogue.call(content)
            assert isinstance(reply, str)
            assert "the server failed" not in reply

        client.call(quick(0))
        client.send(message(CALLS[1]))
        refused()
        with pytest.raises(ConnectionClosed, match="1009"):
            rogue.call(bytes(wire.MAX_MESSAGE_BYTES + 1))
    assert_close(client.receive()["actions"], GOLDEN[1], 1e-4)
    assert_close(client.call(message(CALLS[2]))["actions"], GOLDEN[2], 1e-4)
