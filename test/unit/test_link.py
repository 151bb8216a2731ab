"""The link to the controller: dropouts, speed scaling, clock steps and other commanders."""

import numpy as np
import pytest

from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.reports import MotionState, PolicyReport
from dreamzero_ros.schema.time import SECOND
from support.arms import URDF, armed, check, is_still, line, moving, run_until
from support.reference import assert_close
from support.rig import Rig, ScriptedPolicy
from support.robots import HOME, profile

EXACT = {"controller": "stiff", "changes": {"lag": 0}}
END = line(1.0)(0)[-1, :7]


def first_joint(rig):
    return np.vstack(rig.references)[:, 0]


def finish_chunk(rig):
    run_until(rig, lambda: rig.report.state != MotionState.MOVING)


def two_arms(seconds=0.6):
    """Both are so many seconds into a chunk that turns each joint by 0.5 rad in 0.8 s."""
    start = np.linspace(0.5, 1.05, 12)
    rig = Rig(profile("yam", controller="stiff", lag=0), start, ExecutionOptions()).start()
    rows = np.column_stack([start + np.linspace(0, 0.5, 24)[:, None], np.ones((24, 2))])
    ScriptedPolicy(rig, lambda _: rows, 0)()
    rig.run(seconds)
    return rig


@pytest.mark.parametrize("release", ["jazzy", "humble", "early"])
@pytest.mark.parametrize("seconds", [0.05, 0.15, 0.2, 0.3, 0.5])
def test_a_dropout_never_steps_the_reference(seconds, release):
    rig, _ = moving(script=line(1.0), **EXACT)
    rig.release = release
    rig.commands_lost = rig.feedback_lost = True
    rig.run(seconds)
    rig.commands_lost = rig.feedback_lost = False
    finish_chunk(rig)
    rig.run(1)
    check(rig)
    assert rig.arm.largest_step < 1e-12
    assert rig.supervisor.armed == (seconds < 0.25)
    assert (abs(rig.arm.position - END).max() < 0.003) == (seconds < 0.25)


def test_after_lost_commands_it_says_so_and_goes_on_without_turning_back():
    rig, _ = moving(script=line(1.0), **EXACT)
    rig.commands_lost = True
    rig.run(0.3)
    rig.commands_lost = False
    finish_chunk(rig)
    assert any("lost on the way" in notice for notice in rig.notices)
    assert_close(rig.arm.position, END, 0.003)
    assert (np.maximum.accumulate(first_joint(rig)) - first_joint(rig)).max() < 0.01


def test_no_grip_happens_at_a_row_that_the_controller_never_reached():
    rig, _ = moving(script=line(1.0, grip=lambda rows: 0.79 * (rows >= 16)), **EXACT)
    rig.commands_lost = True
    run_until(rig, lambda: not rig.supervisor.armed)
    assert "confirms none of our trajectories" in rig.report.reason
    assert rig.grips == []


@pytest.mark.parametrize("factor", [0.5, 0.2])
def test_the_arm_follows_the_controllers_speed_scaling(factor):
    rig, policy = armed(line(1.0), **EXACT)
    rig.arm.scale_speed(factor, rig.time)
    rig.run(0.2, policy)
    finish_chunk(rig)
    speeds = np.diff(first_joint(rig)) * 1000
    assert np.median(speeds[speeds > 0.01]) == pytest.approx(factor, rel=0.02)
    assert rig.arm.largest_step < 1e-6
    assert rig.supervisor.armed
    assert_close(rig.arm.position, END, 0.003)


@pytest.mark.parametrize("disarmed", ["before", "meanwhile", "never"])
def test_a_pause_holds_and_leaves_nothing_to_run(disarmed):
    rig, _ = moving(script=line(1.0, grip=lambda rows: 0.79 * (rows >= 12)), **EXACT)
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


def test_a_speed_scaling_above_one_refuses_arming():
    rig = Rig(profile(), HOME, ExecutionOptions())
    rig.arm.scale_speed(1.5, rig.time)
    with pytest.raises(DreamZeroError, match="set it to 1 or less"):
        rig.start()


def test_someone_elses_trajectory_is_a_fault_and_is_not_overridden():
    rig, policy = moving(**EXACT)
    rig.run(0.02)
    goal = rig.arm.position + 0.1
    rig.arm.receive(rig.arm.names, 0, [1.0], [goal], [np.zeros(7)], rig.time)
    rig.run(1.5, policy)
    assert "follows a trajectory that is not ours" in rig.report.reason
    assert_close(rig.arm.position, goal, 1e-6)


def test_a_controller_that_holds_its_measured_position_after_a_time_out_is_no_fault():
    rig, policy = armed(**EXACT)
    rig.run(0.05)
    rig.arm.hold(HOME + 0.005, rig.time)
    rig.run(0.8, policy)
    assert rig.report.state == MotionState.MOVING
    assert rig.arm.largest_step < 1e-12


@pytest.mark.parametrize("step", [0.09, -0.09, 0.02])
def test_a_small_clock_step_does_not_step_a_trajectory_controller(step):
    rig, _ = moving(script=line(1.0), **EXACT)
    rig.clock_error = round(step * SECOND)
    rig.run(3)
    assert rig.arm.largest_step < 1e-12
    assert "the clock was set by" in rig.notices[0]
    check(rig)


@pytest.mark.parametrize("step", [0.09, -0.09, 5, -5])
def test_no_clock_step_steps_a_forward_controller(step):
    rig = Rig(
        profile("demo", arm={"output": "positions"}), [0, 1, 0], ExecutionOptions(), URDF
    ).start()
    ScriptedPolicy(rig, lambda _: np.linspace([0, 1, 0], [-1.5, 1, 0], 24), 0)()
    rig.run(0.5)
    rig.clock_error = round(step * SECOND)
    rig.run(2)
    assert abs(np.diff(first_joint(rig)[::10])).max() <= 1.2 * 0.01 + 1e-9
    assert rig.supervisor.armed == (abs(step) < 0.1)
    assert (abs(rig.arm.position[0] + 1.5) < 0.003) == (abs(step) < 0.1)


def test_late_ticks_are_counted_and_told():
    rig, _ = moving()
    for _ in range(2):
        rig.freeze(0.05)
        rig.run(0.1)
    assert rig.supervisor.late_ticks == 2
    assert rig.supervisor.was_late_lately(rig.now)
    assert rig.notices == ["the motion node's ticks are late; keep a core free for it"]
    rig.run(2)
    assert not rig.supervisor.was_late_lately(rig.now)


@pytest.mark.parametrize("other", [PolicyReport(7, 1, "a task"), PolicyReport(0, 0, "")])
def test_a_second_policy_node_is_a_fault(other):
    rig, _ = moving()
    rig.run(0.5, lambda: rig.time % (SECOND // 10) or rig.supervisor.add_policy(other, rig.now))
    assert "two policy nodes" in rig.report.reason
    rig.run(1.1)
    assert rig.start().supervisor.armed
