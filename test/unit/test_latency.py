"""Latency on the motion node's clock, and continuous motion with a head start."""

from itertools import pairwise

import numpy as np
import pytest

from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.time import SECOND
from support import timed_model
from support.arms import armed, line
from support.policy_loop import PolicyLoop
from support.rig import TICK, Rig, image
from support.robots import DROID, HOME, TOPICS, profile
from support.timed_model import ChunkCosts, TimedModel

OLDER = (0.011, 0.033)
RTX_5090 = (
    ChunkCosts([0.108 / 104] * 104, (), 0.183, 0.361),
    ChunkCosts([0.033] * 6, OLDER, 0.167, 0.415),
    ChunkCosts((), OLDER, 0.180, 0.469),
    ChunkCosts((), OLDER, 0.193, 0.523),
)
"""What `benchmarks.null_gpu` projects for `fastest`. It runs the same loop on its own counts."""
READING = 0.294


def rtx_5090():
    return TimedModel(RTX_5090, READING)


@pytest.mark.heavy
def test_with_a_5090s_projected_costs_the_arm_never_falls_back():
    timing = timed_model.run(rtx_5090(), "continuous", head_start=True)
    assert not timing.fell_back
    assert max(timing.latencies[1:]) <= 0.62
    # A few chunks teach the node how long its head start takes. Then only denoising is left.
    denoising = [costs.denoising for costs in RTX_5090]
    np.testing.assert_allclose(timing.latencies[8:16], denoising * 2, atol=0.011)
    leads = np.subtract(timing.image_ages, timing.latencies)[8:]
    assert 0.193 < min(leads) <= max(leads) < 0.35


@pytest.mark.heavy
def test_without_the_head_start_it_would():
    timing = timed_model.run(rtx_5090(), "continuous", head_start=False, chunks=5)
    assert timing.fell_back
    assert all(np.less_equal(timing.image_ages, timing.latencies))


def started(model, mode, head_start):
    rig = Rig(profile(), HOME, ExecutionOptions(mode, simulated=True)).start()
    loop = PolicyLoop(rig, DROID, model, head_start)
    loop.observer.instruct("swing", rig.time)
    return rig, loop


def run_until(rig, loop, condition):
    while not condition():
        assert rig.supervisor.armed, rig.report.reason
        message = image(rig.time + TICK, np.zeros((4, 4, 3), np.uint8))
        loop.tick(dict.fromkeys(TOPICS, message))


def test_a_latency_is_the_wait_from_the_request_and_a_look_ahead_adds_at_most_its_step():
    """The look-ahead is 8 s of work, which the chunk needs anyway."""
    costs = [ChunkCosts((), (), 0.1, 0.2), ChunkCosts([0.4] * 20, (), 0.1, 0.2)]
    rig, loop = started(TimedModel(costs, 0), "stop_and_go", head_start=False)
    run_until(rig, loop, lambda: loop.receipts and rig.report.wanted_since)
    asked = rig.time
    run_until(rig, loop, lambda: loop.observer.pending)
    assert rig.time - asked <= 0.4 * SECOND
    run_until(rig, loop, lambda: len(loop.receipts) == 2)
    first, second = loop.receipts
    assert second.latency == pytest.approx((rig.time - asked) / SECOND)
    assert (second.stamp - first.stamp) / SECOND == pytest.approx(8 + 0.3, abs=0.03)


@pytest.mark.heavy
def test_no_guess_is_begun_that_the_request_would_have_to_wait_for():
    costs = [ChunkCosts((), (0.05, 0.25), 0.05, 0.15)]
    rig, loop = started(TimedModel(costs, 0), "continuous", head_start=False)
    run_until(rig, loop, lambda: len(loop.receipts) == 8)
    delays = [(capture.moment - capture.requested) / SECOND for capture in loop.captures[3:]]
    assert rig.report.continuous
    assert max(delays) <= 0.01


@pytest.mark.heavy
def test_a_head_start_has_a_fresh_state_and_frames_that_follow_each_other():
    rig, loop = started(rtx_5090(), "stop_and_go", head_start=True)
    run_until(rig, loop, lambda: len(loop.receipts) == 4)
    for before, capture in pairwise(loop.captures):
        assert capture.image_stamp < capture.requested <= capture.stamp
        frames = next(iter(capture.frames.values()))
        assert (len(frames), frames[0].stamp) == (9, before.image_stamp)


@pytest.mark.heavy
def test_images_that_a_held_up_arm_has_made_stale_are_taken_anew():
    rig, loop = started(rtx_5090(), "stop_and_go", head_start=True)
    run_until(rig, loop, lambda: len(loop.receipts) == 2)
    run_until(rig, loop, lambda: len(next(iter(loop.observer.upcoming().values()))) == 9)
    rig.supervisor.execution._settling = 2 * SECOND
    run_until(rig, loop, lambda: len(loop.receipts) == 3)
    assert loop.captures[-1].image_stamp >= loop.captures[-1].requested


def test_only_a_tasks_first_chunk_may_be_slow_without_ending_continuous_motion():
    rig, policy = armed(line(0.3), 1.0, mode="continuous")
    rig.run(0.5, policy)
    policy.latency = 0.5
    rig.run(4, policy)
    assert policy.sequence > 3
    assert not any("falling back" in notice for notice in rig.notices)
    policy.latency = 1.0
    rig.run(3, policy)
    assert not rig.report.continuous
