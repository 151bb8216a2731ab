"""Stamps are integer nanoseconds, so that equal times compare equal. Durations are seconds."""

from typing import Any

SECOND = 1_000_000_000

NO_CLOCK = "use_sim_time is set, but nothing publishes /clock"
PAUSED_SIMULATOR = "the simulator is paused: /clock stands still; resume it"


def nanoseconds(seconds: float) -> int:
    return round(seconds * SECOND)


def stamp_of(time: Any) -> int:
    """The nanoseconds of a ROS Time or Duration message."""
    return int(time.sec) * SECOND + int(time.nanosec)
