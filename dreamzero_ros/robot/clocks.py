"""Bringing each publisher's stamps onto the node's clock."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from dreamzero_ros.schema.time import SECOND

_AHEAD = SECOND
"""A stamp can be late, but hardly early. One that is further ahead is on another clock."""
_BEHIND = 60 * SECOND
"""A stamp that is further behind is on another clock. One that is less so is late, and stale."""
_SAME_CLOCK = SECOND // 2
"""Two foreign publishers whose stamps are this close share a clock."""
_JUMP = SECOND
"""Stamps that go back by more than this, or leave their clock by as much, have jumped."""
_DRIFT_IGNORED = SECOND // 10
"""A foreign clock's offset is left alone while it is right to within this."""
_DRIFT_RATE = 1e-3
"""Beyond that, the offset is slewed by this share of the time that passes."""


class TimeJump(Exception):
    """A publisher's time leapt, as when a bag loops. What was known about time is void."""


@dataclass
class _Clock:
    """The clock of one or more publishers."""

    offset: int
    """What is added to its stamps to bring them onto ours."""
    newest: int
    """Its newest stamp, without the offset."""

    def follow_drift(self, stamp: int, ahead: int) -> None:
        """Slew the offset, given a stamp that it puts `ahead` of the message's arrival."""
        if stamp <= self.newest:
            return
        if abs(ahead) > _DRIFT_IGNORED:
            slew = round(_DRIFT_RATE * (stamp - self.newest))
            self.offset += -slew if ahead > 0 else slew
        self.newest = stamp


class Clocks:
    """Finds out which clock each source stamps with, and shifts foreign stamps onto ours.

    A source is any key that tells publishers apart. Times are in nanoseconds.
    """

    def __init__(self, use_arrival: bool, notify: Callable[[str], None]) -> None:
        """`notify` is told the same things again after each `reset`."""
        self._use_arrival = use_arrival
        self._notify = notify
        self.reset()

    def reset(self) -> None:
        self._own = _Clock(0, 0)
        self._sources: dict[Hashable, _Clock] = {}
        self._newest: dict[Hashable, int] = {}

    def is_foreign(self, source: Hashable) -> bool:
        """Whether a source stamps with another clock than ours."""
        return self._sources.get(source, self._own) is not self._own

    def localize(self, source: Hashable, topic: str, stamp: int, now: int) -> int:
        """When, on our clock, a message that arrives `now` was measured. May raise `TimeJump`."""
        if self._use_arrival:
            return now
        if stamp == 0:
            self._notify(f"{topic} has zero stamps, so the time of arrival is used")
            return now
        if source not in self._sources:
            self._sources[source] = self._clock_of(topic, stamp, now)
        clock = self._sources[source]
        newest = self._newest.get(source, stamp)
        ahead = stamp + clock.offset - now
        if stamp < newest - _JUMP or (stamp > newest and self._has_left(clock, ahead)):
            raise TimeJump(f"the stamps of {topic} jumped by {(stamp - newest) / SECOND:+.1f} s")
        self._newest[source] = max(stamp, newest)
        if clock is not self._own:
            clock.follow_drift(stamp, ahead)
        return stamp + clock.offset

    def _has_left(self, clock: _Clock, ahead: int) -> bool:
        """Whether a stamp that is so far `ahead` of its arrival has left its source's clock."""
        if clock is self._own:
            return ahead > _AHEAD
        # Where everything is on one foreign clock, it may run at its own speed, as a bag does.
        alone = all(other is clock for other in self._sources.values())
        return abs(ahead) > (_BEHIND if alone else _JUMP)

    def _clock_of(self, topic: str, stamp: int, now: int) -> _Clock:
        """Choose the clock for a new source, by its first stamp."""
        if -_BEHIND <= stamp - now <= _AHEAD:
            return self._own
        self._notify(f"{topic} is stamped on another clock, so its stamps are shifted onto ours")
        # Publishers that share a clock share its offset, which keeps them exactly aligned.
        # Its newest stamp tells the time even if this node was held up, or a bag plays slowly.
        for clock in self._sources.values():
            if min(abs(stamp + clock.offset - now), abs(stamp - clock.newest)) < _SAME_CLOCK:
                return clock
        return _Clock(now - stamp, stamp)
