"""The link to the controller: late and lost messages, clock steps and other commanders."""

import numpy as np
import pytest

from dreamzero_ros.motion.ticks import Now
from dreamzero_ros.robot.profile.loading import parse_profile
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.reports import MotionState, PolicyReport
from dreamzero_ros.schema.time import SECOND
from support.arms import (
    EXACT,
    URDF,
    armed,
    check,
    finish_chunk,
    first_joint,
    line,
    moving,
    run_until,
)
from support.reference import assert_close
from support.rig import TICK, Rig, ScriptedPolicy
from support.robots import HOME, UR_START, profile

END = line(1.0)(0)[-1, :7]


@pytest.mark.parametrize("release", ["jazzy", "humble"])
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


@pytest.mark.parametrize("release", ["jazzy", "ur_jazzy", "humble"])
@pytest.mark.parametrize("seconds", [0.06, 0.12, 0.3, 1])
def test_a_controller_that_is_activated_again_is_not_moved_nor_taken_for_old(seconds, release):
    rig, policy = armed(line(1.0), **EXACT)
    rig.release = release
    rig.run(0.8, policy)
    rig.inactive = set(rig.arms)
    rig.run(seconds)
    stopped = rig.arm.setpoint(rig.time)
    rig.inactive = set()
    rig.run(4, policy)
    causes = {"foreign_command", "tracking_error", "controller_unavailable"}
    assert {fault.code for fault in rig.reasons("fault")} <= causes
    assert rig.report.state == MotionState.FAULT
    assert "update ros2_controllers" not in str(rig.supervisor.execution.link.problem)
    assert_close(rig.arm.setpoint(rig.time), stopped, 1e-12)
    assert rig.start().supervisor.armed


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


def test_a_controller_that_does_not_say_what_it_follows_is_refused():
    rig = Rig(profile(), HOME, ExecutionOptions())
    rig.release = "early"
    with pytest.raises(DreamZeroError, match=r"update ros2_controllers to 4\.34"):
        rig.start()


@pytest.mark.parametrize("release", ["jazzy", "humble"])
@pytest.mark.parametrize("ticks", [6, 15, 30])
def test_no_motion_starts_over_a_slow_link(ticks, release):
    rig, policy = armed(line(1.0, grip=0.79), **EXACT)
    rig.release = release
    rig.command_delay = ticks * TICK
    rig.run(3, policy)
    assert "confirms none of our trajectories within 40 ms" in rig.report.reason
    assert (np.ptp(first_joint(rig)), rig.grips) == (0, [])


@pytest.mark.parametrize("release", ["jazzy", "humble"])
@pytest.mark.parametrize(("ticks", "jumps"), [(4, False), (12, False), (20, True), (30, True)])
def test_a_late_trajectory_is_a_fault_if_it_steps_the_setpoint(ticks, jumps, release):
    rig, _ = moving(script=line(1.0), **EXACT)
    rig.release = release
    rig.command_delay = ticks * TICK
    rig.run(0.7)
    assert ("ms on its way, which steps panda_joint1" in rig.report.reason) == jumps
    assert rig.supervisor.armed != jumps
    # The one that comes first has one renewal's way more than the controller had: 40 ms.
    assert rig.arm.largest_step <= (0.04 if jumps else 1e-12)


@pytest.mark.parametrize(("held_up", "fault"), [(0.06, False), (0.15, False), (0.3, True)])
def test_a_trajectory_that_leaves_late_is_a_fault_if_the_curves_have_parted(held_up, fault):
    rig, _ = moving(script=line(1.0), **EXACT)
    rig.frozen = True
    run_until(rig, lambda: rig.supervisor.tick(rig.now).trajectories)
    later = round(held_up * SECOND)
    rig.supervisor.left_late(Now(rig.now.ros + later, rig.now.steady + later))
    rig.send()
    assert ("keep a core free" in rig.report.reason) == fault


def test_a_stop_has_not_ended_while_a_late_trajectory_could_move_the_arm():
    rig, _ = moving(script=line(1.0), **EXACT)
    rig.command_delay = 35 * TICK
    rig.run(0.1)
    rig.supervisor.stop("test")
    run_until(rig, lambda: rig.supervisor.at_rest(rig.now))
    ended_at = rig.arm.setpoint(rig.time)
    rig.run(1)
    assert_close(rig.arm.setpoint(rig.time), ended_at, 1e-12)
    assert "ms on its way" in rig.notices[-1]


def streaming():
    """A forward controller whose first joint turns at 1 rad/s, on its way to -1.5."""
    robot = profile("demo", arm={"output": "positions"}, timeouts={"joint_states": 0.25})
    rig = Rig(robot, [0, 1, 0], ExecutionOptions(), URDF).start()
    ScriptedPolicy(rig, lambda _: np.linspace([0, 1, 0], [-1.5, 1, 0], 24), 0)()
    rig.run(0.5)
    return rig


@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize("feedback_lost", [False, True])
@pytest.mark.parametrize("seconds", [0.1, 0.2, 0.5])
def test_a_forward_controller_gets_nothing_after_a_dropout(seconds, feedback_lost, stopped):
    rig = streaming()
    if stopped:
        rig.supervisor.stop("test")
    held = rig.arm.setpoint(rig.time)
    rig.commands_lost = True
    rig.feedback_lost = feedback_lost
    rig.run(seconds)
    rig.commands_lost = rig.feedback_lost = False
    rig.run(2)
    assert_close(rig.arm.setpoint(rig.time), held, 0)
    assert stopped or rig.report.state == MotionState.FAULT
    assert rig.start().supervisor.armed


def test_a_soft_arm_on_a_forward_controller_arms_only_with_the_step_that_it_may_take():
    def soft(line=""):
        text = "version: 1\nextends: ur5e\ncontroller: soft\ncollisions: {check: off}\n"
        robot = parse_profile(f"{text}arms:\n- output: positions\n  {line}", "")
        return Rig(robot, UR_START, ExecutionOptions())

    with pytest.raises(DreamZeroError, match=r"step the setpoint by 0\.35") as refusal:
        soft().start()
    rig = soft(str(refusal.value).split("`")[1]).start()
    rows = np.append(UR_START, 0) + np.outer(np.arange(24), [0.03, 0, 0, 0, 0, 0, 0])
    ScriptedPolicy(rig, lambda _: rows, 0)()
    rig.run(0.6)
    rig.commands_lost = True
    rig.run(0.3)
    rig.commands_lost = False
    rig.run(1)
    assert 0.1 < np.diff(first_joint(rig)).max() < 0.2


def test_a_stream_waits_for_joint_states_and_then_goes_on():
    rig = streaming()
    rig.feedback_lost = True
    rig.run(0.2)
    rig.feedback_lost = False
    rig.run(2)
    assert rig.supervisor.armed
    assert abs(np.diff(first_joint(rig))).max() <= 1.2 * 0.01 + 1e-9
    assert rig.arm.position[0] == pytest.approx(-1.5, abs=0.003)


@pytest.mark.parametrize("every", [2, 4, 10])
def test_a_stream_does_not_wait_for_joint_states_that_are_only_sparse(every):
    rig = Rig(profile("demo", arm={"output": "positions"}), [0, 1, 0], ExecutionOptions(), URDF)

    def thin_out():
        rig.joints_silent = bool(len(rig.references) % every)

    rig.start().run(1, thin_out)
    ScriptedPolicy(rig, lambda _: np.linspace([0, 1, 0], [-1.5, 1, 0], 24), 0)()
    rig.run(2, thin_out)
    assert rig.arm.position[0] == pytest.approx(-1.5, abs=0.003)
    assert abs(np.diff(first_joint(rig)[::10], 2)).max() < 0.002


@pytest.mark.parametrize(("limit", "brakes_to_rest"), [(0.02, False), (0.2, True)])
def test_a_stream_without_joint_states_brakes_no_further_than_its_limit(limit, brakes_to_rest):
    robot = profile("demo", arm={"output": "positions", "limits": {"tracking_error": limit}})
    rig = Rig(robot, [0, 1, 0], ExecutionOptions(), URDF).start()
    ScriptedPolicy(rig, lambda _: np.linspace([0, 1, 0], [0.46, 1, 0], 24), 0)()
    rig.run(0.5)
    blind_from = len(rig.references)
    rig.joints_silent = True
    rig.supervisor.stop("a test")
    rig.run(1)
    steps = np.diff(first_joint(rig)[::10][blind_from:])
    assert 0 < steps.sum() <= limit
    assert (steps[steps != 0][-1] < 1e-4) == brakes_to_rest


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
    assert rig.supervisor.late_ticks.count == 2
    assert rig.supervisor.late_ticks.any_recent(rig.now)
    assert rig.notices == ["the motion node's ticks are late; keep a core free for it"]
    rig.run(2)
    assert not rig.supervisor.late_ticks.any_recent(rig.now)


@pytest.mark.parametrize("other", [PolicyReport(7, 1, "a task"), PolicyReport(0, 0, "")])
def test_a_second_policy_node_is_a_fault(other):
    rig, _ = moving()
    rig.run(0.5, lambda: rig.time % (SECOND // 10) or rig.supervisor.add_policy(other, rig.now))
    assert "two policy nodes" in rig.report.reason
    rig.run(1.1)
    assert rig.start().supervisor.armed
