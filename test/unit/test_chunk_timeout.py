"""The time-out for a chunk follows the warm-up, unless the profile sets one."""

import math
from contextlib import closing

import pytest

from dreamzero_ros import DreamZeroError
from dreamzero_ros.engine.remote import RemoteModel
from support.arms import armed
from support.robots import profile
from support.servers import server_like_a_jetson


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("timeouts", "warm_up", "timeout"),
    [({}, 13.2, 27), ({}, 0.5, 10), ({}, math.nan, 10), ({}, -1, 10), ({"chunk": 10}, 13.2, 10)],
)
def test_the_arm_waits_for_a_chunk_as_long_as_the_warm_up_calls_for(timeouts, warm_up, timeout):
    rig, _ = armed(changes={"timeouts": timeouts})
    rig.supervisor.expect_chunks_within(warm_up)
    rig.run(timeout - 0.5)
    assert rig.supervisor.armed
    rig.run(1)
    assert f"no chunk came for {timeout} s" in rig.report.reason


def test_only_a_time_out_that_was_set_too_short_is_refused():
    profile().timeouts.check_chunk(13.2)
    profile(timeouts={"chunk": 14}).timeouts.check_chunk(13.2)
    with pytest.raises(DreamZeroError, match=r"is 10 s, but a chunk took 13\.2 s.*set it to 27"):
        profile(timeouts={"chunk": 10}).timeouts.check_chunk(13.2)


@pytest.fixture(scope="module")
def slow_server():
    with server_like_a_jetson() as url:
        yield url


@pytest.mark.parametrize(("follows", "timeout"), [(True, 27), (False, 20)])
def test_a_call_to_a_server_has_that_deadline_too(slow_server, follows, timeout):
    with closing(RemoteModel(slow_server, timeout=20, timeout_follows=follows).open()) as engine:
        assert (engine.warm_up(), engine._client.timeout) == (13.2, timeout)
