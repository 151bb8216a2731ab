"""`dreamzero serve`."""

import argparse
import asyncio
import gc
import ipaddress
import signal
import socket
from pathlib import Path
from typing import TYPE_CHECKING

from dreamzero_ros.cli.common import Commands, add_model_options
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.heap import frozen_heap

if TYPE_CHECKING:
    from dreamzero_ros.serving.server import Server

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
    from dreamzero_ros.engine.options import EngineOptions
    from dreamzero_ros.engine.tokens import read_token
    from dreamzero_ros.robot.loading import load_profile

    token = read_token(arguments.token_file) if arguments.token_file else None
    _check_address(arguments.host, arguments.port, guarded=bool(token or arguments.allow_anyone))
    profile = load_profile(arguments.robot) if arguments.robot else None
    options = EngineOptions.from_settings(vars(arguments), profile)

    from dreamzero_ros.serving.server import Server

    pipeline, wanted = options.load(), arguments.max_sessions
    fitting = pipeline.slots.capacity
    if wanted is not None and not 1 <= wanted <= fitting:
        raise DreamZeroError(f"--max-sessions is {wanted}; 1 to {fitting} fit")
    # Room is left for decoding video, unless that would leave a single robot.
    capacity = wanted or min(fitting, max(2, pipeline.plan.sessions_beside_decoding))
    pipeline.slots.capacity = capacity
    server = Server(pipeline, options.sampling, token, arguments.wrap_actions)
    server.warm_up(profile.instructions if profile else (), wanted or min(capacity, _WARM_SESSIONS))
    gc.collect()
    with frozen_heap():
        asyncio.run(_serve(server, arguments, capacity))
    return 0


def _check_address(host: str, port: int, guarded: bool) -> None:
    """Before minutes of loading."""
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


async def _serve(server: "Server", arguments: argparse.Namespace, capacity: int) -> None:
    ended, host = asyncio.Event(), arguments.host
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, ended.set)
    async with server.listening(host, arguments.port) as port:
        shown = f"[{host}]" if ":" in host else host
        print(f"Serving up to {capacity} sessions on ws://{shown}:{port}", flush=True)
        await ended.wait()
