"""A controller's speed slider and pause, whatever the controller reports of them."""

import numpy as np
import pytest

from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.options import ExecutionOptions
from support.arms import EXACT, finish_chunk, first_joint, is_still, line, moving, run_until
from support.reference import assert_close
from support.rig import TICK, Rig, ScriptedPolicy
from support.robots import HOME, profile

TIMED = ("jazzy", "ur_jazzy", "ur_zero")
"""The releases that tell their scaled time."""
END = line(1.0)(0)[-1, :7]


def two_arms(seconds=0.6):
    """Both are so many seconds into a chunk that turns each joint by 0.5 rad in 0.8 s."""
    start = np.linspace(0.5, 1.05, 12)
    rig = Rig(profile("yam", controller="stiff", lag=0), start, ExecutionOptions()).start()
    rows = np.column_stack([start + np.linspace(0, 0.5, 24)[:, None], np.ones((24, 2))])
    ScriptedPolicy(rig, lambda _: rows, 0)()
    rig.run(seconds)
    return rig


def reporting(release, period=1, grip=0.0):
    """An armed rig whose controller reports every `period` ticks, and a policy for 1 rad/s."""
    rig = Rig(profile(controller="stiff", lag=0), HOME, ExecutionOptions())
    rig.release = release
    rig.state_period = period * TICK
    return rig.start(), ScriptedPolicy(rig, line(1.0, grip), 0.1)


@pytest.mark.parametrize("release", TIMED)
@pytest.mark.parametrize(("factor", "period"), [(0.8, 1), (0.5, 4), (0.2, 1)])
def test_the_arm_follows_the_controllers_speed_scaling(factor, period, release):
    rig, policy = reporting(release, period)
    rig.arm.scale_speed(factor, rig.time)
    rig.run(0.3, policy)
    finish_chunk(rig)
    speeds = np.diff(first_joint(rig)) * 1000
    assert np.median(speeds[speeds > 0.01]) == pytest.approx(factor, rel=0.02)
    assert rig.arm.largest_step < 1e-6
    assert rig.supervisor.armed
    assert_close(rig.arm.position, END, 0.003)


@pytest.mark.parametrize("release", TIMED)
@pytest.mark.parametrize("disarmed", ["before", "meanwhile", "never"])
def test_a_pause_holds_and_leaves_nothing_to_run(disarmed, release):
    rig, policy = reporting(release, grip=lambda rows: 0.79 * (rows >= 12))
    rig.run(0.8, policy)
    if disarmed == "before":
        rig.supervisor.stop("test")
        rig.run(0.03)
    rig.arm.scale_speed(0, rig.time)
    paused_at = rig.arm.setpoint(rig.time)
    rig.run(12)
    if disarmed == "meanwhile":
        assert (rig.report.reason, rig.report.wanted_since) == (
            "the controller is paused: its speed scaling is 0",
            0,
        )
        rig.supervisor.stop("test")
        with pytest.raises(DreamZeroError, match="panda_arm_controller is paused"):
            rig.supervisor.arm(rig.now)
    rig.arm.scale_speed(1, rig.time)
    rig.run(1)
    assert_close(rig.arm.setpoint(rig.time), paused_at, 0.011)  # One message was on its way.
    assert rig.grips == []
    assert bool(rig.report.wanted_since) == (disarmed == "never")


def test_a_trajectory_that_crosses_the_news_of_a_pause_is_a_fault_that_names_the_pause():
    rig, policy = reporting("ur_jazzy")
    rig.feedback_delay = 2 * TICK
    rig.run(0.8, policy)
    rig.arm.scale_speed(0, rig.time)
    rig.run(1)
    paused_at = rig.arm.setpoint(rig.time)
    rig.arm.scale_speed(1, rig.time)
    rig.run(1)
    assert [reason.code for reason in rig.reasons("fault")] == ["speed_scaling"]
    assert "slowed or paused just before a trajectory reached it" in rig.report.reason
    assert_close(rig.arm.setpoint(rig.time), paused_at, 1e-12)


def test_a_lost_hold_is_sent_again():
    rig, _ = moving(script=line(1.0), **EXACT)
    rig.commands_lost = True
    rig.arm.scale_speed(0, rig.time)
    rig.run(0.5)
    rig.commands_lost = False
    paused_at = rig.arm.setpoint(rig.time)
    rig.run(0.2)
    rig.arm.scale_speed(1, rig.time)
    rig.run(1)
    assert_close(rig.arm.setpoint(rig.time), paused_at, 1e-12)


def test_a_pause_of_one_arm_stops_both():
    rig = two_arms(0.25)
    rig.arm.scale_speed(0, rig.time)
    rig.run(1)
    rested_at = rig.references[-1][-1]
    rig.arm.scale_speed(1, rig.time)
    rig.run(1)
    assert_close(rig.references[-1][-1], rested_at, 1e-12)
    assert (rested_at - rig.references[0][0]).max() < 0.4  # Neither finished its chunk.
    assert rig.report.reason == "waiting for a chunk"


def test_arms_with_different_speed_scalings_are_a_fault():
    rig = two_arms()
    rig.arm.scale_speed(0.5, rig.time)
    rig.run(2)
    assert "speed scalings are 0.50 and 1.00" in rig.report.reason
    assert is_still(rig)


@pytest.mark.parametrize("release", TIMED)
def test_a_speed_scaling_above_one_refuses_arming(release):
    rig = Rig(profile(), HOME, ExecutionOptions())
    rig.release = release
    rig.arm.scale_speed(1.5, rig.time)
    rig.run(0.4)
    with pytest.raises(DreamZeroError, match="set it to 1 or less"):
        rig.start()


@pytest.mark.parametrize("period", [1, 2, 4])
@pytest.mark.parametrize("phase", range(4))
def test_a_slider_that_is_pulled_down_in_mid_motion_is_not_outrun(phase, period):
    rig, policy = reporting("ur_jazzy", period)
    rig.run(0.6 + 0.01 * phase, policy)
    rig.arm.scale_speed(0.2, rig.time)
    before = rig.arm.setpoint(rig.time)[0]
    rig.run(2)
    assert rig.supervisor.armed
    # Only what is sent before a state shows the change runs ahead.
    assert rig.arm.setpoint(rig.time)[0] - before == pytest.approx(0.4, abs=0.01 + 0.02 * period)


def test_nothing_is_sent_to_a_slowed_controller_whose_states_are_lost():
    rig, policy = reporting("ur_jazzy")
    rig.arm.scale_speed(0.5, rig.time)
    rig.run(1.2, policy)
    rig.feedback_lost = True
    rig.run(0.07)
    rig.arm.scale_speed(0.8, rig.time)
    rig.run(0.12)
    assert rig.arm.largest_step < 1e-6


@pytest.mark.parametrize("period", [1, 2, 4])
@pytest.mark.parametrize("moved_for", [0, 0.8])
@pytest.mark.parametrize("factor", [0.8, 0.2, 0])
def test_on_humble_a_slider_or_a_pause_is_a_fault_that_leaves_nothing_to_run(
    factor, moved_for, period
):
    rig, policy = reporting("humble", period, grip=lambda rows: 0.79 * (rows >= 14))
    rig.run(moved_for, policy)
    rig.arm.scale_speed(factor, rig.time)
    slowed_at = rig.arm.setpoint(rig.time)
    run_until(rig, lambda: not rig.supervisor.armed, policy, seconds=0.5)
    assert "with the speed slider at 100 %" in rig.report.reason
    run_until(rig, lambda: rig.supervisor.at_rest(rig.now), seconds=4)
    ended_at = rig.arm.setpoint(rig.time)
    rig.arm.scale_speed(1, rig.time)
    rig.run(1)
    assert_close(rig.arm.setpoint(rig.time), ended_at, 1e-12)
    assert rig.grips == []
    if factor == 0:
        assert_close(ended_at, slowed_at, 0.001 + 0.01 * (period + 1))
    assert rig.start().supervisor.armed


@pytest.mark.parametrize("release", ["jazzy", "ur_zero", "humble"])
@pytest.mark.parametrize("period", [1, 2, 4])
@pytest.mark.parametrize("jitter", ["steady", "rare"])
def test_a_controller_whose_states_jitter_is_not_taken_for_slowed(jitter, period, release):
    generator = np.random.default_rng(period)
    rig, policy = reporting(release, period)
    rig.stamp_jitter = {
        "steady": lambda: int(generator.uniform(-0.2, 0.2) * TICK),
        "rare": lambda: int((generator.random() < 0.03) * generator.uniform(0, 0.8) * TICK),
    }[jitter]
    rates = set()
    rig.run(2.2, lambda: (policy(), rates.add(rig.supervisor.execution.clock.rate)))
    assert rates == {1}
    assert not any("lost" in notice for notice in rig.notices)
    assert rig.supervisor.armed
