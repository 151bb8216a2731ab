"""What other people's clients send and expect, and several histories on one connection.

The messages are those of RoboArena 6fa329f, RoboLab 0aef241 and MolmoSpaces 1320b26.
"""

from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache

import msgpack
import numpy as np
import pytest

from dreamzero_ros import Observation, Sampling
from dreamzero_ros.engine import wire
from dreamzero_ros.policy.session import InferenceSession
from dreamzero_ros.serving import sessions
from dreamzero_ros.serving.server import Server
from support.reference import assert_close, load_pipeline
from support.servers import KEYS, Client, eventually, in_thread

SAMPLING, TOKEN = Sampling(steps=1), "t" * 16


@pytest.fixture
def pipeline():
    return load_pipeline()


@pytest.fixture
def connect(pipeline, monkeypatch):
    """Starts a server with so many slots, and gives a function that connects to it."""

    def start(slots, **options):
        monkeypatch.setattr(pipeline.slots, "capacity", slots)
        server = Server(replace(pipeline, sampling=SAMPLING), TOKEN, **options)
        url = stack.enter_context(in_thread(server.listening("127.0.0.1", 0)))
        headers = {"Authorization": f"Bearer {TOKEN}"}
        return lambda: stack.enter_context(Client(url, additional_headers=headers))

    with ExitStack() as stack:
        yield start


def request(robot, call, dtype=np.float32, **more):
    """All three send one frame a call, and a pose that the model does not read."""
    random = np.random.default_rng([robot, call])
    return {
        **{key: random.integers(0, 256, (180, 320, 3), np.uint8) for key in KEYS},
        "observation/joint_position": random.random(7).astype(dtype),
        "observation/cartesian_position": np.zeros(6, dtype),
        "observation/gripper_position": random.random(1).astype(dtype),
        "prompt": f"fetch block {robot}",
        "session_id": f"robot {robot}",
        "endpoint": "infer",
    } | more


@pytest.fixture(scope="module")
def solo():
    """A robot's actions at these calls of an episode, with a model to itself and no server."""
    own = load_pipeline()
    views, states = (
        wire.view_keys(own.embodiment),
        wire.state_keys(own.embodiment),
    )

    @cache
    def run(robot, calls):
        actions = []
        with closing(InferenceSession(own, SAMPLING)) as session:
            for sent in (request(robot, call) for call in calls):
                images = {view: sent[key] for view, key in views.items()}
                state = {name: sent[key] for name, key in states.items()}
                actions.append(session.step(Observation(images, state, sent["prompt"])).absolute)
        return actions

    return lambda robot, *calls: run(robot, calls)


def restarts(client, robot, call):
    content = request(robot, call)
    del content["endpoint"]
    return client.call(content)["restarted"]


@pytest.mark.heavy
def test_a_history_shows_in_the_actions(solo):
    """Or the tests below would pass with a restart at every call."""
    assert np.abs(solo(0, 0, 1, 2)[1] - solo(0, 1)[0]).max() > 1e-3


@pytest.mark.heavy
@pytest.mark.parametrize("slots", [1, 2, 8])
def test_each_of_robolabs_environments_equals_its_solo_run(connect, pipeline, solo, slots):
    client = connect(slots)()
    rounds = [[client.call(request(robot, call)) for robot in range(3)] for call in range(3)]
    for robot, actions in enumerate(zip(*rounds, strict=True)):
        assert_close(actions, solo(robot, 0, 1, 2), 1e-4)
    assert len(pipeline.slots) == min(slots, 3)
    ids = [f"robot {robot}" for robot in range(3)]
    assert client.call({"endpoint": "reset", "session_ids": ids}) == "reset successful"
    assert len(pipeline.slots) == 0
    assert restarts(client, 0, 0)


@pytest.mark.heavy
@pytest.mark.parametrize("slots", [1, 8])
def test_interleaved_requests_need_not_wait_for_their_replies(connect, solo, slots):
    client = connect(slots)()
    for call in range(2):
        for robot in range(3):
            client.send(request(robot, call))
        for robot in range(3):
            assert_close(client.receive(), solo(robot, 0, 1, 2)[call], 1e-4)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("reset", "restarted"),
    [
        ({"session_ids": ["robot 0"]}, [True, False, False]),
        ({"session_id": "robot 2"}, [False, False, True]),
        ({"session_ids": None}, [False, False, False]),
        ({}, [True, True, True]),
    ],
)
def test_a_reset_ends_the_histories_that_it_names(connect, reset, restarted):
    client = connect(2)()
    for robot in (0, 1, 2, 1):
        client.call(request(robot, 0))
    client.call({"endpoint": "reset", **reset})
    assert [restarts(client, robot, 1) for robot in range(3)] == restarted


@pytest.mark.heavy
def test_a_message_without_an_id_never_continues_another_history_after_a_reset(connect, solo):
    client = connect(2)()
    for robot, call in ((0, 0), (1, 0), (0, 1), (1, 1)):
        client.call(request(robot, call))
    client.call({"endpoint": "reset", "session_id": "robot 1"})
    assert_close(client.call(request(0, 1, session_id=None)), solo(0, 1)[0], 1e-4)
    assert_close(client.call(request(0, 2)), solo(0, 0, 1, 2)[2], 1e-4)
    assert restarts(client, 2, 0)


@pytest.mark.heavy
def test_a_new_id_for_each_episode_holds_one_slot(connect, pipeline):
    new_client = connect(2)
    client, other = new_client(), new_client()
    for episode in range(3):
        client.send(request(episode, 0))
    assert [client.receive().shape for _ in range(3)] == [(24, 8)] * 3
    assert len(pipeline.slots) == 1
    assert restarts(other, 0, 0)


@pytest.mark.heavy
def test_all_slots_of_a_connection_go_with_it(connect, pipeline):
    client = connect(2)()
    for robot in (0, 1, 0):
        client.call(request(robot, 0))
    assert len(pipeline.slots) == 2
    client.socket.close()
    eventually(lambda: len(pipeline.slots) == 0)


@pytest.mark.heavy
def test_export_import_and_instruct_go_by_id(connect, solo):
    client = connect(1)()
    for robot in range(2):
        client.call(request(robot, 0))
    assert "has no session_id 'x'" in client.call({"endpoint": "export", "session_id": "x"})
    exported = client.call({"endpoint": "export", "session_id": "robot 0"})
    client.call({"endpoint": "import", "session_id": "copy", **exported})
    client.call({"endpoint": "instruct", "session_id": "robot 0", "prompt": "stop"})
    assert_close(client.call(request(0, 1, session_id="copy")), solo(0, 0, 1, 2)[1], 1e-4)
    assert_close(client.call(request(1, 1)), solo(1, 0, 1, 2)[1], 1e-4)
    assert "instruction change is waiting" in client.call(request(0, 1))


@pytest.mark.heavy
def test_swapped_histories_are_bounded_and_a_loss_is_told_to_who_has_most(connect, monkeypatch):
    new_client = connect(2)
    modest, greedy = new_client(), new_client()
    for robot in range(2):
        modest.call(request(robot, 0))
    size = len(modest.call({"endpoint": "export"})["session"])
    monkeypatch.setattr(sessions, "MAX_SWAPPED_BYTES", int(3.5 * size))
    for robot in range(4):
        greedy.call(request(robot, 0))
    assert "'robot 0' was dropped" in greedy.call(request(0, 1))
    assert not restarts(greedy, 1, 1)
    assert not restarts(modest, 0, 1)
    assert restarts(greedy, 0, 1)


@pytest.mark.heavy
def test_a_history_that_could_not_be_resumed_is_kept_for_the_next_try(connect, pipeline, solo):
    client = connect(1)()
    for robot in range(2):
        client.call(request(robot, 0))
    with pipeline.networks.image_encoder.register_forward_hook(lambda *_: 1 / 0):
        assert "the server failed" in client.call(request(0, 1))
    for robot in range(2):
        assert_close(client.call(request(robot, 1)), solo(robot, 0, 1, 2)[1], 1e-4)


def test_roboarena_gets_a_map_of_the_actions_with_the_option(connect, solo):
    client = connect(1, wrap_actions=True)()
    reply = client.call(request(0, 0))
    assert list(reply) == ["actions"]
    assert_close(reply["actions"], solo(0, 0, 1, 2)[0], 1e-4)


def test_molmospaces_is_answered_in_the_encoding_of_pypis_msgpack_numpy(connect, solo):
    def encoded(array):
        parts = {b"type": array.dtype.str, b"kind": b"", b"shape": array.shape}
        return {b"nd": True, **parts, b"data": array.tobytes()}

    client = connect(1, wrap_actions=True)()
    client.socket.send(msgpack.packb(request(0, 0, np.float64), default=encoded))
    actions = msgpack.unpackb(client.socket.recv(60))["actions"]
    values = np.frombuffer(actions.pop(b"data"), "<f4").reshape(24, 8)
    assert actions == {b"nd": True, b"type": "<f4", b"kind": b"", b"shape": [24, 8]}
    assert_close(values, solo(0, 0, 1, 2)[0], 1e-4)
    scalar = {b"nd": False, b"type": "<f4", b"data": np.float32(0.5).tobytes()}
    assert wire.unpack(msgpack.packb(scalar)) == 0.5
