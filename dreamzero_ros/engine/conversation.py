"""One client's connection to our server, which is also its session."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed

from dreamzero_ros.engine import wire
from dreamzero_ros.engine.messages import Inference, checked_endpoint
from dreamzero_ros.engine.scheduler import Scheduler
from dreamzero_ros.policy import Session
from dreamzero_ros.policy.job import Job
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.schema import Chunk, DreamZeroError, InputError, Sampling
from dreamzero_ros.schema.errors import RefusedError

_MAX_UNANSWERED = 8
_MAX_ERROR_LENGTH = 2000

_log = logging.getLogger("dreamzero_ros")

_Reply = Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class Service:
    """What all conversations share."""

    pipeline: Pipeline
    sampling: Sampling
    scheduler: Scheduler
    video_thread: Executor
    metadata: dict[str, Any]


class Conversation:
    """A message is acted on when it arrives, and each gets one reply, in order."""

    def __init__(self, service: Service, socket: ServerConnection) -> None:
        self._service, self._socket, self._chore = service, socket, service.scheduler.between_steps
        self._session = Session(service.pipeline, service.sampling, None)
        self._session_id: object = None
        self._chunks: list[Future[Chunk]] = []
        self._replies = asyncio.Queue[_Reply](_MAX_UNANSWERED)

    async def run(self) -> None:
        tasks = [asyncio.create_task(work()) for work in (self._listen, self._answer)]
        try:
            await self._socket.wait_closed()
        finally:
            self._abort()
            self._chore(self._session.close)
            for task in tasks:
                task.cancel()

    async def _listen(self) -> None:
        with suppress(ConnectionClosed):
            async for data in self._socket:
                try:
                    reply = await self._act(data)
                except Exception as error:
                    reply = _ready(self._explain(error))
                await self._replies.put(reply)

    async def _answer(self) -> None:
        with suppress(ConnectionClosed):
            while True:
                reply = await self._replies.get()
                try:
                    content = await reply()
                except Exception as error:
                    content = self._explain(error)
                await self._socket.send(content if isinstance(content, str) else wire.pack(content))

    async def _act(self, data: str | bytes) -> _Reply:
        if isinstance(data, str):
            raise InputError("send binary frames of msgpack, not text")
        message = wire.unpack(data)
        match checked_endpoint(message):
            case "infer":
                return self._infer(message)
            case "instruct":
                return _ready({"instruction_id": await self._instruct(message)})
            case "metadata":
                return _ready(self._service.metadata)
            case "abort":
                return _ready({"aborted": self._abort()})
            case "export":
                return _ready({"session": await self._between_steps(self._session.export)})
            case "import":
                await self._start_over(partial(self._session._import, message.get("session")))
                return _ready({"imported": True})
        await self._start_over(self._session.reset)
        return _ready("reset successful")  # The reference's words.

    async def _start_over(self, how: Callable[[], None]) -> None:
        self._abort()
        await self._between_steps(how)
        self._session_id = None

    def _infer(self, message: dict[str, Any]) -> _Reply:
        embodiment, session = self._service.pipeline.recipe.embodiment, self._session
        request = Inference.parse(message, embodiment, session._sampling)
        if "video" in request.outputs:
            self._check_room_for_video()
        job = session._job(request.observation, request.sampling, request.noise)
        self._follow(message.get("session_id"))
        future = self._service.scheduler.submit(job, request.deadline)
        self._chunks = [*(chunk for chunk in self._chunks if not chunk.done()), future]
        bare, outputs = "endpoint" in message, request.outputs

        async def reply() -> object:
            await asyncio.wait([result := asyncio.wrap_future(future)])
            if result.cancelled():
                return self._explain(RefusedError("the chunk was aborted"), job.started)
            if error := result.exception():
                return self._explain(error, job.started)
            self._service.scheduler.when_idle(session._prepare)
            content = await self._content(result.result(), job, outputs)
            return content["actions"] if bare else content

        return reply

    def _check_room_for_video(self) -> None:
        """Decoding runs beside other chunks, which must never be the ones to run out of memory."""
        pipeline = self._service.pipeline
        if pipeline.slots.capacity > (most := pipeline.plan.sessions_beside_decoding):
            fix = f"serve with --max-sessions {most}" if most else "ask for video_latents"
            raise RefusedError(f"the GPU has no room to decode video; leave it out, or {fix}")

    async def _content(self, chunk: Chunk, job: Job, outputs: list[str]) -> dict[str, Any]:
        """By default no array but the actions, because openpi's broker slices each by row."""
        content = {name: getattr(chunk, name) for name in outputs if name != "video"}
        if "video" in outputs:
            content["video"] = await asyncio.wrap_future(
                self._service.video_thread.submit(job.video)
            )
        return content | {
            "actions": chunk.absolute.astype(np.float32),
            "restarted": chunk.restarted,
            "instruction_id": chunk.instruction_id,
        }

    async def _instruct(self, message: dict[str, Any]) -> int:
        prompt, after = message.get("prompt", ()), message.get("after_chunks", 0)
        self._service.pipeline.prompter.instruction(prompt)
        self._follow(message.get("session_id"))
        if type(after) is int and after == 0:
            self._abort()
        return await self._between_steps(partial(self._session.instruct, prompt, after))

    def _follow(self, session_id: object) -> None:
        """Another id begins a new episode. It names nothing outside this connection."""
        if session_id is not None:
            if self._session_id not in (None, session_id):
                self._abort()
                self._chore(self._session._new_episode)
            self._session_id = session_id

    def _abort(self) -> int:
        chunks, self._chunks = self._chunks, []
        return sum(chunk.cancel() for chunk in chunks)

    def _between_steps(self, chore: Callable[[], Any]) -> Awaitable[Any]:
        return asyncio.wrap_future(self._chore(chore))

    def _explain(self, error: BaseException, started: bool = False) -> str:
        if not isinstance(error, DreamZeroError):
            _log.error("a request failed", exc_info=error)
        text = str(error) if isinstance(error, DreamZeroError) else f"the server failed: {error!r}"
        lost = started and self._session._episode.window is None
        text = text[:_MAX_ERROR_LENGTH] + (
            ". There is no history now: the next chunk restarts" * lost
        )
        return text.encode(errors="replace").decode()


def _ready(content: object) -> _Reply:
    return lambda: asyncio.sleep(0, content)
