"""What the drivers and the other nodes must be like for the robot to arm, and to stay armed."""

from dataclasses import replace

import numpy as np
import pytest

from dreamzero_ros.motion.graph import (
    GRASP_TOLERANCE,
    GRIPPER_COMMAND,
    ArmDriver,
    Graph,
    GripperDriver,
    ListedController,
)
from dreamzero_ros.robot.controllers import PARAMETERS, effort_parameters
from dreamzero_ros.schema.events import Refusal
from dreamzero_ros.schema.options import ExecutionOptions
from dreamzero_ros.schema.reports import MotionState
from support.arms import EXACT, check, is_still, moving
from support.rig import Rig
from support.robots import ARM, HOME, KNUCKLE, profile

DROID = profile()
CONTROLLER = DROID.arms[0].controller_name
SET_UP = dict.fromkeys(PARAMETERS) | {"joints": ARM, "interpolate_from_desired_state": True}
ARM_DRIVER = ArmDriver(DROID.arms[0], "/commands", True, SET_UP, must_report=True)
HAND_SET_UP = dict.fromkeys([GRASP_TOLERANCE, *effort_parameters(DROID.grippers[0])])
HAND = GripperDriver(DROID.grippers[0], True, None, [("/hand", GRIPPER_COMMAND)], HAND_SET_UP)
SOUND = Graph([ARM_DRIVER], [HAND])


def with_arm(**changes):
    return replace(SOUND, arms=[replace(ARM_DRIVER, **changes)])


def with_hand(**changes):
    return replace(SOUND, grippers=[replace(HAND, **changes)])


def inactive(name):
    return ListedController(name, "inactive", "/controller_manager")


# Each is a graph, and the code and the subjects of the event that it causes.
OUTAGES = {
    "no controller": (with_arm(listening=False), "controller_unavailable", CONTROLLER),
    "inactive controller": (with_arm(listed=inactive("jtc")), "controller_unavailable", "jtc"),
    "another's goal": (with_arm(goal_clients=["/move_group"]), "foreign_goal", CONTROLLER),
    "no gripper": (with_hand(listening=False, servers=[]), "gripper_unavailable", KNUCKLE),
    "inactive gripper": (with_hand(listed=inactive("hand")), "gripper_unavailable", "hand"),
    "two gripper servers": (with_hand(servers=HAND.servers * 2), "gripper_unavailable", KNUCKLE),
    "two motion nodes": (replace(SOUND, motion_nodes=["a", "b"]), "second_motion_node", "a", "b"),
    "lapsed lease": (replace(SOUND, lease_problem="it lapsed"), "lease"),
}
BAD_SET_UPS = {
    "no clock": (replace(SOUND, has_clock=False), "clock"),
    "untold parameters": (with_arm(parameters=None), "controller_unavailable", CONTROLLER),
    "other joints": (
        with_arm(parameters=SET_UP | {"joints": ARM[:6]}),
        "controller_parameters",
        CONTROLLER,
    ),
    "gripper's untold parameters": (with_hand(parameters=None), "gripper_unavailable", KNUCKLE),
    "hand that lets go": (
        with_hand(parameters=HAND_SET_UP | {GRASP_TOLERANCE: 0.005}),
        "gripper_parameters",
        KNUCKLE,
    ),
}


def rig_in(graph):
    rig = Rig(DROID, HOME, ExecutionOptions())
    rig.graph = graph
    return rig


def refusal_of(rig):
    """Try to arm, and return the code and the subjects of the refusal, which is also an event."""
    with pytest.raises(Refusal) as refusal:
        rig.start()
    reason = refusal.value.reason
    event = rig.reasons("refusal")[-1]
    assert (event.code, event.subjects) == (reason.code, reason.subjects)
    assert not rig.report.state.armed
    return [reason.code, *reason.subjects]


@pytest.mark.parametrize("flaw", OUTAGES | BAD_SET_UPS)
def test_arming_is_refused_with_a_code_until_the_flaw_is_mended(flaw):
    graph, *expected = (OUTAGES | BAD_SET_UPS)[flaw]
    rig = rig_in(graph)
    assert refusal_of(rig) == expected
    rig.graph = SOUND
    assert rig.start().report.state.armed


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage_stops_a_moving_arm_with_the_same_code(outage):
    graph, *expected = OUTAGES[outage]
    rig, policy = moving()
    rig.graph = graph
    rig.supervisor.watch_graph()
    rig.run(2, policy)
    (fault,) = rig.reasons("fault")
    assert [fault.code, *fault.subjects] == expected
    assert rig.report.state == MotionState.FAULT
    assert is_still(rig)
    check(rig)


def test_not_even_braking_is_sent_over_anothers_goal():
    rig, _ = moving()
    rig.graph = with_arm(goal_clients=["/move_group"])
    rig.supervisor.watch_graph()
    assert rig.supervisor.tick(rig.now).trajectories == {}


def test_a_controller_that_does_not_report_its_state_is_refused():
    rig = rig_in(SOUND)
    rig.release = None
    assert refusal_of(rig) == ["controller_unavailable", CONTROLLER]


def test_a_gripper_without_parameter_services_is_waited_for_only_a_while():
    assert rig_in(with_hand(parameters=None, connected_for=3.1)).start().report.state.armed


def test_a_held_stop_forbids_arming_and_letting_go_of_it_does_not_arm():
    rig, policy = moving()
    assert [rig.supervisor.hold_stop(True) for _ in range(2)] == [True, False]
    rig.run(2, policy)
    assert refusal_of(rig) == ["stop_requested"]
    rig.supervisor.hold_stop(False)
    rig.run(1, policy)
    assert not rig.report.state.armed
    assert rig.start().report.state.armed


def test_deactivation_stops_the_arm_and_forbids_arming():
    rig, policy = moving()
    rig.supervisor.deactivate()
    rig.run(2, policy)
    assert [reason.code for reason in rig.reasons("stop")] == ["inactive"]
    assert is_still(rig)
    assert refusal_of(rig) == ["inactive"]


def test_a_foreign_command_names_who_could_have_sent_it():
    rig, policy = moving(**EXACT)
    rig.graph = with_arm(other_commanders=["/teleop"])
    rig.supervisor.watch_graph()
    rig.run(0.02)
    rig.arm.receive(rig.arm.names, 0, [1.0], [rig.arm.position + 0.1], [np.zeros(7)], rig.time)
    rig.run(1.5, policy)
    fault = rig.reasons("fault")[0]
    assert (fault.code, fault.subjects[0]) == ("foreign_command", CONTROLLER)
    assert "/teleop can publish" in fault.text
