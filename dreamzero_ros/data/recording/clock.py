"""One time line for the stamps of a recording, whose clock may be set at any time."""

from collections.abc import Callable

from dreamzero_ros.data.bag.storage.stretches import JITTER
from dreamzero_ros.schema.time import SECOND

_LEAP = 60 * SECOND
"""A shorter step forward costs little, and counts as a gap."""


class RecordingClock:
    """Turns the policy node's stamps into times that rise steadily. All are in nanoseconds."""

    def __init__(self, start: int, gap: int, on_step: Callable[[], None]) -> None:
        """Where the clock was set, by however much, it leaves a `gap` and then calls `on_step`."""
        self.now = start
        self._gap = gap
        self._on_step = on_step
        self._offsets = [0]
        """What is added to stamps: before the clock was last set, if it was, and since."""
        self._newest: dict[str, int] = {}

    def begin_run(self, stamp: int) -> None:
        """Put a run that begins at `stamp` after all that came before."""
        self._offsets = [0 if stamp >= self.now else self.now + self._gap - stamp]
        self.now = stamp + self._offsets[0]
        self._newest.clear()

    def time_of(self, stamp: int) -> int:
        """The time of a message that may have been stamped long before it was recorded."""
        time = min((stamp + each for each in self._offsets), key=lambda time: abs(time - self.now))
        return self._step_to(stamp) if time > self.now + _LEAP else time

    def advance(self, topic: str, stamp: int) -> int:
        """The time of a message that was recorded promptly, on a topic whose stamps rise."""
        time = self.time_of(stamp)
        if time < self._newest.get(topic, time) - JITTER:
            time = self._step_to(stamp)
        self._newest[topic] = time
        self.now = max(self.now, time)
        return time

    def _step_to(self, stamp: int) -> int:
        self.now += self._gap
        self._offsets = [self._offsets[-1], self.now - stamp]
        self._on_step()
        return self.now
