"""One connection's histories, one for each `session_id`.

A new id may be the next episode of one robot or the first call of another, and nothing says which.
So it takes over the session that was used longest ago, whose history is parked: exported, without
its caches. Only an id that comes back takes a further slot.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import TypeVar

from dreamzero_ros.engine.scheduler import Scheduler
from dreamzero_ros.policy import Session
from dreamzero_ros.policy.slots import Slots
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.errors import RefusedError
from dreamzero_ros.serving.messages import SessionId

MAX_PARKED_BYTES = 256 << 20
"""Of all connections together."""

_REMEMBERED_LOSSES = 1024

T = TypeVar("T")


class Parked:
    """One connection's exported histories, oldest first."""

    def __init__(self, peers: set["Parked"]) -> None:
        self._peers = peers
        self._size = 0
        self._exports: dict[SessionId, bytes] = {}
        self._lost = deque[int](maxlen=_REMEMBERED_LOSSES)
        """Hashes, because an id may be long."""

    def __contains__(self, name: SessionId) -> bool:
        return name in self._exports or hash(repr(name)) in self._lost

    def put(self, name: SessionId, export: bytes) -> None:
        """Room is made at the cost of the connection that has parked the most."""
        self._exports[name] = export
        self._size += len(export)
        self._peers.add(self)
        while sum(peer._size for peer in self._peers) > MAX_PARKED_BYTES:
            max(self._peers, key=lambda peer: peer._size)._lose_oldest()

    def pop(self, name: SessionId) -> bytes | None:
        """None if its history was lost, or if there never was one."""
        if hash(repr(name)) in self._lost:
            self._lost.remove(hash(repr(name)))
        export = self._exports.pop(name, None)
        self._size -= len(export or b"")
        return export

    def clear(self) -> None:
        self._exports.clear()
        self._lost.clear()
        self._size = 0
        self._peers.discard(self)

    def _lose_oldest(self) -> None:
        oldest = next(iter(self._exports))
        self.pop(oldest)
        self._lost.append(hash(repr(oldest)))


class Histories:
    """For the event loop. Whatever touches a session is done between the model's steps."""

    def __init__(
        self,
        new_session: Callable[[], Session],
        scheduler: Scheduler,
        slots: Slots,
        parked: Parked,
    ) -> None:
        self._new_session = new_session
        self._chore = scheduler.between_steps
        self._slots = slots
        self._parked = parked
        self._live: dict[SessionId | None, Session] = {None: new_session()}
        """In the order of their last use. One that has no id yet can only be the last."""

    @property
    def current_id(self) -> SessionId | None:
        return next(reversed(self._live))

    @property
    def current(self) -> Session:
        """The one that was used last, to which a message without an id belongs."""
        return self._live[self.current_id]

    def named(self, names: Collection[SessionId] | None) -> list[Session]:
        """Of the live ones, all for None. A session without an id answers to any."""
        return [self._live[name] for name in self._among(names)]

    def require(self, name: SessionId | None) -> None:
        known = name is None or name in self._live or name in self._parked
        if not known and None not in self._live:
            raise InputError(f"this connection has no session_id {name!r}; give one that it used")

    async def follow(self, name: SessionId | None, answered: Callable[[], Awaitable[None]]) -> None:
        """Make this id's session the current one. `answered` waits for the chunks under way."""
        if name is None:
            return
        if name in self._live:
            if None in self._live:  # No message could reach it again.
                await answered()
                self._chore(self._live.pop(None).close)
            self._live[name] = self._live.pop(name)
        elif name in self._parked:
            await answered()
            await self._resume(name)
        elif None in self._live:
            self._live[name] = self._live.pop(None)
        else:
            await answered()
            await self._take_over_oldest(name)

    async def reset(self, names: Collection[SessionId] | None) -> None:
        """Of these ids, or of all for None. A message without an id then starts afresh."""
        if names is None:
            self._parked.clear()
        for name in names or ():
            self._parked.pop(name)
        current, ended = self.current, [self._live.pop(name) for name in self._among(names)]
        if current in ended:
            self._live[None] = current
        chores = [session.reset if session is current else session.close for session in ended]
        await asyncio.gather(*map(self._do, chores))

    async def import_(self, name: SessionId | None, export: bytes) -> None:
        """Into the current session. Without an id it replaces all, and the next id names it."""
        current = self.current
        await self._do(partial(current._import, export))
        if name is None:
            self._close_all(but=current)
            self._live = {None: current}

    def close(self) -> None:
        self._close_all(but=None)

    def _among(self, names: Collection[SessionId] | None) -> list[SessionId | None]:
        return [name for name in self._live if names is None or name is None or name in names]

    async def _resume(self, name: SessionId) -> None:
        export = self._parked.pop(name)
        if export is None:
            raise RefusedError(
                f"the history of session_id {name!r} was dropped, because those without a slot "
                f"came to over {MAX_PARKED_BYTES >> 20} MiB; interleave fewer, and reset those "
                "that have ended. There is no history now: the next chunk restarts"
            )
        if None in self._live:
            self._live[name] = self._live.pop(None)
        else:
            # It is listed first, so that a connection which drops meanwhile closes it.
            self._live[name] = session = self._new_session()
            if not await self._do(partial(self._slots.try_take, session)):
                del self._live[name]
                await self._take_over_oldest(name)
        try:
            await self._do(partial(_replace_history, self.current, export))
        except Exception:
            self._live[None] = self._live.pop(name)
            self._parked.put(name, export)  # So that a second try does not silently restart.
            raise

    async def _take_over_oldest(self, name: SessionId) -> None:
        oldest, session = next(iter(self._live.items()))
        assert oldest is not None
        self._parked.put(oldest, await self._do(session.export))
        self._live[name] = self._live.pop(oldest)
        await self._do(session._new_episode)

    def _close_all(self, but: Session | None) -> None:
        self._parked.clear()
        for session in self._live.values():
            if session is not but:
                self._chore(session.close)

    def _do(self, chore: Callable[[], T]) -> Awaitable[T]:
        return asyncio.wrap_future(self._chore(chore))


def _replace_history(session: Session, export: bytes) -> None:
    session._new_episode()  # The old window's memory goes before the new one's is taken.
    session._import(export)
