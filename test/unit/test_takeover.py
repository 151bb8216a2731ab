"""An operator takes the arm over, in simulated time."""

from types import SimpleNamespace

import numpy as np
import pytest

from dreamzero_ros.engine.absent import NoModel
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile.loading import load_profile, shipped_names
from dreamzero_ros.schema import DreamZeroError, ProfileError
from dreamzero_ros.schema.events import Refusal
from dreamzero_ros.schema.options import ExecutionOptions, PolicyNodeOptions
from dreamzero_ros.schema.reports import MotionState, PolicyReport
from support import cells
from support.arms import URDF, check, first_joint, is_still
from support.operators import (
    LEADER,
    TWIST,
    Operator,
    hostile_profile,
    joy,
    press,
    run_episode,
    takeover,
    with_operator,
)
from support.rig import TICK, Rig, ScriptedPolicy, joint_state
from support.robots import ARM, HOME, KNUCKLE, profile

SECOND_JOINT = np.eye(7)[1]


def droid(device=LEADER, changes=None, **settings):
    """An armed stiff arm, its operator, and a policy that turns joint 1."""
    robot = profile(controller="stiff", lag=0, takeover=takeover(device), **changes or {})
    rig, operator = with_operator(Rig(robot, HOME, ExecutionOptions(**settings)))

    def turning(_):
        rows = np.tile([*rig.position, rig.grippers[KNUCKLE]], (24, 1))
        rows[:, 0] += np.arange(24) / 30
        return rows

    return rig, operator, ScriptedPolicy(rig, turning, 0.1)


def codes(rig):
    return [reason.code for reason in rig.reasons("notice")][1:]


@pytest.mark.parametrize("mode", ["stop_and_go", "continuous"])
def test_the_policy_brakes_the_arm_follows_the_leader_and_the_policy_goes_on_from_there(mode):
    rig, operator, policy = droid(mode=mode)
    rig.run(0.8, policy)
    assert not is_still(rig)
    rested = press(rig, operator, policy)
    rig.run(1, policy)
    assert rig.position == pytest.approx(rested, abs=1e-6)
    operator.move(0.4 * SECOND_JOINT, 1, policy)
    assert (rig.report.state, rig.report.is_taken_over) == (MotionState.MOVING, True)
    rig.run(1, policy)
    assert rig.position == pytest.approx(rested + 0.4 * SECOND_JOINT, abs=1e-3)
    assert not rig.report.wanted_since

    operator.pressed = False
    released = rig.time
    operator.move(SECOND_JOINT, 0.05)
    assert rig.report.wanted_since > released
    rig.run(1, policy)
    assert rig.position[0] > rested[0] + 0.2
    assert rig.position[1] == pytest.approx(rested[1] + 0.4, abs=1e-3)
    assert codes(rig) == ["taken_over", "following", "handed_back"]
    assert not rig.reasons("refusal")
    check(rig)


def test_what_the_leader_does_while_the_arm_brakes_is_not_lost():
    rig, operator, policy = droid()
    rig.run(0.8, policy)
    operator.pressed = True
    rig.run(0.01)
    operator.move(0.1 * SECOND_JOINT, 0.1)
    assert codes(rig) == ["taken_over"]
    rig.run(1.5)
    assert rig.position[1] == pytest.approx(HOME[1] + 0.1, abs=1e-3)


def test_a_chunk_that_was_observed_before_a_tap_of_the_pedal_is_not_executed():
    rig, _, policy = droid()
    stale = policy.chunk()
    for pressed in (True, False):
        rig.supervisor.takeover.add("pedal", SimpleNamespace(data=pressed), rig.now)
    rig.run(0.05)
    assert rig.supervisor.add_chunk(stale, rig.now) is None
    assert codes(rig) == ["taken_over", "handed_back"]


def test_nothing_moves_while_the_robot_is_disarmed_and_a_held_pedal_forbids_arming():
    rig, operator, _ = droid()
    press(rig, operator)
    operator.move(0.2 * SECOND_JOINT, 0.4)
    rig.supervisor.stop("test")
    rig.run(1)
    stopped = rig.position
    operator.triggers[KNUCKLE] = 0.79
    operator.move(SECOND_JOINT, 1)
    assert (rig.position == stopped).all()
    assert not rig.grips
    assert codes(rig)[-1] == "handed_back"
    with pytest.raises(Refusal, match="pedal is pressed; let go"):
        rig.supervisor.arm(rig.now)
    operator.silent = {"pedal"}
    rig.run(0.3)
    with pytest.raises(Refusal, match="pedal is silent; it must repeat its Bool"):
        rig.supervisor.arm(rig.now)


@pytest.mark.parametrize("topic", ["pedal", LEADER["leader"]])
def test_silence_holds_the_arm_and_what_the_leader_did_meanwhile_is_not_made_up_for(topic):
    rig, operator, policy = droid()
    press(rig, operator)
    operator.silent = {topic}
    rig.run(0.3, policy)
    operator.move(0.4 * SECOND_JOINT, 1, policy)
    assert f"{topic} is silent" in rig.report.reason
    operator.silent = set()
    rig.run(0.5, policy)
    assert rig.position == pytest.approx(HOME, abs=1e-9)
    operator.move(0.1 * SECOND_JOINT, 0.3)
    rig.run(1)
    assert rig.position == pytest.approx(HOME + 0.1 * SECOND_JOINT, abs=1e-3)
    assert codes(rig) == ["taken_over", "following", "operator_device", "following"]


def test_a_pedal_that_is_lost_holds_the_policy_too_and_then_is_a_fault():
    rig, operator, policy = droid()
    rig.run(0.5, policy)
    operator.silent = {"pedal"}
    rig.run(1, policy)
    assert (is_still(rig), rig.report.state) == (True, MotionState.HOLDING)
    rig.run(1.1, policy)
    operator.silent = set()
    rig.run(1, policy)
    assert [reason.code for reason in rig.reasons("fault")] == ["operator_device"]
    assert is_still(rig)


def test_a_silent_leader_does_not_disturb_the_policy():
    rig, operator, policy = droid()
    operator.silent = {LEADER["leader"]}
    rig.run(1.5, policy)
    assert rig.position[0] > 0.4


def test_a_leader_that_leaps_or_is_not_finite_moves_nothing():
    rig, operator, _ = droid()
    press(rig, operator)
    operator.leader[3] += 2 * np.pi
    rig.run(0.5)
    assert any("panda_joint4 leapt" in notice for notice in rig.notices)
    operator.leader[3] = np.nan
    rig.run(0.1)
    assert "not finite" in rig.report.reason
    operator.leader[3] = 0.3
    rig.run(0.5)
    assert rig.position == pytest.approx(HOME, abs=1e-9)


def test_a_leader_may_have_other_names_and_directions_and_one_that_lacks_a_joint_is_named():
    device = LEADER | {"joints": list("abcdefg"), "scale": [1, -2, 1, 1, 1, 1, 1]}
    rig, operator, _ = droid(device | {"gripper": {"joint": "h", "open": 10, "closed": 0}})
    operator.pressed = True
    rig.run(0.2)
    assert "has no position of a, b, c" in rig.report.reason
    operator.silent = {LEADER["leader"]}
    for share in np.linspace(0, 2, 200).clip(0.1, 1.1) - 0.1:
        arm = joint_state(0, "gfedcba", [0, 0, 0, 0, 0, 0.1 * share, 0])
        for message in (arm, joint_state(0, "h", [10 - 10 * share])):
            rig.supervisor.takeover.add(LEADER["leader"], message, rig.now)
        rig.run(0.01)
    assert rig.position == pytest.approx(HOME - 0.2 * SECOND_JOINT, abs=1e-3)
    assert [position for _, position in rig.grips] == [rig.profile.grippers[0].closed]


def test_an_arm_that_cannot_keep_up_rests_soon_after_its_leader():
    rig, operator, _ = droid(speed_scale=0.1)
    press(rig, operator)
    operator.move(1.5 * SECOND_JOINT, 0.5)
    rig.run(1.2)
    assert is_still(rig)
    fastest = 0.1 * rig.profile.driven_joints[ARM[1]].velocity
    assert abs(np.diff(np.vstack(rig.references)[:, 1])).max() * 1000 <= 1.001 * fastest


def test_the_end_of_a_range_stops_the_joint_and_is_told_once():
    rig, operator, _ = droid()
    press(rig, operator)
    operator.move(4 * np.eye(7)[0], 4)
    (limit,) = rig.reasons("limit")
    assert (limit.code, limit.subjects) == ("position", (ARM[0],))
    assert rig.report.limited_chunks == 0
    check(rig)


@pytest.mark.parametrize("mode", ["binary", "proportional"])
def test_an_open_leader_drops_nothing_that_the_robot_holds(mode):
    robot = profile(takeover=takeover(LEADER), gripper={"mode": mode})
    rig = Rig(robot, HOME, ExecutionOptions())
    operator = Operator(rig)
    hand = rig.hands[KNUCKLE]
    hand.position = hand.goal = hand.stalls_at = 0.2  # On a wide object.
    rig.start()
    press(rig, operator)

    def squeeze(positions):
        for position in positions:
            operator.triggers[KNUCKLE] = position
            rig.run(0.02)
        rig.run(0.3)

    squeeze(np.random.default_rng(0).uniform(0, 0.02, 50))
    assert not rig.grips
    squeeze(np.linspace(0, 0.79, 30))
    assert min(position for _, position in rig.grips) > 0.2
    assert hand.goal == pytest.approx(robot.grippers[0].closed)
    squeeze(np.linspace(0.7929, 0, 30))
    assert hand.goal == pytest.approx(robot.grippers[0].widest, abs=0.01)


def test_a_button_toggles_the_gripper_only_during_a_take_over():
    rig, operator, _ = droid(LEADER | {"gripper": {"topic": "joy", "button": 1}})

    def click():
        for operator.button in (True, False):
            rig.run(0.3)

    click()
    press(rig, operator)
    rig.run(0.3)
    assert not rig.grips
    click()
    click()
    gripper = rig.profile.grippers[0]
    assert [position for _, position in rig.grips] == [gripper.closed, gripper.widest]


def test_a_joy_is_a_pedal_and_one_without_that_button_is_named():
    section = {"pedal": {"topic": "joy", "button": 2}, "devices": [LEADER]}
    rig = Rig(profile(takeover=section), HOME, ExecutionOptions())
    rig.run(0.05)
    rig.supervisor.takeover.add("joy", joy(0, 1), rig.now)
    with pytest.raises(Refusal, match="joy has no button 2"):
        rig.supervisor.arm(rig.now)
    rig.supervisor.takeover.add("joy", joy(1, 1, 0), rig.now)
    rig.supervisor.arm(rig.now)
    rig.supervisor.takeover.add("joy", joy(0, 0, 1), rig.now)
    rig.tick()
    assert rig.report.is_taken_over


def test_the_pedal_ends_the_way_home_and_a_new_instruction_does_not_end_a_take_over():
    rig = Rig(profile("demo", takeover=takeover(LEADER)), [0, 1, 0], ExecutionOptions(), URDF)
    rig.task = PolicyReport(1, 1, "")
    rig, operator = with_operator(rig)
    homing = rig.supervisor.go_home(rig.now)
    rig.run(1)
    rested = press(rig, operator)
    assert homing.problem == "the operator has taken over"
    with pytest.raises(DreamZeroError, match="cannot go home now"):
        rig.supervisor.go_home(rig.now)
    operator.move([0.2, 0, 0], 0.3)
    rig.task = PolicyReport(2, 2, "a task")
    operator.move([0.2, 0, 0], 0.3)
    rig.run(1)
    assert rig.position == pytest.approx(rested + np.array([0.4, 0, 0]), abs=1e-3)


def test_a_demonstration_asks_for_no_chunk_and_needs_an_operator():
    rig, _, _ = droid(demonstrate=True)
    rig.run(11)
    assert (rig.report.reason, rig.report.wanted_since) == ("waiting for the operator", 0)
    with pytest.raises(ProfileError, match="give the profile a `takeover`"):
        Rig(profile(), HOME, ExecutionOptions(demonstrate=True))


@pytest.mark.parametrize("name", shipped_names())
def test_any_shipped_robot_can_demonstrate_without_a_checkpoint(name):
    robot = load_profile(name)
    assert Binding(robot, NoModel(robot).describe()).problem == ""


@pytest.mark.parametrize(
    ("given", "cause"),
    [({}, "would be lost"), ({"record": "runs", "checkpoint": "run"}, "checkpoint has no effect")],
)
def test_a_demonstration_needs_a_recording_and_takes_no_model(given, cause):
    with pytest.raises(DreamZeroError, match=cause):
        PolicyNodeOptions(demonstrate=True, **given).check_demonstration()


@pytest.mark.parametrize("release", ["jazzy", "ur_jazzy", "humble"])
@pytest.mark.parametrize("state_period", [TICK, 2 * TICK, 4 * TICK])
def test_every_kind_of_controller_is_followed_smoothly(release, state_period):
    rig, operator, _ = droid()
    rig.release, rig.state_period = release, state_period
    press(rig, operator)
    for way in (0.8, -0.5):
        operator.move(way * np.eye(7)[0], 1)
    rig.run(1)
    assert rig.position[0] == pytest.approx(0.3, abs=1e-3)
    check(rig)


def test_a_pause_of_the_controller_is_noticed_and_nothing_moves_when_it_ends():
    rig, operator, _ = droid()
    rig.release = "ur_jazzy"
    press(rig, operator)
    operator.move(0.2 * np.eye(7)[0], 1)
    for factor in np.linspace(1, 0, 20):
        rig.arm.scale_speed(factor, rig.time)
        operator.move(0.002 * np.eye(7)[0], 0.01)
    operator.move(0.3 * np.eye(7)[0], 1.5)
    assert "paused" in rig.report.reason
    paused = rig.position
    rig.arm.scale_speed(1, rig.time)
    rig.run(2)
    assert rig.position == pytest.approx(paused, abs=1e-6)
    assert abs(np.diff(first_joint(rig))).max() < 2e-3


@pytest.mark.parametrize("trouble", ["commands_lost", "feedback_lost"])
def test_lost_messages_make_no_jump(trouble):
    rig, operator, _ = droid()
    press(rig, operator)
    for lost, way, seconds in ((False, 0.5, 0.6), (True, -0.2, 0.2), (False, -0.9, 2.5)):
        setattr(rig, trouble, lost)
        operator.move(way * np.eye(7)[0], seconds)
    assert rig.supervisor.armed
    assert not is_still(rig)
    check(rig)


def test_a_forward_controller_follows_a_leader():
    robot = profile("demo", arm={"output": "positions"}, takeover=takeover(LEADER))
    rig, operator = with_operator(Rig(robot, [0, 1, 0], ExecutionOptions(), URDF))
    press(rig, operator)
    operator.move([0.5, -0.3, 0.05], 1)
    rig.run(1)
    assert rig.position == pytest.approx([0.5, 0.7, 0.05], abs=1e-3)


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        (takeover({}), "give either `leader`"),
        (takeover(LEADER, LEADER), "a device for each of the 1 driven arms"),
        (takeover({"leader": "/joint_states"}), "would follow its own joints"),
        (takeover(LEADER | {"scale": [1]}), "give `scale` a value for each of panda_joint1"),
        (takeover(LEADER | {"speed": [1, 1]}), "no effect without a twist"),
        (takeover(TWIST | {"joints": ARM}), "no effect without a leader"),
        (takeover({"twist": "twist"}), "give robotiq_85_left_knuckle_joint a button"),
        (takeover(TWIST | {"gripper": "pedal"}), "a button of its own"),
        (takeover(TWIST | {"twist": "joy"}), "a topic has one type"),
        ({"devices": [LEADER]}, r"pedal: \{topic: joy, button: 4\}"),
        ({"pedal": {"topic": "joy", "button": True}, "devices": [LEADER]}, "give a number"),
    ],
)
def test_a_profile_whose_devices_could_not_work_is_refused(section, cause):
    with pytest.raises(ProfileError, match=cause):
        profile(takeover=section)


@pytest.mark.heavy
@pytest.mark.parametrize("seed", [0, 1, 2, 4, 5, 6, 7])
def test_a_hostile_operator_causes_no_jump_no_excess_and_no_contact(seed):
    from support.hostile_episodes import Judge, aims

    cell = list(cells.CELLS.values())[seed % 3]()
    judge = Judge(cell)
    poses = aims(cell, judge, np.random.default_rng(seed))
    outcome = run_episode(cell, hostile_profile(cell, seed), judge, seed, poses)
    assert outcome.followed > 0.1
    assert (outcome.contacts, outcome.in_range) == (set(), True)
    assert outcome.shares.max() < 1.001
    assert outcome.unbidden < 1e-9
