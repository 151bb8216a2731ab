"""`dreamzero serve`."""

import argparse
import asyncio
import gc
import ipaddress
import signal
import socket
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from dreamzero_ros.cli.common import Commands, add_model_options
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.options import ModelOptions
from dreamzero_ros.schema.parameters import from_values
from dreamzero_ros.utils.heap import frozen_heap

_WARM_SESSIONS = 4
"""Without --max-sessions, any further session records its CUDA graphs as it goes."""


def add_to(commands: Commands) -> None:
    parser = commands.add_parser("serve", help="serve a checkpoint to robots over websockets")
    parser.add_argument("--host", default="127.0.0.1", help="any but loopback needs a token")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one")
    access = parser.add_mutually_exclusive_group()
    access.add_argument("--token-file", type=Path, help="clients must send this token")
    access.add_argument("--allow-anyone", action="store_true", help="serve a network without one")
    parser.add_argument("--max-sessions", type=int, help="by default as many as fit, up to 64")
    parser.add_argument(
        "--wrap-actions",
        action="store_true",
        help='answer the infer endpoint with {"actions": …}, for RoboArena and MolmoSpaces',
    )
    robot = parser.add_mutually_exclusive_group()
    robot.add_argument("--embodiment", help="the robot's tag, if the checkpoint has several")
    robot.add_argument("--robot", help="a profile, for its tag, prompt, layout and instructions")
    add_model_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from dreamzero_ros.engine.factory import LocalModel
    from dreamzero_ros.engine.tokens import read_token
    from dreamzero_ros.robot.profile.loading import load_profile

    token = read_token(arguments.token_file) if arguments.token_file else None
    _check_address(arguments.host, arguments.port, guarded=bool(token or arguments.allow_anyone))
    profile = load_profile(arguments.robot) if arguments.robot else None
    model = LocalModel.of(from_values(ModelOptions, vars(arguments)), profile, arguments.embodiment)

    from dreamzero_ros.serving.server import Server, load_pipeline

    pipeline = load_pipeline(model, arguments.max_sessions)
    capacity = pipeline.slots.capacity
    server = Server(pipeline, token, arguments.wrap_actions)
    warm_sessions = arguments.max_sessions or min(capacity, _WARM_SESSIONS)
    server.warm_up(profile.instructions if profile else (), warm_sessions)
    gc.collect()
    with frozen_heap():
        listening = server.listening(arguments.host, arguments.port)
        asyncio.run(_serve(listening, arguments.host, capacity))
    return 0


def _check_address(host: str, port: int, guarded: bool) -> None:
    """Refuse an address that cannot or should not be served, before minutes go into loading."""
    try:
        found = socket.getaddrinfo(
            host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        if not guarded and not all(
            ipaddress.ip_address(entry[4][0]).is_loopback for entry in found
        ):
            raise DreamZeroError(
                f"{host or 'every address'} is not loopback; give --token-file, or --allow-anyone"
            )
        socket.create_server((host, port), family=found[0][0]).close()
    except (OSError, OverflowError, UnicodeError) as error:
        raise DreamZeroError(
            f"cannot listen on {host}:{port} ({error}); choose another --host or --port"
        ) from error


async def _serve(listening: AbstractAsyncContextManager[int], host: str, capacity: int) -> None:
    ended = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, ended.set)
    async with listening as port:
        shown = f"[{host}]" if ":" in host else host
        print(f"Serving up to {capacity} sessions on ws://{shown}:{port}", flush=True)
        await ended.wait()
