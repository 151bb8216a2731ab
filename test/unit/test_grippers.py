"""What grippers are told, where, and what follows when they are slow or fail."""

import numpy as np
import pytest

from dreamzero_ros.motion.gripper import GoalResult, GripperLogic, next_closure
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.reports import MotionState
from dreamzero_ros.schema.time import SECOND
from support.arms import URDF, armed, check, is_still, line, run_until
from support.reference import assert_close
from support.rig import Rig, ScriptedPolicy
from support.robots import HOME, KNUCKLE, profile

CLOSED = 0.7929
CLAW = {"key": "g", "joint": "claw", "open": 0, "closed": 1, "output": "topic", "name": "claw"}


def commands(targets, name="droid", interval=SECOND, closure=0.5):
    gripper = profile(name).grippers[0]
    logic = GripperLogic(
        gripper, None, gripper.open + closure * (gripper.closed - gripper.open), print
    )
    sent = []
    wanted = logic.closure
    for index, target in enumerate(targets):
        if (changed := next_closure(gripper, wanted, target)) is not None:
            wanted = changed
            logic.request(wanted, halts=False)
        sent.append(logic.command(index * interval))
    return sent


def test_a_gripper_is_told_on_change_with_hysteresis_and_within_its_range():
    sent = commands([0.0, 0.1, 0.42, 0.37, 0.43, 0.6, 5.0, 0.37, -5.0])
    assert sent == [0.0, None, None, None, None, CLOSED, None, None, 0.0]


def test_a_slow_gripper_gets_no_queue_of_goals():
    sent = commands([0.0, 0.04, 0.0, 0.04, 0.04], "fr3", SECOND // 4)
    assert sent == [0.0, None, None, None, 0.039]


def test_a_proportional_gripper_follows_in_steps_and_reaches_its_end():
    sent = commands([1.0, 0.98, 0.5, 0.52, 0.02, -0.1], "yam")
    assert sent == [1.0, None, 0.5, None, pytest.approx(0.02), 0.0]


@pytest.mark.parametrize(("closure", "target"), [(0.01, 0.04), (0.98, 0.0)])
def test_a_gripper_is_not_told_what_it_already_does(closure, target):
    assert commands([target], "fr3", closure=closure) == [None]


def franka(grip, mode="stop_and_go"):
    rig = Rig(profile("fr3", lag=0), HOME, ExecutionOptions(mode)).start()
    hand = rig.hands["fr3_finger_joint1"]
    hand.stroke_time = 1.0
    return rig, hand, ScriptedPolicy(rig, line(0.5, grip=grip), 0.1)


@pytest.mark.parametrize("mode", ["stop_and_go", "continuous"])
@pytest.mark.parametrize("row", [0, 3, 23])
@pytest.mark.parametrize("stalls_at", [None, 0.02])
def test_the_arm_stands_at_its_row_until_the_franka_hand_has_closed(row, stalls_at, mode):
    rig, hand, policy = franka(lambda rows: 0.04 * (rows < row - 0.5), mode)
    hand.stalls_at = stalls_at
    run_until(rig, lambda: rig.grips, policy)
    place = rig.arm.position[0]
    assert place == pytest.approx(0.5 * row / 15, abs=0.5 / 15 if mode == "continuous" else 0.005)
    run_until(rig, lambda: hand.position <= (stalls_at or 0.003), policy)
    assert rig.arm.position[0] == pytest.approx(place, abs=0.005)
    assert rig.report.reason == "waiting for fr3_finger_joint1"
    run_until(rig, lambda: rig.arm.position[0] > place + 0.1, policy, seconds=2)
    assert [position for _, position in rig.grips] == [0.0]
    check(rig)


def droid(grip, **gripper):
    changes = {"lag": 0, "gripper": gripper}
    rig, policy = armed(line(0.5, grip=grip), controller="stiff", changes=changes)
    return rig, rig.hands[KNUCKLE], policy


def test_the_arm_waits_for_a_grip_that_min_interval_defers():
    rig, _, policy = droid(lambda rows: CLOSED * np.isin(rows, (5, 6)), min_interval=1, slow=False)
    run_until(rig, lambda: len(rig.grips) == 2, policy)
    assert rig.grips[1][0] - rig.grips[0][0] >= SECOND
    assert rig.arm.position[0] == pytest.approx(0.5 * 7 / 15, abs=0.005)


@pytest.mark.parametrize(("stroke_time", "waits"), [(0.8, False), (3, True)])
def test_the_arm_waits_for_a_gripper_only_if_it_is_slower_than_droids(stroke_time, waits):
    rig, hand, policy = droid(lambda rows: CLOSED * (rows >= 1))
    hand.stroke_time = stroke_time
    run_until(rig, lambda: hand.position > 0.9 * CLOSED, policy)
    assert is_still(rig) == waits
    run_until(rig, lambda: rig.report.row == 23)
    check(rig)


def test_a_gripper_whose_controller_is_inactive_is_a_fault():
    rig, hand, policy = droid(lambda rows: CLOSED * (rows >= 1))
    hand.active = False
    rig.run(3, policy)
    assert f"{KNUCKLE} did not move" in rig.report.reason
    assert is_still(rig)


def test_closing_again_on_an_object_that_is_held_is_no_fault():
    rig = Rig(profile(), HOME, ExecutionOptions())
    hand = rig.hands[KNUCKLE]
    hand.position = hand.goal = hand.stalls_at = 0.3
    rig.start().run(4, ScriptedPolicy(rig, line(0.1, grip=CLOSED), 0.1))
    assert [position for _, position in rig.grips] == [CLOSED]
    assert rig.supervisor.armed


@pytest.mark.parametrize(
    ("result", "stalls_at", "words", "fault"),
    [
        (GoalResult("aborted"), 0.0, "was aborted", True),
        (GoalResult("rejected"), 0.0, "was rejected", True),
        (GoalResult("canceled"), 0.4, "was canceled", True),
        (GoalResult("aborted"), 0.4, "stalled on an object", False),
        (GoalResult("aborted", stalled=True), 0.1, "stalled on an object", False),
        (GoalResult("aborted", stalled=True), 0.0, "did not move", True),
    ],
)
def test_a_failed_goal_is_a_fault_unless_the_grasp_met_an_object(result, stalls_at, words, fault):
    rig, hand, policy = droid(lambda rows: CLOSED * (rows >= 1))
    hand.stalls_at = stalls_at
    run_until(rig, lambda: rig.grips, policy)
    rig.run(0.1)
    rig.supervisor.add_goal_result(KNUCKLE, result)
    rig.run(2)
    assert (rig.report.state == MotionState.FAULT) == fault
    assert words in (rig.report.reason if fault else rig.notices[-1])
    faults = [(reason.code, reason.subjects) for reason in rig.reasons("fault")]
    assert faults == [("gripper_failed", (KNUCKLE,))] * fault


def test_an_opening_that_is_aborted_at_the_end_stop_is_no_fault():
    rig, hand, policy = droid(lambda rows: CLOSED * (rows < 8))
    run_until(rig, lambda: len(rig.grips) == 2, policy)
    hand.goal = 0.015
    rig.run(0.1)
    rig.supervisor.add_goal_result(KNUCKLE, GoalResult("aborted", stalled=True))
    rig.run(0.1)
    assert rig.supervisor.armed


@pytest.mark.parametrize(("opened_by_hand", "grips"), [(False, [0]), (True, [0, 0])])
def test_a_grasp_that_a_stop_interrupted_is_repeated_only_if_it_was_undone(opened_by_hand, grips):
    rig, hand, policy = franka(lambda rows: 0 * rows)
    hand.stalls_at = 0.02
    run_until(rig, lambda: rig.grips, policy)
    rig.supervisor.stop("asked")
    rig.run(2)
    if opened_by_hand:
        hand.goal = 0.03
        rig.run(1)
    rig.supervisor.arm(rig.now)
    rig.run(3, policy)
    assert [position for _, position in rig.grips] == grips
    assert rig.supervisor.armed


def test_an_aborted_opening_is_a_fault():
    rig, hand, policy = droid(lambda rows: CLOSED * (rows < 8))
    hand.stalls_at = 0.4
    run_until(rig, lambda: len(rig.grips) == 2, policy)
    hand.goal = 0.3
    rig.supervisor.add_goal_result(KNUCKLE, GoalResult("aborted", stalled=True))
    rig.run(0.4)
    assert "was aborted" in rig.report.reason


@pytest.mark.parametrize("called_stalled_after", [0.05, 1.0])
@pytest.mark.parametrize(("start", "end"), [(0, CLOSED), (CLOSED, 0)])
def test_fingers_that_move_on_after_a_stall_was_reported_are_waited_for(
    start, end, called_stalled_after
):
    rig = Rig(profile(lag=0, gripper={"slow": True}), HOME, ExecutionOptions())
    hand = rig.hands[KNUCKLE]
    hand.position = hand.goal = start
    hand.stroke_time = 1.6
    policy = ScriptedPolicy(rig.start(), line(0.5, grip=end), 0.1)
    run_until(rig, lambda: rig.grips, policy)
    rig.run(called_stalled_after)
    rig.supervisor.add_goal_result(KNUCKLE, GoalResult("aborted", stalled=True))
    run_until(rig, lambda: abs(hand.position - end) < 0.06 * CLOSED)
    assert rig.report.reason == f"waiting for {KNUCKLE}"
    rig.run(1)
    assert (rig.report.reason, rig.notices) == ("moving", [])


def carry(beyond, slow):
    """The demo's arm carries something 30 cm along a wall at x = 0.3, and lets go at the end."""
    workspace = {"x": [0, 0.3]}
    claw = CLAW | {"slow": slow}
    robot = profile(
        "demo", arm={"workspace": workspace}, grippers=[claw], collisions={"check": "off"}
    )
    x = np.interp(np.arange(24), [0, 4], [0.29, 0.3 + beyond])
    y = np.interp(np.arange(24), [2, 21], [-0.15, 0.15])
    elbow = np.arccos((x**2 + y**2 - 0.28**2 - 0.26**2) / (2 * 0.28 * 0.26))
    shoulder = np.arctan2(y, x) - np.arctan2(0.26 * np.sin(elbow), 0.28 + 0.26 * np.cos(elbow))
    rows = np.transpose([shoulder, elbow, np.full(24, 0.05), np.arange(24) < 22])
    rig = Rig(robot, rows[0, :3], ExecutionOptions(), URDF)
    rig.hands["claw"].position = rig.hands["claw"].goal = 1.0
    ScriptedPolicy(rig.start(), lambda _: rows, 0)()
    run_until(rig, lambda: rig.grips or rig.report.wanted_since)
    tips = Description(URDF).chain("fingertip", (0, 0, 0), rig.arm.names)
    return rig, tips.tip(np.vstack(rig.references))


@pytest.mark.parametrize("slow", [False, True])
def test_the_arm_slides_along_a_wall_and_lets_go_in_the_right_place(slow):
    rig, tips = carry(0.015, slow)
    assert [position for _, position in rig.grips] == [0]
    assert tips[:, 0].max() < 0.3
    assert_close(tips[-1], [0.295, 0.15, 0.1], 0.006)
    assert "kept apart: fingertip and the workspace's wall at x = 0.3" in rig.notices
    check(rig)


@pytest.mark.parametrize("slow", [False, True])
def test_a_grip_that_a_wall_keeps_from_its_place_is_withheld_and_reported(slow):
    rig, _ = carry(0.06, slow)
    assert (rig.grips, rig.supervisor.limit_notices.withheld_grips) == ([], 1)
    assert "a grip was withheld" in rig.notices[-1]
    assert "fingertip stays 6." in rig.notices[-1]
    assert rig.report.state == MotionState.HOLDING


def test_a_grip_beyond_a_joints_range_is_withheld_without_a_urdf():
    start = HOME + np.eye(7)[0] * 2.6
    rig = Rig(profile(lag=0), start, ExecutionOptions()).start()
    ScriptedPolicy(rig, line(0.4, lambda rows: CLOSED * (rows > 20), start), 0)()
    rig.run(3)
    assert rig.grips == []
    assert "panda_joint1 stays 0.28" in rig.notices[-1]
