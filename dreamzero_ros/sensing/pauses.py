"""Telling a paused simulator from a slow one."""


class PauseDetector:
    """Notices that the ROS clock stands still.

    It counts a node's ticks and not seconds, so that a stall of the node itself is no pause.
    """

    def __init__(self, ticks: int) -> None:
        """The clock counts as paused once it has repeated its time for so many `ticks`."""
        self._patience = ticks
        self._time = 0
        self._repeats = 0

    def tick(self, now: int) -> None:
        self._repeats = self._repeats + 1 if now == self._time else 0
        self._time = now

    def paused(self, now: int) -> bool:
        return now == self._time and self._repeats >= self._patience
