"""How many sessions may hold a cache at once."""

import weakref

from dreamzero_ros.schema.errors import RefusedError

MAX_SESSIONS = 64


class Slots:
    def __init__(self, capacity: int = MAX_SESSIONS) -> None:
        self.capacity = min(capacity, MAX_SESSIONS)
        self._holders = weakref.WeakSet[object]()

    def __len__(self) -> int:
        return len(self._holders)

    def take(self, session: object) -> None:
        if session not in self._holders and len(self) >= self.capacity:
            raise RefusedError(
                f"there is room for {self.capacity} sessions, and all are in use; "
                "reset or close one, or try again later"
            )
        self._holders.add(session)

    def give_back(self, session: object) -> None:
        self._holders.discard(session)
