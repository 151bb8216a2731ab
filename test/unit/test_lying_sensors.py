"""Joint states that are fresh and wrong. A fault must not turn them into motion."""

from dataclasses import replace

import numpy as np
import pytest

from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.reports import MotionState
from support.arms import armed, check, is_still, line, moving, run_until
from support.reference import assert_close
from support.rig import Rig, ScriptedPolicy, joint_state
from support.robots import ARM, HOME, profile

LIES = {
    "zeros": np.zeros_like,
    "a full turn": lambda position: position + 2 * np.pi * np.eye(7)[6],
    "an offset that could be real": lambda position: position + 0.12,
}
CONTINUOUS = """<robot name="r"><link name="a"/><link name="b"/><joint name="spin" type="{}">
<parent link="a"/><child link="b"/><limit lower="-7" upper="7" effort="1" velocity="9"/></joint>
</robot>"""


def travel(rig, since=0):
    return abs(np.diff(np.vstack(rig.references[since:]), axis=0)).sum(axis=0)


@pytest.mark.heavy
@pytest.mark.parametrize("seconds", [0.5, 5])
@pytest.mark.parametrize("lie", LIES)
def test_a_lie_about_an_arm_that_holds_is_a_fault_and_moves_nothing(lie, seconds):
    rig, policy = moving(controller="stiff")
    rig.run(2.5)
    since = len(rig.references)
    rig.lie = LIES[lie]
    rig.run(seconds)
    rig.lie = lambda position: position
    rig.run(3, policy)
    assert rig.report.state == MotionState.FAULT
    assert travel(rig, since).max() == 0


@pytest.mark.parametrize("lie", LIES)
def test_a_lie_about_a_moving_arm_only_brakes_it(lie):
    rig, _ = moving(controller="stiff")
    since = len(rig.references)
    rig.lie = LIES[lie]
    rig.run(4)
    assert ("leapt" if lie != "an offset that could be real" else "tracking") in rig.report.reason
    assert (np.diff(np.vstack(rig.references[since:])[:, 0]) >= -1e-12).all()
    assert_close(travel(rig, since), np.eye(7)[0] * 0.06, 0.04)


def test_the_way_back_is_the_way_that_it_came():
    def arc(_):
        angles = np.linspace(0, 2.5, 24)
        rows = line(0)(0)
        rows[:, :2] += 0.3 * np.transpose([np.sin(angles), 1 - np.cos(angles)])
        return rows

    rig, _ = moving(script=arc, changes={"lag": 0})
    rig.arm.blocked = True
    run_until(rig, lambda: not rig.supervisor.armed)
    rig.run(4)
    centre = HOME[:2] + np.array([0, 0.3])
    radii = np.linalg.norm(np.vstack(rig.references)[:, :2] - centre, axis=1)
    assert_close(radii, np.full(len(radii), 0.3), 0.015)
    assert abs(rig.arm.setpoint(rig.time) - rig.arm.position).max() < 0.03
    check(rig)


def test_the_way_back_is_bounded():
    rig, _ = moving(script=line(1.4))
    rig.run(0.2)
    reading = rig.position
    rig.lie = lambda _: reading
    rig.run(6)
    first = np.vstack(rig.references)[:, 0]
    assert first.max() - reading[0] > 0.9
    assert first.max() - first[-1] == pytest.approx(0.35 + 0.5, abs=0.01)


@pytest.mark.parametrize("cause", ["stop", "silence", "leap"])
def test_easing_back_ends_at_any_new_doubt(cause):
    rig, policy = moving(mode="continuous")
    rig.arm.blocked = True
    run_until(rig, lambda: rig.arm.setpoint(rig.time, 1)[0] < -0.1, policy)
    if cause == "stop":
        rig.supervisor.stop("test")
    rig.joints_silent = cause == "silence"
    rig.lie = LIES["zeros"] if cause == "leap" else rig.lie
    rig.run(3)
    assert is_still(rig)
    assert rig.arm.setpoint(rig.time)[0] - rig.arm.position[0] > 0.3
    assert "tracking error" in rig.report.reason


def test_joint_states_with_efforts_alone_are_ignored():
    rig, policy = armed()

    def efforts():
        message = replace(joint_state(rig.time + 1, ARM, []), effort=np.ones(7))
        rig.supervisor.watchdog.add_joints("joint_states", message, rig.now)
        policy()

    rig.run(0.8, efforts)
    assert rig.report.state == MotionState.MOVING


def spinner(urdf):
    joint = {"range": [-6.3, 6.3], "velocity": 1, "acceleration": 2, "jerk": 100}
    robot = profile("demo", arm={"joints": {"spin": joint}, "tip_link": None, "workspace": None})
    rig = Rig(robot, [np.pi], ExecutionOptions(simulated=True), urdf)
    # As a driver that wraps reports a joint with a little noise.
    rig.lie = lambda q: (q + 1e-4 * (-1) ** len(rig.references) + np.pi) % (2 * np.pi) - np.pi
    rig.run(1.5)
    return rig


@pytest.mark.parametrize("turns", [0, -1])
@pytest.mark.parametrize("urdf", [CONTINUOUS.format("continuous"), ""], ids=["URDF", "no URDF"])
def test_a_continuous_joint_that_flips_at_pi_is_unwrapped(urdf, turns):
    rig = spinner(urdf).start()
    anchor = np.array([np.pi + 2 * np.pi * turns])
    rows = anchor + np.linspace(0, 0.5, 24)[:, None]
    chunk = ScriptedPolicy(rig, lambda _: rows, 0).chunk()
    rig.supervisor.add_chunk(replace(chunk, anchor=anchor), rig.now)
    rig.run(2.5)
    assert rig.supervisor.armed
    assert_close(rig.arm.position, [np.pi + 0.5], 0.003)
    assert travel(rig)[0] < 0.52


def test_a_revolute_joint_that_flips_is_refused():
    with pytest.raises(DreamZeroError, match="spin on joint_states"):
        spinner(CONTINUOUS.format("revolute")).start()
