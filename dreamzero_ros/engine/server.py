"""The websocket server: who may connect, and its HTTP routes."""

import asyncio
import hmac
import json
import threading
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from dataclasses import asdict
from functools import partial
from http import HTTPStatus
from typing import Any

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from dreamzero_ros import __version__
from dreamzero_ros.engine import wire
from dreamzero_ros.engine.conversation import Conversation, Service
from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.engine.scheduler import MAX_DEADLINE, Scheduler
from dreamzero_ros.engine.tokens import authorization
from dreamzero_ros.policy import Session
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.warmup import blank_observation, meet_every_shape
from dreamzero_ros.schema import Chunk, Sampling
from dreamzero_ros.schema.errors import RefusedError

MAX_CONNECTIONS = 128

_STUCK_AFTER = 60.0


class Server:
    def __init__(self, pipeline: Pipeline, sampling: Sampling, token: str | None = None) -> None:
        self._pipeline, self._token, self._connections = pipeline, token, 0
        self.scheduler, self._video_thread = Scheduler(pipeline), ThreadPoolExecutor(1, "video")
        metadata = {
            "version": wire.PROTOCOL_VERSION,
            "dreamzero_ros": __version__,
            "embodiment": asdict(pipeline.recipe.embodiment),
            "prompt": pipeline.prompter.template,
            "layout": pipeline.stitcher.layout,
            "max_sessions": pipeline.slots.capacity,
        }
        self._service = Service(pipeline, sampling, self.scheduler, self._video_thread, metadata)
        self._probe: Future[Chunk] | None = None
        self._model = threading.Thread(target=self.scheduler.run, name="model", daemon=True)

    def warm_up(self, instructions: Sequence[str], sessions: int) -> None:
        """In the model's own thread, because cuDNN's plans belong to the thread that built them.

        CUDA graphs are recorded for each KV cache, so this records them for so many sessions.
        """
        self._start_model()
        seconds = self.scheduler.between_steps(partial(self._warm_up, instructions, sessions))
        self._service.metadata["chunk_seconds"] = seconds.result()

    @asynccontextmanager
    async def listening(self, host: str, port: int) -> AsyncIterator[int]:
        """Gives the port, which is a free one if 0 was asked for."""
        self._start_model()
        try:
            async with serve(
                self._converse,
                host,
                port,
                process_request=self._screen,
                process_response=_announce,
                compression=None,
                max_size=wire.MAX_MESSAGE_BYTES,
                max_queue=1,
                close_timeout=2,
            ) as server:
                yield next(iter(server.sockets)).getsockname()[1]
        finally:
            self.scheduler.close()
            self._video_thread.shutdown(cancel_futures=True)
            await asyncio.to_thread(self._model.join, _STUCK_AFTER)

    def _start_model(self) -> None:
        if self._model.ident is None:
            self._model.start()

    def _warm_up(self, instructions: Sequence[str], sessions: int) -> float:
        pipeline, sampling = self._pipeline, self._service.sampling
        with ExitStack() as stack:
            engine = stack.enter_context(closing(LocalEngine(pipeline, sampling)))
            seconds = engine.warm_up(instructions)
            for _ in range(sessions - 1 if pipeline.plan.compile == "graphs" else 0):
                session = stack.enter_context(Session(pipeline, sampling, None))
                meet_every_shape(pipeline, session, sampling)
        return seconds

    async def _converse(self, socket: ServerConnection) -> None:
        self._connections += 1
        try:
            with suppress(ConnectionClosed):
                await socket.send(wire.pack(self._handshake()))
                await Conversation(self._service, socket).run()
        finally:
            self._connections -= 1

    def _handshake(self) -> dict[str, Any]:
        embodiment = self._pipeline.recipe.embodiment
        wrist = sum("wrist" in view for view in embodiment.views)
        return {
            "image_resolution": embodiment.resolutions[embodiment.views[0]][::-1],
            "needs_wrist_camera": wrist > 0,
            "n_external_cameras": len(embodiment.views) - wrist,
            "needs_stereo_camera": False,
            "needs_session_id": True,
            "action_space": "joint_position",
        }

    def _screen(self, socket: ServerConnection, request: Request) -> Response | None:
        route, offered = request.path.partition("?")[0], request.headers.get_all("Authorization")
        if route == "/healthz":
            trouble = self._trouble()
            status = HTTPStatus.SERVICE_UNAVAILABLE if trouble else HTTPStatus.OK
            return socket.respond(status, f"{trouble or 'OK'}\n")
        if "Origin" in request.headers:  # Or any web page could use a server on loopback.
            return socket.respond(HTTPStatus.FORBIDDEN, "browsers are not served\n")
        given = "".join(offered).encode(errors="replace")
        if self._token and not hmac.compare_digest(given, authorization(self._token).encode()):
            return socket.respond(HTTPStatus.UNAUTHORIZED, "send Authorization: Api-Key TOKEN\n")
        if route == "/metadata":
            response = socket.respond(HTTPStatus.OK, json.dumps(self._service.metadata) + "\n")
            del response.headers["Content-Type"]
            response.headers["Content-Type"] = "application/json"
            return response
        if self._connections >= MAX_CONNECTIONS:
            text = f"{MAX_CONNECTIONS} clients are connected already\n"
            return socket.respond(HTTPStatus.SERVICE_UNAVAILABLE, text)
        return None

    def _trouble(self) -> str:
        since = self.scheduler.busy_since
        if since is not None and time.monotonic() - since > _STUCK_AFTER:
            return f"a step has been running for over {_STUCK_AFTER:g} s"
        if not self.scheduler.failing:
            return ""
        # A load balancer sends a failing server nothing, so it has to find out by itself.
        if self._probe is None or self._probe.done():
            session = Session(self._pipeline, self._service.sampling, None)
            job = session._job(blank_observation(self._pipeline.recipe.embodiment))
            with suppress(RefusedError):
                self._probe = self.scheduler.submit(job, MAX_DEADLINE)
                self._probe.add_done_callback(lambda _: session.close())
        return "the last inference failed; see the server's log"


def _announce(socket: ServerConnection, request: Request, response: Response) -> None:
    response.headers[wire.PROTOCOL_HEADER] = str(wire.PROTOCOL_VERSION)
