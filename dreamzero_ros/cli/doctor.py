"""`dreamzero doctor`."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from dreamzero_ros.cli.common import (
    Commands,
    add_engine_options,
    add_robot_options,
)
from dreamzero_ros.doctor import Finding
from dreamzero_ros.schema import DreamZeroError, Embodiment
from dreamzero_ros.schema.options import EngineOptions, NodeOptions
from dreamzero_ros.schema.parameters import from_values, parameters_of

if TYPE_CHECKING:
    from dreamzero_ros.robot.profile import Profile


def add_to(commands: Commands) -> None:
    parser = commands.add_parser(
        "doctor",
        help="check a set-up without moving anything",
        description="It exits with 1 if it finds a fault. Remappings go after --ros-args.",
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--bag", type=Path, help="check this in place of the live topics")
    source.add_argument("--seconds", type=float, default=3, help="how long to listen: 1 to 600")
    add_robot_options(parser)
    add_engine_options(parser)
    parser.set_defaults(run=run, takes_ros_arguments=True)


def run(arguments: argparse.Namespace) -> int:
    from dreamzero_ros.doctor.model import check_model
    from dreamzero_ros.engine.choosing import choose_model
    from dreamzero_ros.robot.loading import load_profile

    if not 1 <= arguments.seconds <= 600:
        raise DreamZeroError(f"--seconds is {arguments.seconds:g}; give 1 to 600")
    if arguments.bag and arguments.ros_arguments[1:]:
        raise DreamZeroError("--ros-args have no effect on a bag; leave them out")
    if not re.fullmatch(r"/?([A-Za-z_]\w*(/|$))*", arguments.namespace, re.ASCII):
        raise DreamZeroError("--namespace may have letters, digits, _ and single slashes")
    profile = load_profile(arguments.robot or NodeOptions.robot)
    embodiment = None
    findings = [Finding("note", "model", "not checked; give --checkpoint or --server")]
    options = from_values(EngineOptions, vars(arguments))
    if _asks_for_a_model(arguments):
        findings, embodiment = check_model(choose_model(options, profile), profile)
    _print(findings)
    robot = _check_robot(arguments, profile, embodiment)
    _print(robot)
    faults = sum(finding.level == "fault" for finding in (*findings, *robot))
    print(f"Faults found: {faults}" if faults else "No fault was found.")
    return 1 if faults else 0


def _asks_for_a_model(arguments: argparse.Namespace) -> bool:
    """Whether any flag of the model was given. Without one, nothing is downloaded to check it."""
    flags = vars(arguments)
    given = {name for name in parameters_of(EngineOptions) if flags[name] is not None}
    left_at_auto = {name for name in ("memory", "compile", "attention") if flags[name] == "auto"}
    return bool(given - left_at_auto)


def _check_robot(
    arguments: argparse.Namespace, profile: "Profile", embodiment: Embodiment | None
) -> list[Finding]:
    from dreamzero_ros.doctor.topics import check_topics
    from dreamzero_ros.episodes.bag import Bag
    from dreamzero_ros.episodes.recording import SETTINGS
    from dreamzero_ros.episodes.survey import Survey

    namespace = arguments.namespace.strip("/")
    if arguments.bag:
        with Bag(arguments.bag, namespace) as bag:
            if bag.has(SETTINGS):
                raise DreamZeroError(f"{bag.path} has no drivers' topics; use `dreamzero evaluate`")
            survey = Survey.of(bag, profile)
        others = [Finding("note", "bag", warning) for warning in bag.warnings]
    else:
        from dreamzero_ros.nodes.doctor import listen

        moved = ["--ros-args", "-r", f"__ns:=/{namespace}"] if namespace else []
        ros_arguments = [*moved, *arguments.ros_arguments]
        survey, others, namespace = listen(profile, arguments.seconds, ros_arguments)
    return check_topics(survey, embodiment, namespace) + others


def _print(findings: list[Finding]) -> None:
    for level, subject, text in findings:
        line = f"{level.upper() if level == 'fault' else level:5}  {subject}: {text}"
        print("".join(c if c.isprintable() else " " for c in line), flush=True)
