"""What keeps the arm from moving, and what stops it."""

from dataclasses import replace

import numpy as np
import pytest

from dreamzero_ros.motion.controller.state import ControllerState
from dreamzero_ros.motion.ticks import Now
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.events import Reason
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.reports import MotionState, PolicyReport
from dreamzero_ros.schema.time import SECOND
from support.arms import armed, check, is_still, line, moving
from support.reference import assert_close
from support.rig import Rig, ScriptedPolicy, joint_state
from support.robots import ARM, HOME, profile


def test_it_starts_disarmed_and_chunks_move_nothing():
    rig = Rig(profile(), HOME, ExecutionOptions())
    policy = ScriptedPolicy(rig, line(0.5, grip=0.7), 0)
    rig.run(1, lambda: rig.supervisor.add_chunk(policy.chunk(), rig.now))
    assert rig.report.state == MotionState.DISARMED
    assert (np.ptp(np.vstack(rig.references), axis=0).max(), rig.grips) == (0, [])


@pytest.mark.parametrize("paused", [True, False])
def test_a_paused_simulator_is_called_that_and_a_silent_driver_in_one_is_not(paused):
    rig = Rig(profile(), HOME, ExecutionOptions(use_sim_time=True)).start()
    for tick in range(1, 40):
        later = tick * SECOND // 100
        now = Now(rig.now.ros + (0 if paused else later // 10), rig.now.steady + later)
        rig.supervisor.tick(now)
    report = rig.supervisor.report(now)
    assert report.state == MotionState.FAULT
    assert ("the simulator is paused" if paused else "joint_states: stale") in report.reason


def report_reference(rig, offset=0.0, skew=0):
    rig.release = None
    positions = dict(zip(ARM, rig.arm.setpoint(rig.time) + offset, strict=True))
    state = ControllerState(rig.time + skew, positions, rig.arm.trajectory_stamp)
    rig.supervisor.watchdog.add_controller("panda_arm_controller", state, rig.now)


def second_source(rig, offset=0.1):
    rig.supervisor.watchdog.add_joints(
        "joint_states", joint_state(rig.time, ARM, rig.arm.position + offset), rig.now
    )


@pytest.mark.parametrize(
    ("each_tick", "words"),
    [
        (lambda rig: setattr(rig, "joints_silent", True), "panda_joint1 on joint_states: stale"),
        (lambda rig: setattr(rig, "task", None), "policy node is dead or silent"),
        (lambda rig: setattr(rig, "task", PolicyReport(1, 1, "", "wrist: stale")), "wrist: stale"),
        (lambda rig: rig.arm.hold(rig.arm.position + 0.003, rig.time), "is moving"),
        (lambda rig: rig.arm.hold(HOME * [1, 1, 1, 0, 1, 1, 1], rig.time), "outside its range"),
        (second_source, "two sources disagree"),
        (
            lambda rig: report_reference(rig, offset=0.2),
            "the controller holds panda_joint1 at 0.200",
        ),
        (lambda rig: report_reference(rig, skew=SECOND), "synchronize the clocks"),
    ],
)
def test_arming_is_refused_with_the_reason(each_tick, words):
    rig = Rig(profile(), HOME, ExecutionOptions())
    rig.run(1.5, lambda: each_tick(rig))
    with pytest.raises(DreamZeroError, match=words):
        rig.supervisor.arm(rig.now)


def test_a_sagging_arm_starts_from_the_controllers_reference():
    rig = Rig(profile(controller="soft"), HOME, ExecutionOptions())
    rig.run(0.1, lambda: report_reference(rig, offset=0.08))
    rig.supervisor.arm(rig.now)
    assert_close(rig.supervisor.execution.timeline.position(rig.time), HOME + 0.08, 1e-12)


def with_value(row, column, value):
    def change(chunk):
        chunk.absolute[row, column] = value
        return chunk

    return change


@pytest.mark.parametrize(
    ("change", "words", "fault"),
    [
        (with_value(5, 2, np.nan), "not finite", True),
        (with_value(5, 7, np.inf), "not finite", True),
        (with_value(slice(None), 1, 0.6), "panda_joint2 begins 0.80 from the arm", True),
        (with_value(9, 2, 0.9), "panda_joint3 leaps by 0.90", True),
        (
            lambda c: replace(c, joint_names=("wheel", *c.joint_names[1:])),
            "missing: panda_joint1",
            True,
        ),
        (lambda c: replace(c, absolute=c.absolute.ravel()[:-1]), "malformed", True),
        (lambda c: replace(c, absolute=c.absolute[:0]), "malformed", True),
        (lambda c: replace(c, step_period=0.0), "step_period", True),
        (lambda c: replace(c, hardware_allowed=False), "simulated:=true", True),
        (lambda c: replace(c, stamp=c.stamp + 9 * SECOND), "stale or early", True),
        (lambda c: replace(c, stamp=c.stamp - SECOND), "stale", False),
        (lambda c: replace(c, episode_id=2), "another episode", False),
        (lambda c: replace(c, instruction_id=2), "another instruction", False),
    ],
)
def test_a_bad_chunk_is_refused_and_moves_nothing(change, words, fault):
    rig, policy = armed()
    rig.supervisor.add_chunk(change(policy.chunk()), rig.now)
    rig.run(0.5)
    assert (rig.report.refused_chunks, rig.report.state == MotionState.FAULT) == (1, fault)
    assert words in (rig.report.reason if fault else rig.notices[0])
    (refusal,) = rig.reasons("refusal")
    assert (refusal.code != "outdated_chunk", rig.reasons("fault")) == (fault, [refusal] * fault)
    assert np.ptp(np.vstack(rig.references), axis=0).max() == 0


def test_a_chunk_out_of_order_is_refused():
    rig, policy = moving()
    rig.run(2)
    rig.supervisor.add_chunk(replace(policy.chunk(), sequence=1), rig.now)
    assert rig.notices == ["refused a chunk: it is out of order"]


def test_a_simulated_robot_takes_a_toys_chunk_and_leaves_other_columns_alone():
    rig, policy = armed(simulated=True)
    chunk = policy.chunk()
    wider = {
        "joint_names": (*chunk.joint_names, "robot_velocity[0]"),
        "anchor": np.append(chunk.anchor, 0),
    }
    rows = np.pad(chunk.absolute, ((0, 0), (0, 1)), constant_values=7)
    rig.supervisor.add_chunk(
        replace(chunk, hardware_allowed=False, absolute=rows, **wider), rig.now
    )
    assert rig.report.state == MotionState.MOVING


@pytest.mark.parametrize("died", [False, True])
def test_a_stall_names_the_policy_node_only_if_that_stays_silent(died):
    rig, _ = moving()
    rig.freeze(1)
    rig.supervisor.tick(rig.now)  # Before it has read the messages that waited.
    assert "policy node" not in rig.supervisor.report(rig.now).reason
    if died:
        rig.task = None
    rig.run(1)
    assert "the motion node did not run" in rig.report.reason
    assert ("the policy node is dead or silent" in rig.report.reason) == died


def nan_joint(rig):
    second_source(rig, offset=np.nan)


STOPS = {
    "joint states": (lambda rig: setattr(rig, "joints_silent", True), "joint_states: stale"),
    "NaN": (nan_joint, "NaN"),
    "two sources": (second_source, "two sources disagree on panda_joint"),
    "camera": (
        lambda rig: setattr(rig, "task", PolicyReport(1, 1, "a task", "wrist: stale")),
        "wrist: stale",
    ),
    "policy": (lambda rig: setattr(rig, "task", None), "dead or silent"),
    "clock back": (lambda rig: setattr(rig, "clock_error", -5 * SECOND), "clock jumped"),
    "clock ahead": (lambda rig: setattr(rig, "clock_error", SECOND // 3), "clock jumped"),
    "reference": (
        lambda rig: report_reference(rig, offset=0.1),
        "the controller's reference for panda_joint1",
    ),
    "description": (lambda rig: rig.supervisor.describe("<robot/>"), "robot_description changed"),
    "request": (lambda rig: rig.supervisor.stop("a stop was requested"), "a stop was requested"),
}


EVENTS = {
    "joint states": ("fault", "joint_states", "panda_joint1"),
    "NaN": ("fault", "implausible_reading", "panda_joint7"),
    "two sources": ("fault", "implausible_reading", "panda_joint7"),
    "camera": ("fault", "policy_problem"),
    "policy": ("fault", "policy_silent"),
    "clock back": ("fault", "clock"),
    "clock ahead": ("fault", "clock"),
    "reference": ("fault", "foreign_command", "panda_arm_controller", "panda_joint1"),
    "description": ("fault", "description"),
    "request": ("stop", "stop_requested"),
}


@pytest.mark.parametrize("cause", STOPS)
def test_a_stop_brakes_holds_says_why_and_keeps_the_grasp(cause):
    disturb, words = STOPS[cause]
    rig, policy = moving(script=line(0.5, grip=lambda rows: 0.79 * (rows < 21)))
    rig.run(1.2, lambda: (disturb(rig), policy()))
    assert words in rig.report.reason
    kind, code, *subjects = EVENTS[cause]
    reason = rig.reasons(kind)[0]
    assert (reason.code, list(reason.subjects)) == (code, subjects)
    assert not rig.report.state.armed
    assert is_still(rig)
    assert [position for _, position in rig.grips] == [0.7929]
    check(rig)


def test_a_controller_that_follows_is_no_fault_until_it_falls_silent():
    rig, policy = armed(line(1.0))
    rig.run(2, lambda: (report_reference(rig), policy()))
    assert rig.supervisor.armed
    rig.run(0.6, policy)
    assert "stopped reporting" in rig.report.reason


def test_a_chunk_that_never_comes_is_a_fault():
    rig, _ = armed(changes={"timeouts": {"chunk": 1}})
    rig.run(1.1)
    assert "no chunk came for 1 s" in rig.report.reason


def test_an_emptied_instruction_holds_the_arm_and_keeps_it_armed_for_the_next():
    rig, policy = moving()
    rig.task = PolicyReport(2, 2, "")
    rig.run(0.5, policy)
    assert (is_still(rig), rig.report.reason, rig.report.wanted_since) == (
        True,
        "waiting for an instruction",
        0,
    )
    rig.task = PolicyReport(3, 3, "the next task")
    rig.run(0.8, policy)
    assert rig.report.state == MotionState.MOVING
    check(rig)


@pytest.mark.parametrize("controller", ["soft", "stiff"])
def test_a_blocked_arm_is_eased_back_to_where_it_is(controller):
    rig, policy = moving(controller=controller, mode="continuous")
    rig.arm.blocked = True
    rig.run(4, policy)
    assert "tracking error: panda_joint1" in rig.report.reason
    assert_close(rig.arm.setpoint(rig.time), rig.arm.position, 0.005)
    assert is_still(rig)
    check(rig)


def test_after_a_fault_only_arming_and_a_newer_chunk_move_the_arm():
    rig, policy = moving(mode="continuous")
    older = policy.chunk()
    rig.supervisor.fault(Reason("crashed", "test"))
    with pytest.raises(DreamZeroError, match="still braking"):
        rig.supervisor.arm(rig.now)
    rig.run(2, lambda: rig.supervisor.add_chunk(policy.chunk(), rig.now))
    assert is_still(rig)
    rig.start().supervisor.add_chunk(replace(older, sequence=999), rig.now)
    assert rig.report.state == MotionState.HOLDING
    assert "observed before it was asked for" in rig.notices[-1]
    rig.run(0.5, policy)
    assert rig.report.state == MotionState.MOVING
