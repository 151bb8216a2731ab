"""Bringing each publisher's stamps onto the node's clock."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from dreamzero_ros.schema.time import SECOND

# A stamp can be late, but hardly early. So less than a minute behind means late, and stale.
_AHEAD, _BEHIND = SECOND, 60 * SECOND
_SAME_CLOCK = SECOND // 2
_JUMP = SECOND
_DRIFT_IGNORED, _DRIFT_RATE = SECOND // 10, 1e-3


class TimeJump(Exception):
    """A publisher's time leapt, as when a bag loops. What was known about time is void."""


@dataclass
class _Clock:
    offset: int
    """Added to its stamps."""
    newest: int


class Clocks:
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
        return self._sources.get(source, self._own) is not self._own

    def localize(self, source: Hashable, topic: str, stamp: int, now: int) -> int:
        """When a message that arrives `now` was measured. May raise `TimeJump`."""
        if self._use_arrival:
            return now
        if stamp == 0:
            self._notify(f"{topic} has zero stamps, so the time of arrival is used")
            return now
        if source not in self._sources:
            self._sources[source] = self._clock_of(topic, stamp, now)
        clock, newest = self._sources[source], self._newest.get(source, stamp)
        ahead = stamp + clock.offset - now
        if stamp < newest - _JUMP or (stamp > newest and self._has_left(clock, ahead)):
            raise TimeJump(f"the stamps of {topic} jumped by {(stamp - newest) / SECOND:+.1f} s")
        self._newest[source] = max(stamp, newest)
        if clock is not self._own and stamp > clock.newest:
            if abs(ahead) > _DRIFT_IGNORED:
                slew = round(_DRIFT_RATE * (stamp - clock.newest))
                clock.offset += -slew if ahead > 0 else slew
            clock.newest = stamp
        return stamp + clock.offset

    def _has_left(self, clock: _Clock, ahead: int) -> bool:
        if clock is self._own:
            return ahead > _AHEAD
        # Where everything is on one foreign clock, it may run at its own speed, as a bag does.
        alone = all(other is clock for other in self._sources.values())
        return abs(ahead) > (_BEHIND if alone else _JUMP)

    def _clock_of(self, topic: str, stamp: int, now: int) -> _Clock:
        if -_BEHIND <= stamp - now <= _AHEAD:
            return self._own
        self._notify(f"{topic} is stamped on another clock, so its stamps are shifted onto ours")
        # Publishers that share a clock share its offset, which keeps them exactly aligned.
        for clock in self._sources.values():
            if abs(stamp + clock.offset - now) < _SAME_CLOCK:
                return clock
        return _Clock(now - stamp, stamp)
