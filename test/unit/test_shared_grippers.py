"""A gripper in the arm's controller is commanded in the arm's messages, and only when it should."""

import pytest

from dreamzero_ros import DreamZeroError
from dreamzero_ros.robot.controllers import PARAMETERS, parameter_problem
from dreamzero_ros.schema.options import ExecutionOptions
from support.arms import check, line, run_until
from support.rig import Rig, ScriptedPolicy
from support.robots import HOME, KNUCKLE, profile

CLOSED = 0.7929
SHARED = {"output": "arm_controller", "name": "panda_arm_controller"}


def gripping(output="trajectory", speed=0.0, **gripper):
    """An armed rig whose policy closes the gripper at row 10, and that gripper."""
    joints = {
        f"j{n}": j.model_dump(exclude_unset=True)
        for n, j in enumerate(profile().driven_joints.values())
    }
    robot = profile(arm={"output": output, "joints": joints}, gripper=SHARED | gripper)
    rig = Rig(robot, HOME, ExecutionOptions()).start()
    policy = ScriptedPolicy(rig, line(speed, lambda rows: CLOSED * (rows >= 10)), 0.1)
    return rig, policy, rig.hands[KNUCKLE]


@pytest.mark.parametrize("output", ["trajectory", "positions"])
@pytest.mark.parametrize("speed", [0, 0.3])
@pytest.mark.parametrize("slow", [False, True], ids=["arm goes on", "arm waits"])
def test_it_closes_at_its_row_whether_or_not_the_arm_moves(output, speed, slow):
    rig, policy, hand = gripping(output, speed, slow=slow)
    run_until(rig, lambda: hand.goal == CLOSED, policy)
    assert 10 <= rig.report.progress < 11
    run_until(rig, lambda: rig.report.progress > 30, policy)
    assert (rig.reasons("fault"), rig.rejections) == ([], [])
    if output == "trajectory":  # Streamed positions are steps.
        check(rig)


@pytest.mark.parametrize("output", ["trajectory", "positions"])
def test_a_lost_grip_is_sent_again(output):
    rig, policy, hand = gripping(output, slow=True)
    run_until(rig, lambda: rig.report.progress > 9.9, policy)
    rig.commands_lost = True
    run_until(rig, lambda: rig.grips, policy)
    rig.run(0.05)
    rig.commands_lost = False
    rig.run(1)
    assert hand.goal == CLOSED


def test_a_stop_just_before_its_row_leaves_it_open():
    rig, policy, hand = gripping(speed=0.3)
    run_until(rig, lambda: rig.report.progress > 9.5, policy)
    rig.supervisor.stop("a stop was requested")
    rig.run(2)
    assert hand.goal == 0


def test_fingers_that_hold_something_go_on_pressing_after_arming_again():
    rig, policy, hand = gripping(speed=0.3)
    hand.stalls_at = 0.4
    run_until(rig, lambda: rig.report.progress > 30, policy)
    rig.supervisor.stop("a stop was requested")
    rig.run(2)
    rig.supervisor.arm(rig.now)
    assert rig.supervisor.tick(rig.now).fingers == {KNUCKLE: CLOSED}


def test_the_controller_must_have_exactly_the_arm_and_its_gripper():
    (arm,) = profile().arms
    parameters = dict.fromkeys(PARAMETERS) | {"interpolate_from_desired_state": True}
    parameters["joints"] = [KNUCKLE, *arm.joints]
    assert parameter_problem(arm, parameters, "jazzy", [KNUCKLE]) == ""
    assert "`output: arm_controller`" in parameter_problem(arm, parameters, "jazzy")
    with pytest.raises(DreamZeroError, match="must be an arm's controller_name"):
        profile(gripper=SHARED | {"name": "other"})
