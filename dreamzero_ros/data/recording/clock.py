"""One time line for the stamps of a recording, whose clock may start over in a simulator."""


class RecordingClock:
    """Turns the policy node's stamps into times that go on rising. All are in nanoseconds."""

    def __init__(self, start: int, lateness: int) -> None:
        """A stamp that is more than `lateness` behind the newest is on a clock that was set."""
        self.now = start
        self._lateness = lateness
        self._offsets = [0]
        """What is added to stamps: before the clock was last set, if it was, and since."""

    def begin_run(self, stamp: int) -> None:
        """Put a run that begins at `stamp` after all that came before."""
        self._offsets = [0 if stamp >= self.now else self.now + self._lateness - stamp]

    def time_of(self, stamp: int) -> int:
        """The time of a message that may have been stamped long before it was recorded."""
        return min((stamp + each for each in self._offsets), key=lambda time: abs(time - self.now))

    def advance(self, stamp: int) -> int:
        """The time of a message that was recorded promptly."""
        if self.now - self.time_of(stamp) > self._lateness:
            self._offsets = [self._offsets[-1], self.now - stamp]
        time = self.time_of(stamp)
        self.now = max(self.now, time)
        return time
