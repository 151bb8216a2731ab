"""How many sessions may hold a cache at once."""

import weakref
from collections.abc import Iterator
from typing import Any

from dreamzero_ros.schema.errors import RefusedError

MAX_SESSIONS = 64


class Slots:
    def __init__(self, capacity: int = MAX_SESSIONS) -> None:
        self.capacity = min(capacity, MAX_SESSIONS)
        self._holders = weakref.WeakSet[object]()

    def __len__(self) -> int:
        return len(self._holders)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._holders)

    @property
    def full(self) -> bool:
        return len(self) >= self.capacity

    def try_take(self, session: object) -> bool:
        if not self.full:
            self._holders.add(session)
        return session in self._holders

    def take(self, session: object) -> None:
        if not self.try_take(session):
            raise RefusedError(
                f"there is room for {self.capacity} sessions, and all are in use; "
                "reset or close one, or try again later"
            )

    def give_back(self, session: object) -> None:
        self._holders.discard(session)
