"""The two clocks, and what happened to them between two ticks."""

from typing import NamedTuple

from dreamzero_ros.schema.time import SECOND, nanoseconds

LATE_TICK = nanoseconds(0.03)
"""Ticks are 10 ms apart. After a gap this long, a trajectory was due that could not be sent."""

_SMALLEST_STEP = nanoseconds(0.002)
"""A smaller difference between the two clocks' advances is only jitter."""
_FASTEST_SLEW = 0.1
"""A difference below this share of a tick is slewing: chrony corrects by up to a twelfth."""
_JUMP = nanoseconds(0.1)
"""A larger step of the ROS clock makes earlier stamps void."""
_SIMULATED_JUMP = SECOND
"""Simulated time has jumped if it gains more than this on steady time in one tick."""


class Now(NamedTuple):
    """One moment on both clocks, in nanoseconds."""

    ros: int
    """Stamps are on this clock, which may be simulated, and may jump."""
    steady: int
    """The monotonic clock, on which silence and time-outs are measured."""


class Interval(NamedTuple):
    """What happened to the clocks from one tick to the next, in nanoseconds."""

    elapsed: int
    """The steady time that went by."""
    passed: int
    """The ROS time that went by, without the step."""
    step: int
    """How far the ROS clock was set forwards, or 0 if it only ran."""
    jumped: bool
    """Whether that step is so large that stamps from before it are void."""

    @classmethod
    def between(cls, last: Now, now: Now, use_sim_time: bool) -> "Interval":
        elapsed = now.steady - last.steady
        passed = now.ros - last.ros
        step = passed - elapsed
        if use_sim_time:  # It may pause, or run at any speed.
            jumped = not 0 <= passed <= elapsed + _SIMULATED_JUMP
            stepped = jumped
        else:
            jumped = abs(step) > _JUMP
            stepped = jumped or abs(step) > max(_SMALLEST_STEP, _FASTEST_SLEW * elapsed)
        if stepped:
            return cls(elapsed, passed=elapsed, step=step, jumped=jumped)
        return cls(elapsed, passed=passed, step=0, jumped=False)
