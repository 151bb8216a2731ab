"""`dreamzero doctor`."""

import argparse
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dreamzero_ros.cli.common import (
    Commands,
    add_listening_options,
    add_model_options,
    add_robot_options,
    check_listening_options,
    node_arguments,
)
from dreamzero_ros.schema.options import EngineOptions, NodeOptions
from dreamzero_ros.schema.parameters import from_values, parameters_of
from dreamzero_ros.utils.text import printable

if TYPE_CHECKING:
    from dreamzero_ros.bringup.survey import Surveyor


def add_to(commands: Commands) -> None:
    parser = commands.add_parser(
        "doctor",
        help="check a set-up without moving anything",
        description="It exits with 1 if it finds a fault. Remappings go after --ros-args.",
    )
    add_listening_options(parser)
    add_robot_options(parser)
    parser.add_argument(
        "--data", type=Path, metavar="DATASET", help="training's, to test the convention of poses"
    )
    add_model_options(parser, EngineOptions)
    parser.set_defaults(run=run, takes_ros_arguments=True)


def run(arguments: argparse.Namespace) -> int:
    from dreamzero_ros.bringup.doctor.report import examine

    check_listening_options(arguments)
    options = from_values(EngineOptions, vars(arguments)) if _asks_for_a_model(arguments) else None
    robot = surveyor(arguments, "dreamzero_doctor")
    faults = 0
    findings = examine(arguments.robot or NodeOptions.robot, options, robot, arguments.data)
    for level, subject, text, _ in findings:
        faults += level == "fault"
        line = f"{level.upper() if level == 'fault' else level:5}  {subject}: {text}"
        print(printable(line), flush=True)
    print(f"Faults found: {faults}" if faults else "No fault was found.")
    return 1 if faults else 0


def surveyor(arguments: argparse.Namespace, node_name: str) -> "Surveyor":
    """For the bag that the flags name, or else for the live robot."""
    if arguments.bag:
        from dreamzero_ros.bringup.survey import survey_bag

        return partial(survey_bag, arguments.bag, arguments.namespace)
    from dreamzero_ros.nodes.clients.survey import survey_live

    return partial(survey_live, node_name, arguments.seconds, node_arguments(arguments))


def _asks_for_a_model(arguments: argparse.Namespace) -> bool:
    """Whether any flag of the model was given. Without one, nothing is downloaded to check it."""
    flags = vars(arguments)
    given = {name for name in parameters_of(EngineOptions) if flags[name] is not None}
    left_at_auto = {name for name in ("memory", "compile", "attention") if flags[name] == "auto"}
    return bool(given - left_at_auto)
