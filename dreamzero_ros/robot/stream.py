"""The bounded, timestamped history of one input, and whether it is alive."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise
from typing import Generic, TypeVar

from dreamzero_ros.schema.time import SECOND

T = TypeVar("T")


class Stream(Generic[T]):
    """One input's values in the order of their stamps. Times and `timeout` are in nanoseconds."""

    def __init__(self, name: str, timeout: int) -> None:
        self.name = name
        """What a message to the user calls it."""
        self.timeout = timeout
        self.clear()

    def clear(self) -> None:
        self.stamps: list[int] = []
        self.values: list[T] = []
        self.refusal = ""
        """Why the newest message was not taken."""
        self._why_empty = ""
        """Why the messages since the newest value had no value."""
        self.dropped = ""
        """What was wrong with the last malformed message."""
        self.dropped_at = 0
        """When that message came."""
        self._arrival = 0

    def add(self, stamp: int, value: T, now: int, may_be_late: bool = False) -> None:
        """Append a value that arrives `now`, unless its stamp is stale or does not advance."""
        if not may_be_late and now - stamp > self.timeout:
            self.refusal = (
                f"it is stale: stamped {(now - stamp) / SECOND:.1f} s before it arrived; if that "
                "is a clock's error, synchronize the clocks or set `stamps: arrival` in the profile"
            )
        elif self.stamps and stamp <= self.stamps[-1]:
            self.refusal = "it is stale: its stamps have stopped advancing; restart its driver"
        else:
            self.stamps.append(stamp)
            self.values.append(value)
            self.refusal = ""
            self._why_empty = ""
            self._arrival = now

    def refuse(self, why: str, now: int) -> None:
        """Note a malformed message."""
        self.refusal = why
        self.dropped = why
        self.dropped_at = now

    def note_empty(self, why: str) -> None:
        """Note a message that has no value. That is no fault, but may explain a later silence."""
        self._why_empty = why

    def retract(self, stamp: int, why: str) -> None:
        """Drop a value that turned out to be unusable, and all before it, if it is still kept."""
        if stamp in self.stamps:
            count = self.stamps.index(stamp) + 1
            del self.stamps[:count], self.values[:count]
            self.refusal = why

    def is_fresh(self, now: int) -> bool:
        """Whether a value has arrived within the time-out."""
        return bool(self.stamps) and now - self._arrival <= self.timeout

    def cause(self) -> str:
        """Why it is not fresh, given that it is not."""
        if self.refusal or self._why_empty:
            return self.refusal or self._why_empty
        if self.stamps:
            return "stale, it fell silent; check its driver"
        return "missing, nothing received; check the driver and the profile's names"

    def nearest(self, stamp: int) -> int:
        """The index of the value nearest to `stamp`, the earlier of two as near."""
        after = bisect_left(self.stamps, stamp, hi=len(self.stamps) - 1)
        earlier = after > 0 and stamp - self.stamps[after - 1] <= self.stamps[after] - stamp
        return after - 1 if earlier else after

    def has_reached(self, stamp: int) -> bool:
        """Whether the next value, at the recent rate, would be no nearer to `stamp`."""
        period = min((b - a for a, b in pairwise(self.stamps[-5:])), default=0)
        return self.stamps[-1] + period // 2 >= stamp

    def forget(self, before: int) -> None:
        """Drop the values that are older than `before`, except the newest of them."""
        count = max(0, bisect_left(self.stamps, before) - 1)
        del self.stamps[:count], self.values[:count]

    def thin(self, wanted: Iterable[int]) -> bool:
        """Drop the value that leaves the smallest gap, and return whether there was one to drop.

        The first, the last, and those nearest to the `wanted` stamps are spared.
        """
        spare = set(range(1, len(self.stamps) - 1)) - {self.nearest(stamp) for stamp in wanted}
        if spare:
            index = min(spare, key=lambda i: self.stamps[i + 1] - self.stamps[i - 1])
            del self.stamps[index], self.values[index]
        return bool(spare)
