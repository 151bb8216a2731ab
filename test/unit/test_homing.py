"""Going home, and stopping for a program that has died, in simulated time."""

import numpy as np
import pytest

from dreamzero_ros import DreamZeroError
from dreamzero_ros.motion.homing import SPEED_SHARE
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.reports import MotionState, PolicyReport
from support.arms import URDF, check, is_still, moving, run_until
from support.reference import assert_close
from support.rig import Rig
from support.robots import HOME, KNUCKLE, profile

DROID_HOME = np.pi * np.array([0, -1, 0, -4, 0, 3, 0]) / 5
AWAY = HOME + np.array([0.6, 0, 0, 0, 0, 0, -0.3])


def idle(robot=None, position=AWAY, urdf="", **settings):
    """An armed rig whose policy has no instruction."""
    rig = Rig(robot or profile(), position, ExecutionOptions(**settings), urdf)
    rig.task = PolicyReport(1, 0, "")
    return rig.start()


def go_home(rig):
    homing = rig.supervisor.go_home(rig.now)
    run_until(rig, lambda: homing.ended)
    return homing


def on_the_way():
    rig = idle()
    homing = rig.supervisor.go_home(rig.now)
    rig.run(0.5)
    assert (rig.report.state, rig.report.reason) == (MotionState.MOVING, "going home")
    return rig, homing


@pytest.mark.parametrize(("name", "speed_scale"), [("droid", 1), ("fr3", 0.5)])
def test_a_franka_goes_slowly_and_straight_to_droids_pose(name, speed_scale):
    rig = idle(profile(name), speed_scale=speed_scale)
    assert go_home(rig).problem == ""
    assert_close(rig.position, DROID_HOME, 0.003)
    assert rig.report.state == MotionState.HOLDING
    check(rig)
    samples = np.vstack(rig.references)
    fastest = abs(np.diff(samples, axis=0)).max() * 1000
    assert 0.9 < fastest / (SPEED_SHARE * speed_scale * 1.5) <= 1.001
    shares = (samples - AWAY)[:, [0, 1, 6]] / (DROID_HOME - AWAY)[[0, 1, 6]]
    assert np.ptp(shares, axis=1).max() < 0.02


def test_a_home_at_the_end_of_a_range_is_reached_up_to_the_margin():
    rig = idle(profile("demo", arm={"workspace": None}), np.array([-1.9, 1.8, 0.1]), simulated=True)
    assert go_home(rig).problem == ""
    assert 0 < rig.position[2] < 0.005


def test_two_arms_on_forward_controllers_arrive_together():
    joint = {"range": [-2, 2], "velocity": 1, "acceleration": 5, "jerk": 125, "home": 0.5}
    arms = [
        {"key": side, "output": "positions", "controller_name": side, "joints": {side[0]: joint}}
        for side in ("left", "right")
    ]
    rig = idle(profile("demo", arms=arms), np.array([0.0, 0.75]), simulated=True)
    assert go_home(rig).problem == ""
    assert_close(rig.position, [0.5, 0.5], 0.003)
    left, right = np.vstack(rig.references).T
    assert_close(right - 0.5, (0.5 - left) / 2, 0.005)


def test_an_arm_that_is_home_stays_there():
    rig = idle(position=DROID_HOME)
    assert go_home(rig).problem == ""
    assert abs(np.vstack(rig.references) - DROID_HOME).max() < 1e-3


@pytest.mark.parametrize(
    ("home", "release", "held_at", "ends_at"),
    [
        ("open", True, 0.7, 0),
        ("open", False, 0.4, 0.4),
        ("open", False, 0.7929, 0.7929),
        (None, False, 0.7, 0.7),
        ("closed", False, 0, 0.7929),
    ],
)
def test_a_gripper_lets_go_only_when_asked_and_before_the_arm_moves(
    home, release, held_at, ends_at
):
    rig = Rig(profile(gripper={"home": home}), AWAY, ExecutionOptions())
    rig.task = PolicyReport(1, 0, "")
    hand = rig.hands[KNUCKLE]
    hand.position = hand.goal = held_at
    hand.stroke_time = 0.8
    homing = rig.start().supervisor.go_home(rig.now, release)
    run_until(rig, lambda: abs(rig.position - AWAY).max() > 0.005)
    assert hand.position == pytest.approx(ends_at, abs=0.05)
    run_until(rig, lambda: homing.ended)
    assert homing.problem == ""
    assert hand.position == pytest.approx(ends_at)
    left_closed = home == "open" and not release
    *_, setting_out, arrival = rig.reasons("notice")
    assert setting_out.code == "going_home"
    assert arrival.code == ("left_closed" if left_closed else "at_home")
    assert arrival.subjects == (KNUCKLE,) * left_closed


def test_a_release_that_cannot_happen_is_refused():
    rig = idle(profile(gripper={"home": None}))
    with pytest.raises(DreamZeroError, match="`home: open`"):
        rig.supervisor.go_home(rig.now, release=True)
    rig, _ = on_the_way()
    with pytest.raises(DreamZeroError, match="on its way home already"):
        rig.supervisor.go_home(rig.now, release=True)


def test_only_an_armed_robot_goes_home():
    rig = idle()
    rig.supervisor.stop("a stop")
    with pytest.raises(DreamZeroError, match="not armed"):
        rig.supervisor.go_home(rig.now)


def test_a_missing_or_unreachable_home_is_named_and_the_profile_still_loads():
    with pytest.raises(DreamZeroError, match="no home for shoulder_pan_joint"):
        go_home(idle(profile("ur5e"), np.zeros(6)))
    joints = profile().arms[0].model_dump(mode="json")["joints"]
    joints["panda_joint2"]["range"] = [-0.5, 0.5]
    with pytest.raises(DreamZeroError, match=r"home of panda_joint2 is -0\.628, outside"):
        go_home(idle(profile(arm={"joints": joints})))


def test_a_running_task_is_not_disturbed_and_one_that_has_just_ended_is_waited_for():
    rig, policy = moving()
    homing = rig.supervisor.go_home(rig.now)
    run_until(rig, lambda: homing.ended, policy)
    assert "end its task first" in homing.problem
    homing = rig.supervisor.go_home(rig.now)
    rig.run(0.1, policy)
    rig.task = PolicyReport(2, 2, "")
    run_until(rig, lambda: homing.ended)
    assert homing.problem == ""
    check(rig)


def test_the_new_episode_that_arming_causes_does_not_end_the_way_home():
    rig, homing = on_the_way()
    rig.task = PolicyReport(2, 0, "")
    run_until(rig, lambda: homing.ended)
    assert homing.problem == ""


@pytest.mark.parametrize(
    ("event", "words"),
    [
        (lambda rig: rig.supervisor.stop("a stop was requested"), "a stop was requested"),
        (lambda rig: setattr(rig, "task", PolicyReport(2, 1, "wave")), "given an instruction"),
        (lambda rig: setattr(rig, "joints_silent", True), "joint_states"),
        (lambda rig: setattr(rig.arm, "blocked", True), "tracking error"),
        (lambda rig: rig.arm.scale_speed(0, rig.time), "controller paused"),
    ],
)
def test_whatever_stops_a_chunk_ends_the_way_home(event, words):
    rig, homing = on_the_way()
    event(rig)
    run_until(rig, lambda: homing.ended)
    assert words in homing.problem
    rig.run(1.5)
    assert is_still(rig)
    assert abs(rig.position - DROID_HOME).max() > 0.1


@pytest.mark.heavy
def test_an_obstacle_on_the_way_is_not_touched_and_is_named():
    pytest.importorskip("pinocchio", reason="collision checking needs Pinocchio")
    post = {"x": [0.1, 0.6], "y": [-0.13, -0.1], "z": [0, 0.5]}
    robot = profile("demo", collisions={"boxes": {"post": post}})
    rig = idle(robot, np.array([0.5, 1.0, 0.05]), URDF)
    assert "post would meet" in go_home(rig).problem
    assert rig.report.state == MotionState.HOLDING
    assert rig.position[0] > -0.5
    check(rig)


def test_the_arm_stops_when_keep_alive_does_and_can_then_be_armed_without_it():
    rig, policy = moving()

    def alive():
        policy()
        rig.supervisor.watchdog.keep_alive(rig.now)

    rig.run(1, alive)
    rig.run(0.49, policy)
    assert rig.supervisor.armed
    rig.run(1, policy)
    assert rig.report.state == MotionState.FAULT
    assert "called keep_alive" in rig.report.reason
    assert is_still(rig)
    rig.run(1)
    rig.start().run(1)
    assert rig.supervisor.armed


def test_options_change_only_while_disarmed():
    rig = idle()
    continuous = ExecutionOptions(mode="continuous")
    with pytest.raises(DreamZeroError, match="stop it first"):
        rig.supervisor.set_options(continuous)
    rig.supervisor.stop("a stop")
    rig.supervisor.set_options(continuous)
    assert rig.start().report.continuous
