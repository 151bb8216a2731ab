"""Which instructions a stop has ended."""

from dreamzero_ros.schema.time import nanoseconds

_REPEAT_GAP = nanoseconds(1.5)
"""Copies that are this close are one instruction. `ros2 topic pub` repeats itself every second."""


class InstructionLog:
    """Tells a new instruction from one that is latched, late or repeated from before a stop.

    Times are those at which the messages were sent, in nanoseconds of the system's clock.
    """

    def __init__(self) -> None:
        self._text = ""
        self.given = 0
        """When the newest instruction was first sent."""
        self._last_copy = 0
        self._stopped = 0

    @property
    def ended(self) -> bool:
        """Whether the newest instruction was given before the newest stop."""
        return bool(self._text) and self.given <= self._stopped

    def add(self, text: str, sent: int) -> None:
        follows = text == self._text and 0 <= sent - self._last_copy <= _REPEAT_GAP
        # A publisher that sent it only once, and again after a stop, means it.
        retried = self.given == self._last_copy <= self._stopped < sent
        if retried or not follows:
            self._text = text
            self.given = sent
        self._last_copy = sent

    def add_stop(self, sent: int) -> None:
        self._stopped = max(self._stopped, sent)
