"""A token goes only to the server that it was given for."""

from contextlib import asynccontextmanager, contextmanager
from http import HTTPStatus

import pytest
from websockets.asyncio.server import serve

from dreamzero_ros import DreamZeroError
from dreamzero_ros.cli import main
from dreamzero_ros.engine import wire
from dreamzero_ros.engine.remote import RemoteModel
from dreamzero_ros.engine.tokens import check_pairing
from support.recordings import generated, write
from support.servers import in_thread

TOKEN = "only-for-the-first-server"
GIVEN = {"server": "ws://localhost:1", "token_file": "first"}
HANDSHAKE = {
    "image_resolution": [18, 32],
    "n_external_cameras": 2,
    "needs_wrist_camera": True,
    "action_space": "joint_position",
}


@contextmanager
def server(redirect=None):
    """Gives a server's URL, and the Authorization header of each of its clients."""
    heard = []

    def screen(socket, request):
        heard.append(request.headers.get("Authorization"))
        if redirect:
            response = socket.respond(HTTPStatus.FOUND, "")
            response.headers["Location"] = redirect
            return response
        return None

    async def greet(socket):
        await socket.send(wire.pack(HANDSHAKE))
        async for _ in socket:
            await socket.send("there is no model")

    @asynccontextmanager
    async def listening():
        async with serve(greet, "127.0.0.1", 0, process_request=screen) as serving:
            yield serving.sockets[0].getsockname()[1]

    with in_thread(listening()) as url:
        yield url, heard


@pytest.mark.parametrize(
    "changes", [{"server": "ws://localhost:2"}, {"server": ""}, {"token_file": "second"}]
)
def test_a_server_or_its_token_does_not_change_alone(changes):
    with pytest.raises(DreamZeroError, match="the token_file is for ws://localhost:1"):
        check_pairing(GIVEN, changes)


@pytest.mark.parametrize(
    "steps",
    [
        [{"server": "ws://localhost:2", "token_file": "first"}],
        [{"token_file": ""}, {"server": "ws://localhost:2"}, {"token_file": "second"}],
        [{"server": "ws://localhost:1"}, {"token_file": "first"}, {"seed": 1}],
    ],
)
def test_they_change_together_or_after_the_token_is_cleared(steps):
    values = dict(GIVEN)
    for changes in steps:
        assert check_pairing(values, changes) is None
        values |= changes


def test_a_redirect_to_another_server_is_not_followed():
    with (
        server() as (other, others_heard),
        server(redirect=other) as (url, heard),
        pytest.raises(DreamZeroError, match=f"redirects to {other}"),
    ):
        RemoteModel(url, TOKEN).open()
    assert (heard, others_heard) == ([f"Api-Key {TOKEN}"], [])


@pytest.mark.heavy
@pytest.mark.parametrize("own", [None, "only-for-the-second-server"])
def test_a_server_that_is_compared_gets_only_its_own_token(own, tmp_path):
    (tmp_path / "first").write_text(TOKEN)
    (tmp_path / "second").write_text(own or "")
    with server() as (url, heard), server() as (other, others_heard):
        options = ["--server", url, "--token-file", tmp_path / "first"]
        token = f",token_file={tmp_path / 'second'}" if own else ""
        options += ["--compare", f"server={other}{token}", "--out", tmp_path / "report.html"]
        main(["evaluate", *map(str, [write(tmp_path / "bag", generated(0.5)), *options])])
    assert set(heard) == {f"Api-Key {TOKEN}"}
    assert set(others_heard) == {own and f"Api-Key {own}"}
