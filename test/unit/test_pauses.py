"""Telling a paused simulator from a slow one."""

from dreamzero_ros.sensing.pauses import PauseDetector


def test_a_slow_clock_is_no_pause_and_neither_is_a_stall_of_the_node():
    pauses = PauseDetector(10)
    for tick in range(100):
        pauses.tick(now := tick // 9)
        assert not pauses.paused(now)
    for _ in range(10):
        pauses.tick(now)
    assert pauses.paused(now)
    assert not pauses.paused(now + 1)
