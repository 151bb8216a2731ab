"""What one client asks of our server, and the replies."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from websockets.exceptions import ConnectionClosed

from dreamzero_ros.engine import wire
from dreamzero_ros.policy.job import Job
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.session import InferenceSession
from dreamzero_ros.schema import Chunk, DreamZeroError, InputError
from dreamzero_ros.schema.errors import RefusedError
from dreamzero_ros.serving.connection import Connection
from dreamzero_ros.serving.messages import (
    checked_endpoint,
    named_sessions,
    parse_deadline,
    parse_outputs,
    parse_request,
)
from dreamzero_ros.serving.scheduler import Scheduler
from dreamzero_ros.serving.sessions import SessionTable, SwapSpace

_MAX_UNANSWERED = 8
_MAX_ERROR_LENGTH = 2000

_log = logging.getLogger("dreamzero_ros")

_Reply = Callable[[], Awaitable[object]]
"""Waits for the content of a reply. Text is an error, except for a reset's."""


@dataclass(frozen=True)
class ServerContext:
    """What the handlers of all clients share."""

    pipeline: Pipeline
    scheduler: Scheduler
    video_thread: Executor
    metadata: dict[str, Any]
    wrap_actions: bool
    """Whether the infer endpoint gives a map of the actions, and not the bare array."""
    swap_spaces: set[SwapSpace] = field(default_factory=set)


class ClientHandler:
    """One client's messages. Each is acted on when it arrives, and gets one reply, in order."""

    def __init__(self, context: ServerContext, socket: Connection) -> None:
        self._context = context
        self._socket = socket
        swap = SwapSpace(context.swap_spaces)
        self._sessions = SessionTable(context.pipeline, context.scheduler, swap)
        self._chunks: dict[Future[Chunk], InferenceSession] = {}
        self._unanswered = set[asyncio.Task[bytes | str]]()
        self._replies = asyncio.Queue[asyncio.Task[bytes | str]](_MAX_UNANSWERED)

    async def run(self) -> None:
        loops = (self._receive_requests, self._send_replies, self._socket.keep_alive)
        tasks = [asyncio.create_task(loop()) for loop in loops]
        try:
            await self._socket.wait_closed()
        finally:
            self._abort(self._sessions.named(None))
            self._sessions.close()
            for task in (*tasks, *self._unanswered):
                task.cancel()

    async def _receive_requests(self) -> None:
        with suppress(ConnectionClosed):
            while True:
                await self._replies.put(await self._receive())

    async def _send_replies(self) -> None:
        with suppress(ConnectionClosed):
            while True:
                await self._send(await self._replies.get())

    async def _receive(self) -> asyncio.Task[bytes | str]:
        """Act on the next message, and start making its reply.

        The reply is made as soon as it can be, so that no request waits for a slow reader.
        """
        data = await self._socket.recv()
        encoding: wire.Encoding = wire.openpi_encoding
        try:
            if isinstance(data, str):
                raise InputError("send binary frames of msgpack, not text")
            message, encoding = wire.unpack_with_encoding(data)
            reply = await self._dispatch(message)
        except Exception as error:
            reply = _ready(_error_text(error))
        size = len(data.encode() if isinstance(data, str) else data)
        task = asyncio.create_task(self._pack(reply, encoding, size))
        self._unanswered.add(task)
        task.add_done_callback(self._unanswered.discard)
        return task

    async def _pack(self, reply: _Reply, encoding: wire.Encoding, request_size: int) -> bytes | str:
        try:
            content = await reply()
            frame = content if isinstance(content, str) else wire.pack(content, encoding)
        except Exception as error:
            frame = _error_text(error)
        self._socket.answered(request_size, len(frame))
        return frame

    async def _send(self, reply: Awaitable[bytes | str]) -> None:
        frame = await reply
        await self._socket.send(frame)
        self._socket.sent(len(frame))

    async def _dispatch(self, message: Any) -> _Reply:
        match checked_endpoint(message):
            case "infer":
                return await self._infer(message)
            case "instruct":
                return _ready({"instruction_id": await self._instruct(message)})
            case "metadata":
                return _ready(self._context.metadata)
            case "abort":
                sessions = self._sessions.named(named_sessions(message))
                return _ready({"aborted": self._abort(sessions)})
            case "export":
                self._sessions.require(message.get("session_id"))
                session = await self._select(message)
                return _ready({"session": await self._sessions.run(session.export)})
            case "import":
                await self._import(message)
                return _ready({"imported": True})
        names = named_sessions(message)
        self._abort(self._sessions.named(names))
        await self._sessions.reset(names)
        return _ready("reset successful")  # These are the words of NVIDIA's server.

    async def _infer(self, message: dict[str, Any]) -> _Reply:
        # A request that is refused changes nothing, so it is checked before its id is selected.
        job = self._job(self._sessions.current, message)
        deadline = parse_deadline(message, self._context.pipeline.embodiment)
        if message.get("session_id") not in (None, self._sessions.current_id):
            job = self._job(await self._select(message), message)
        future = self._context.scheduler.submit(job, deadline)
        session = self._sessions.current
        self._chunks[future] = session
        only_actions = "endpoint" in message
        outputs = parse_outputs(message)

        async def reply() -> object:
            await asyncio.wait([result := asyncio.wrap_future(future)])
            del self._chunks[future]
            aborted = RefusedError("the chunk was aborted")
            if error := aborted if result.cancelled() else result.exception():
                return _error_text(error, lost=job.started and session.history.window is None)
            self._context.scheduler.when_idle(session.prepare)
            content = await self._content(result.result(), job, outputs)
            if not only_actions:
                return content
            actions = content["actions"]
            return {"actions": actions} if self._context.wrap_actions else actions

        return reply

    def _job(self, session: InferenceSession, message: dict[str, Any]) -> Job:
        observation, sampling, noise = parse_request(message, session)
        if "video" in parse_outputs(message):
            self._check_room_for_video()
        return session.job(observation, sampling, noise)

    def _check_room_for_video(self) -> None:
        """Refuse to decode video if the chunks that run beside it might then run out of memory."""
        pipeline = self._context.pipeline
        if pipeline.slots.capacity > (most := pipeline.plan.sessions_beside_decoding):
            fix = f"serve with --max-sessions {most}" if most else "ask for video_latents"
            raise RefusedError(f"the GPU has no room to decode video; leave it out, or {fix}")

    async def _content(self, chunk: Chunk, job: Job, outputs: list[str]) -> dict[str, Any]:
        """A chunk's reply. Other arrays must be asked for, because openpi's broker slices each."""
        fields = {name: "canvas" if name == "picture" else name for name in outputs}
        content = {name: getattr(chunk, fields[name]) for name in outputs if name != "video"}
        if "video" in outputs:
            content["video"] = await asyncio.wrap_future(
                self._context.video_thread.submit(job.video.decode_last_chunk)
            )
        return content | {
            "actions": chunk.absolute.astype(np.float32),
            "restarted": chunk.restarted,
            "instruction_id": chunk.instruction_id,
        }

    async def _instruct(self, message: dict[str, Any]) -> int:
        prompt = message.get("prompt", ())
        after = message.get("after_chunks", 0)
        self._context.pipeline.prompter.instruction(prompt)
        session = await self._select(message)
        if type(after) is int and after == 0:
            self._abort([session])
        return await self._sessions.run(partial(session.instruct, prompt, after))

    async def _import(self, message: dict[str, Any]) -> None:
        name = message.get("session_id")
        session = await self._select(message)
        self._abort(self._sessions.named(None) if name is None else [session])
        await self._sessions.import_(name, message.get("session", b""))

    async def _select(self, message: dict[str, Any]) -> InferenceSession:
        """The session that a message's `session_id` names, which becomes the current one."""
        await self._sessions.select(message.get("session_id"), self._answered)
        return self._sessions.current

    async def _answered(self) -> None:
        if self._unanswered:
            await asyncio.wait(self._unanswered)

    def _abort(self, sessions: Collection[InferenceSession]) -> int:
        """Cancel the jobs of these sessions, and return how many there were."""
        chunks = [chunk for chunk, owner in self._chunks.items() if owner in sessions]
        return sum(chunk.cancel() for chunk in chunks if not chunk.cancelled())


def _error_text(error: BaseException, lost: bool = False) -> str:
    """An error as text for the client. `lost` says that the session's history went with it."""
    if not isinstance(error, DreamZeroError):
        _log.error("a request failed", exc_info=error)
    text = str(error) if isinstance(error, DreamZeroError) else f"the server failed: {error!r}"
    text = text[:_MAX_ERROR_LENGTH]
    if lost:
        text += ". There is no history now: the next chunk restarts"
    return text.encode(errors="replace").decode()


def _ready(content: object) -> _Reply:
    return lambda: asyncio.sleep(0, content)
