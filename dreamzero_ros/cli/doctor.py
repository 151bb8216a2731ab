"""`dreamzero doctor`."""

import argparse
from typing import TYPE_CHECKING

from dreamzero_ros.bringup.doctor import Finding
from dreamzero_ros.cli.common import (
    Commands,
    add_engine_options,
    add_listening_options,
    add_robot_options,
    check_listening_options,
    node_arguments,
)
from dreamzero_ros.schema import DreamZeroError, ProfileError
from dreamzero_ros.schema.options import EngineOptions, NodeOptions
from dreamzero_ros.schema.parameters import from_values, parameters_of
from dreamzero_ros.utils.text import printable

if TYPE_CHECKING:
    from dreamzero_ros.bringup.doctor.model import ModelCheck
    from dreamzero_ros.robot.profile import Profile


def add_to(commands: Commands) -> None:
    parser = commands.add_parser(
        "doctor",
        help="check a set-up without moving anything",
        description="It exits with 1 if it finds a fault. Remappings go after --ros-args.",
    )
    add_listening_options(parser)
    add_robot_options(parser)
    add_engine_options(parser)
    parser.set_defaults(run=run, takes_ros_arguments=True)


def run(arguments: argparse.Namespace) -> int:
    from dreamzero_ros.bringup.doctor.model import ModelCheck, check_model, check_prompt
    from dreamzero_ros.engine.factory import choose_model

    check_listening_options(arguments)
    profile, findings = _read_profile(arguments.robot or NodeOptions.robot)
    whole = not findings
    checked = ModelCheck([Finding("note", "model", "not checked; give --checkpoint or --server")])
    options = from_values(EngineOptions, vars(arguments))
    if _asks_for_a_model(arguments):
        model = choose_model(options, profile)
        checked = check_model(model, profile)
        if whole and checked.embodiment:
            checked.findings.extend(check_prompt(model))
    findings += checked.findings
    _print(findings)
    robot = _check_robot(arguments, profile, checked) if profile else []
    _print(robot)
    faults = sum(finding.level == "fault" for finding in (*findings, *robot))
    print(f"Faults found: {faults}" if faults else "No fault was found.")
    return 1 if faults else 0


def _read_profile(robot: str) -> tuple["Profile | None", list[Finding]]:
    """Load a profile or, if it has mistakes, as much of it as the other checks need."""
    from dreamzero_ros.robot.profile.loading import load_profile

    try:
        return load_profile(robot), []
    except ProfileError as error:
        findings = [Finding("fault", "profile", line.strip()) for line in str(error).splitlines()]
    try:
        profile = load_profile(robot, sensing_only=True)
    except ProfileError:
        text = "the robot is not checked until these are corrected"
        return None, [*findings, Finding("note", "profile", text)]
    text = "its prompt, limits and outputs are not checked until these are corrected"
    return profile, [*findings, Finding("note", "profile", text)]


def _asks_for_a_model(arguments: argparse.Namespace) -> bool:
    """Whether any flag of the model was given. Without one, nothing is downloaded to check it."""
    flags = vars(arguments)
    given = {name for name in parameters_of(EngineOptions) if flags[name] is not None}
    left_at_auto = {name for name in ("memory", "compile", "attention") if flags[name] == "auto"}
    return bool(given - left_at_auto)


def _check_robot(
    arguments: argparse.Namespace, profile: "Profile", checked: "ModelCheck"
) -> list[Finding]:
    from dreamzero_ros.bringup.doctor.joints import check_limits, check_statistics
    from dreamzero_ros.bringup.doctor.topics import check_topics
    from dreamzero_ros.data.bag import Bag
    from dreamzero_ros.data.recording import SETTINGS
    from dreamzero_ros.data.survey import Survey

    namespace = arguments.namespace.strip("/")
    if arguments.bag:
        with Bag(arguments.bag, namespace) as bag:
            if bag.has(SETTINGS):
                raise DreamZeroError(f"{bag.path} has no drivers' topics; use `dreamzero evaluate`")
            survey = Survey.of(bag, profile)
        others = [Finding("note", "bag", warning) for warning in bag.warnings]
    else:
        from dreamzero_ros.nodes.clients.doctor import listen

        survey, others, namespace = listen(profile, arguments.seconds, node_arguments(arguments))
    findings = check_topics(survey, checked.embodiment, namespace)
    findings += check_limits(survey)
    if checked.binding:
        findings += check_statistics(survey, checked.binding, checked.training)
    return findings + others


def _print(findings: list[Finding]) -> None:
    for level, subject, text in findings:
        line = f"{level.upper() if level == 'fault' else level:5}  {subject}: {text}"
        print(printable(line), flush=True)
