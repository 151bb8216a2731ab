"""The two clocks, and what happened to them between two ticks."""

from typing import NamedTuple

from dreamzero_ros.schema.time import SECOND, nanoseconds

LATE_TICK = nanoseconds(0.03)
"""Ticks are 10 ms apart. This much later, a trajectory is due that could not be sent."""

_SMALLEST_STEP = nanoseconds(0.002)
_FASTEST_SLEW = 0.1
"""chrony corrects a clock by up to a twelfth of the time that passes."""
_JUMP = nanoseconds(0.1)
_SIMULATED_JUMP = SECOND


class Now(NamedTuple):
    ros: int
    """Stamps are on this clock, which may be simulated, and may jump."""
    steady: int


class Interval(NamedTuple):
    """From one tick to the next."""

    elapsed: int
    """In steady time."""
    passed: int
    """In ROS time, without the step."""
    step: int
    """By which the ROS clock was set."""
    jumped: bool
    """Whether that step is so large that stamps from before it are void."""

    @classmethod
    def between(cls, last: Now, now: Now, use_sim_time: bool) -> "Interval":
        elapsed = now.steady - last.steady
        passed = now.ros - last.ros
        step = passed - elapsed
        if use_sim_time:  # It may pause, or run at any speed.
            stepped = jumped = not 0 <= passed <= elapsed + _SIMULATED_JUMP
        else:
            jumped = abs(step) > _JUMP
            stepped = jumped or abs(step) > max(_SMALLEST_STEP, _FASTEST_SLEW * elapsed)
        return cls(elapsed, elapsed, step, jumped) if stepped else cls(elapsed, passed, 0, False)
