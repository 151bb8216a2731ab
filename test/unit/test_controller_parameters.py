"""Settings of an arm's or a gripper's controller that would undo what the profile promises."""

import pytest

from dreamzero_ros.robot.controllers import (
    PARAMETERS,
    effort_parameters,
    effort_problem,
    parameter_problem,
)
from support.robots import KNUCKLE, profile

DESIRED = {"interpolate_from_desired_state": True}
OPEN_LOOP = {"open_loop_control": True}


@pytest.mark.parametrize(
    ("distribution", "interfaces", "given", "words"),
    [
        ("humble", ["velocity"], OPEN_LOOP, "set `command_interfaces: [position]`"),
        ("humble", ["velocity"], {}, "set `command_interfaces: [position]`"),
        ("jazzy", ["velocity"], OPEN_LOOP | DESIRED, "turns its PID off"),
        ("jazzy", ["velocity"], {}, "set `interpolate_from_desired_state: true`"),
        ("jazzy", ["velocity"], DESIRED | {"gains.elbow_joint.p": 0.0}, "elbow_joint.p above 0"),
        ("jazzy", ["velocity"], DESIRED | {"gains.elbow_joint.p": 5.0}, ""),
        ("humble", ["position", "velocity"], OPEN_LOOP | {"gains.elbow_joint.p": 0.0}, ""),
        ("humble", ["effort"], OPEN_LOOP, ""),
    ],
)
def test_a_velocity_controller_keeps_its_pid(distribution, interfaces, given, words):
    (arm,) = profile("ur5e").arms
    given = given | {"joints": list(arm.joints), "command_interfaces": interfaces}
    problem = parameter_problem(arm, dict.fromkeys(PARAMETERS) | given, distribution)
    assert words in problem
    assert bool(problem) == bool(words)
    assert "open_loop_control: true" not in problem


@pytest.mark.parametrize(
    ("max_effort", "parallel", "given", "ignored"),
    [
        (50, False, {"stall_timeout": 1.0}, True),
        (0, False, {"stall_timeout": 1.0}, False),
        (50, False, {"stall_timeout": 1.0, f"gains.{KNUCKLE}.p": 100.0}, False),
        (50, True, {"stall_timeout": 1.0, "max_effort_interface": ""}, True),
        (50, True, {"stall_timeout": 1.0, "max_effort_interface": f"{KNUCKLE}/effort"}, False),
        (50, False, {}, False),
    ],
)
def test_a_max_effort_that_the_controller_ignores_is_refused(max_effort, parallel, given, ignored):
    (gripper,) = profile(gripper={"max_effort": max_effort}).grippers
    parameters = dict.fromkeys(effort_parameters(gripper)) | given
    assert ("`max_effort: 0`" in effort_problem(gripper, parameters, parallel)) == ignored
