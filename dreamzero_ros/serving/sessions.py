"""One connection's sessions, one for each `session_id`.

A new id may be the next episode of one robot or the first call of another, and nothing says which.
So it takes over the session that was used longest ago, whose history is swapped out: exported,
without its caches. Only an id that comes back takes a further slot.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import TypeVar

from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.session import InferenceSession
from dreamzero_ros.schema.errors import InputError, RefusedError
from dreamzero_ros.serving.messages import SessionId
from dreamzero_ros.serving.scheduler import Scheduler

MAX_SWAPPED_BYTES = 256 << 20
"""The limit for all connections together."""

_MAX_DROPPED_IDS = 1024

T = TypeVar("T")


class SwapSpace:
    """One connection's exported histories, oldest first."""

    def __init__(self, peers: set["SwapSpace"]) -> None:
        self._peers = peers
        self.size = 0
        self._exports: dict[SessionId, bytes] = {}
        self._dropped = deque[int](maxlen=_MAX_DROPPED_IDS)
        """The ids whose histories were dropped, as hashes, because an id may be long."""

    def __contains__(self, name: SessionId) -> bool:
        return name in self._exports or hash(repr(name)) in self._dropped

    def put(self, name: SessionId, export: bytes) -> None:
        """Keep an export. Room is made at the cost of the connection that has swapped out most."""
        self._exports[name] = export
        self.size += len(export)
        self._peers.add(self)
        while sum(peer.size for peer in self._peers) > MAX_SWAPPED_BYTES:
            max(self._peers, key=lambda peer: peer.size).drop_oldest()

    def pop(self, name: SessionId) -> bytes | None:
        """Take an id's export out. It is None if the history was lost, or never existed."""
        if hash(repr(name)) in self._dropped:
            self._dropped.remove(hash(repr(name)))
        export = self._exports.pop(name, None)
        self.size -= len(export or b"")
        return export

    def clear(self) -> None:
        self._exports.clear()
        self._dropped.clear()
        self.size = 0
        self._peers.discard(self)

    def drop_oldest(self) -> None:
        """Drop the oldest export, and remember that it was lost."""
        oldest = next(iter(self._exports))
        self.pop(oldest)
        self._dropped.append(hash(repr(oldest)))


class SessionTable:
    """Maps one connection's ids to sessions.

    It is used on the event loop, and has the scheduler do whatever touches a session.
    """

    def __init__(self, pipeline: Pipeline, scheduler: Scheduler, swap: SwapSpace) -> None:
        self._pipeline = pipeline
        self._between_steps = scheduler.between_steps
        self._swap = swap
        self._live: dict[SessionId | None, InferenceSession] = {None: InferenceSession(pipeline)}
        """The sessions, in the order of their last use. One without an id can only be the last."""

    @property
    def current_id(self) -> SessionId | None:
        return next(reversed(self._live))

    @property
    def current(self) -> InferenceSession:
        """The session that was used last, to which a message without an id belongs."""
        return self._live[self.current_id]

    def named(self, names: Collection[SessionId] | None) -> list[InferenceSession]:
        """The live sessions of these ids, or all for None. One without an id answers to any."""
        return [self._live[name] for name in self._among(names)]

    def require(self, name: SessionId | None) -> None:
        """Refuse an id that this connection has not used."""
        known = name is None or name in self._live or name in self._swap
        if not known and None not in self._live:
            raise InputError(f"this connection has no session_id {name!r}; give one that it used")

    async def select(self, name: SessionId | None, answered: Callable[[], Awaitable[None]]) -> None:
        """Make this id's session the current one. `answered` waits for the chunks under way."""
        if name is None:
            return
        if name in self._live:
            if None in self._live:  # No message could reach it again.
                await answered()
                self._between_steps(self._live.pop(None).close)
            self._live[name] = self._live.pop(name)
        elif name in self._swap:
            await answered()
            await self._swap_in(name)
        elif None in self._live:
            self._live[name] = self._live.pop(None)
        else:
            await answered()
            await self._evict_oldest(name)

    async def reset(self, names: Collection[SessionId] | None) -> None:
        """End these ids' histories, or all for None. A message without an id starts afresh."""
        if names is None:
            self._swap.clear()
        for name in names or ():
            self._swap.pop(name)
        current = self.current
        ended = [self._live.pop(name) for name in self._among(names)]
        if current in ended:
            self._live[None] = current
        tasks = [session.reset if session is current else session.close for session in ended]
        await asyncio.gather(*map(self.run, tasks))

    async def import_(self, name: SessionId | None, export: bytes) -> None:
        """Import into the current session. Without an id it replaces all the others."""
        current = self.current
        await self.run(partial(current.restore, export))
        if name is None:
            self.close(but=current)
            self._live = {None: current}

    def close(self, but: InferenceSession | None = None) -> None:
        self._swap.clear()
        for session in self._live.values():
            if session is not but:
                self._between_steps(session.close)

    def run(self, task: Callable[[], T]) -> Awaitable[T]:
        """Run a task that touches a session in the model's thread."""
        return asyncio.wrap_future(self._between_steps(task))

    def _among(self, names: Collection[SessionId] | None) -> list[SessionId | None]:
        return [name for name in self._live if names is None or name is None or name in names]

    async def _swap_in(self, name: SessionId) -> None:
        """Give a swapped-out history a session: a new one if there is a slot, else the oldest."""
        export = self._swap.pop(name)
        if export is None:
            raise RefusedError(
                f"the history of session_id {name!r} was dropped, because those without a slot "
                f"came to over {MAX_SWAPPED_BYTES >> 20} MiB; interleave fewer, and reset those "
                "that have ended. There is no history now: the next chunk restarts"
            )
        if None in self._live:
            self._live[name] = self._live.pop(None)
        else:
            # It is listed first, so that a connection which drops meanwhile closes it.
            self._live[name] = session = InferenceSession(self._pipeline)
            if not await self.run(partial(self._pipeline.slots.try_acquire, session.caches)):
                del self._live[name]
                await self._evict_oldest(name)
        try:
            await self.run(partial(_replace_history, self.current, export))
        except Exception:
            self._live[None] = self._live.pop(name)
            self._swap.put(name, export)  # So that a second try does not silently restart.
            raise

    async def _evict_oldest(self, name: SessionId) -> None:
        """Swap out the least recently used session's history, and give the session to `name`."""
        oldest, session = next(iter(self._live.items()))
        assert oldest is not None
        self._swap.put(oldest, await self.run(session.export))
        self._live[name] = self._live.pop(oldest)
        await self.run(session.new_episode)


def _replace_history(session: InferenceSession, export: bytes) -> None:
    session.new_episode()  # The old window's memory goes before the new one's is taken.
    session.restore(export)
