"""The websocket server: how many sessions it has room for, who may connect, and its HTTP routes."""

import asyncio
import json
import threading
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from dataclasses import asdict, replace
from functools import partial
from http import HTTPStatus
from typing import Any

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from dreamzero_ros import __version__
from dreamzero_ros.engine import wire
from dreamzero_ros.engine.factory import LocalModel
from dreamzero_ros.engine.tokens import authorizes
from dreamzero_ros.model.loading import choose_devices
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.session import InferenceSession
from dreamzero_ros.policy.warmup import warm_up, warm_up_shapes
from dreamzero_ros.runtime.pool import MAX_SESSIONS
from dreamzero_ros.schema import DreamZeroError, Sampling
from dreamzero_ros.schema.fingerprints import digest
from dreamzero_ros.schema.parameters import changed
from dreamzero_ros.serving.connection import Connection
from dreamzero_ros.serving.handler import ClientHandler, ServerContext
from dreamzero_ros.serving.health import STUCK_AFTER, Health
from dreamzero_ros.serving.messages import OUTPUTS
from dreamzero_ros.serving.scheduler import Scheduler

MAX_CONNECTIONS = 128


def load_pipeline(model: LocalModel, max_sessions: int | None) -> Pipeline:
    """Load the model with room for so many sessions, or by default for as many as is wise."""
    checkpoint = model.read()
    devices = choose_devices(model.options.device)
    plan = checkpoint.plan(model.options.runtime, devices)
    fitting = min(plan.sessions, MAX_SESSIONS)
    if max_sessions is not None and not 1 <= max_sessions <= fitting:
        raise DreamZeroError(f"--max-sessions is {max_sessions}; 1 to {fitting} fit")
    # Room is left for decoding video, unless that would leave a single robot.
    sessions = max_sessions or min(fitting, max(2, plan.sessions_beside_decoding))
    plan = replace(plan, sessions=sessions)
    return Pipeline.from_checkpoint(checkpoint, devices, plan, model.options.sampling)


class Server:
    """Serves one pipeline to many clients, from an event loop. The model has its own thread."""

    def __init__(
        self, pipeline: Pipeline, token: str | None = None, wrap_actions: bool = False
    ) -> None:
        self._pipeline = pipeline
        self._token = token
        self._connections = 0
        self.scheduler = Scheduler(pipeline)
        self._video_thread = ThreadPoolExecutor(1, "video")
        self._metadata: dict[str, Any] = {
            "version": wire.PROTOCOL_VERSION,
            "dreamzero_ros": __version__,
            "embodiment": asdict(pipeline.embodiment),
            "training": pipeline.transforms.data.as_data(),
            "prompt": pipeline.prompter.template,
            "layout": pipeline.stitcher.layout,
            "outputs": list(OUTPUTS),
            "max_sessions": pipeline.slots.capacity,
            "plan": asdict(pipeline.plan.summary),
            "fingerprint": digest(pipeline.digest, repr(changed(pipeline.sampling, Sampling))),
        }
        self._context = ServerContext(
            pipeline, self.scheduler, self._video_thread, self._metadata, wrap_actions
        )
        self._health = Health(pipeline, self.scheduler)
        self._model = threading.Thread(target=self.scheduler.run, name="model", daemon=True)

    def warm_up(self, instructions: Sequence[str], sessions: int) -> None:
        """Warm up in the model's own thread, because cuDNN's plans belong to the thread.

        CUDA graphs are recorded for each KV cache, so this records them for so many `sessions`.
        """
        self._start_model()
        seconds = self.scheduler.between_steps(partial(self._warm_up, instructions, sessions))
        self._metadata["chunk_seconds"] = seconds.result()

    @asynccontextmanager
    async def listening(self, host: str, port: int) -> AsyncIterator[int]:
        """Accept clients within this context. It gives the port, a free one if 0 was asked for."""
        self._start_model()
        connection: Any = partial(Connection, peers=set())
        try:
            async with serve(
                self._handle,
                host,
                port,
                process_request=self._process_request,
                process_response=_add_protocol_header,
                compression=None,
                max_size=wire.MAX_MESSAGE_BYTES,
                close_timeout=2,
                # It limits what is queued, and sends the pings.
                create_connection=connection,
                max_queue=None,
                ping_interval=None,
            ) as server:
                yield next(iter(server.sockets)).getsockname()[1]
        finally:
            self.scheduler.close()
            self._video_thread.shutdown(cancel_futures=True)
            await asyncio.to_thread(self._model.join, STUCK_AFTER)

    def _start_model(self) -> None:
        if self._model.ident is None:
            self._model.start()

    def _warm_up(self, instructions: Sequence[str], sessions: int) -> float:
        pipeline = self._pipeline
        with ExitStack() as stack:
            seconds = warm_up(
                stack.enter_context(closing(InferenceSession(pipeline))), instructions
            )
            for _ in range(sessions - 1 if pipeline.plan.compile == "graphs" else 0):
                warm_up_shapes(stack.enter_context(closing(InferenceSession(pipeline))))
        return seconds

    async def _handle(self, socket: ServerConnection) -> None:
        assert isinstance(socket, Connection)
        self._connections += 1
        try:
            with suppress(ConnectionClosed):
                await socket.send(wire.pack(self._handshake()))
                await ClientHandler(self._context, socket).run()
        finally:
            self._connections -= 1

    def _handshake(self) -> dict[str, Any]:
        """The first message to a client, with exactly the keys that NVIDIA's server sends."""
        embodiment = self._pipeline.embodiment
        wrist = sum("wrist" in view for view in embodiment.views)
        return {
            "image_resolution": embodiment.resolutions[embodiment.views[0]][::-1],
            "needs_wrist_camera": wrist > 0,
            "n_external_cameras": len(embodiment.views) - wrist,
            "needs_stereo_camera": False,
            "needs_session_id": True,
            "action_space": "joint_position",
        }

    def _process_request(self, socket: ServerConnection, request: Request) -> Response | None:
        """Answer an HTTP route or refuse a client. None lets the websocket open."""
        route = request.path.partition("?")[0]
        offered = request.headers.get_all("Authorization")
        if route == "/healthz":
            problem = self._health.problem()
            status = HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK
            return socket.respond(status, f"{problem or 'OK'}\n")
        if "Origin" in request.headers:  # Or any web page could use a server on loopback.
            return socket.respond(HTTPStatus.FORBIDDEN, "browsers are not served\n")
        if self._token and not (len(offered) == 1 and authorizes(offered[0], self._token)):
            text = "send Authorization: Api-Key TOKEN, or Bearer TOKEN\n"
            return socket.respond(HTTPStatus.UNAUTHORIZED, text)
        if route == "/metadata":
            response = socket.respond(HTTPStatus.OK, json.dumps(self._metadata) + "\n")
            del response.headers["Content-Type"]
            response.headers["Content-Type"] = "application/json"
            return response
        if self._connections >= MAX_CONNECTIONS:
            text = f"{MAX_CONNECTIONS} clients are connected already\n"
            return socket.respond(HTTPStatus.SERVICE_UNAVAILABLE, text)
        return None


def _add_protocol_header(socket: ServerConnection, request: Request, response: Response) -> None:
    response.headers[wire.PROTOCOL_HEADER] = str(wire.PROTOCOL_VERSION)
