"""Options and file handling that several commands share."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.options import EngineOptions, ModelOptions, NodeOptions
from dreamzero_ros.schema.parameters import parameters_of

if TYPE_CHECKING:
    from dreamzero_ros.robot.profile import Profile

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_model_options(
    parser: argparse.ArgumentParser, kind: type[ModelOptions] = ModelOptions
) -> None:
    """Add a flag for each option of `kind`. `EngineOptions` has those of a server too.

    A flag that is left out is None, so that a recording's own setting can take its place.
    """
    group = parser.add_argument_group("model")
    for name, parameter in parameters_of(kind).items():
        default = parameter.default
        group.add_argument(
            f"--{name.replace('_', '-')}",
            type=type(default),
            choices=parameter.choices or None,
            help=parameter.description + (f" (default: {default})" if default != "" else ""),
        )


def add_replay_options(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that `replay` and `evaluate` share."""
    parser.add_argument(
        "sources",
        nargs="+",
        type=Path,
        metavar="SOURCE",
        help="a bag's folder, an .mcap or .db3 file, or the folder of a LeRobot data set",
    )
    parser.add_argument("--episodes", help="of a data set, as in 0,3,5-9; by default all")
    parser.add_argument("--instruction", help="in place of the source's")
    add_robot_options(parser)
    add_urdf_option(parser)
    add_framing_options(parser)
    add_model_options(parser, EngineOptions)


def add_selection_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags by which `review` and `export` choose among a recording's trials."""
    parser.add_argument("--trials", help="only these, by their numbers in `review`, as in 1,3,5-9")
    parser.add_argument(
        "--variant", action="append", default=[], help="only the trials of this variant of a plan"
    )


def add_urdf_option(parser: Any) -> None:
    parser.add_argument("--urdf", type=Path, help="in place of the source's robot_description")


def given_urdf(arguments: argparse.Namespace) -> str:
    """The text of `--urdf`, or ""."""
    from dreamzero_ros.robot.urdf.description import read_urdf

    return read_urdf(arguments.urdf) if arguments.urdf else ""


def urdf_for_poses(arguments: argparse.Namespace, profile: "Profile") -> str:
    """The same, for a command that needs a URDF for nothing else."""
    if arguments.urdf and not profile.pose_arms:
        raise DreamZeroError("--urdf has no effect without poses; leave it out")
    return given_urdf(arguments)


def add_commands_option(parser: Any) -> None:
    """Add `--commands` to a parser, or to a group of its arguments."""
    parser.add_argument(
        "--commands",
        action="append",
        default=[],
        metavar="TOPIC",
        help="of JointState, JointTrajectory or Float64MultiArray; by default those of the "
        "profile's controllers, and joint_commands",
    )


def add_framing_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags for what a profile would say about the checkpoint."""
    parser.add_argument("--embodiment", help="which robot of a checkpoint that has several")
    parser.add_argument("--prompt", help="training's sentence, with {instruction} in it")


def model_parser(name: str | None = None) -> argparse.ArgumentParser:
    """A parser of the flags that choose a model, local or remote, and of no others."""
    parser = argparse.ArgumentParser(name, add_help=False)
    add_model_options(parser, EngineOptions)
    return parser


def add_robot_options(parser: argparse.ArgumentParser) -> None:
    robot = parameters_of(NodeOptions)["robot"]
    parser.add_argument(
        "--robot", help=f"{robot.description}; by default a recording's own, or {robot.default}"
    )
    parser.add_argument("--namespace", default="", help="of the profile's topics")


def add_listening_options(parser: argparse.ArgumentParser) -> None:
    """Add the choice between a live robot and a bag of it."""
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--bag", type=Path, help="read this in place of the live topics")
    source.add_argument("--seconds", type=float, default=3, help="how long to listen: 1 to 600")


def check_listening_options(arguments: argparse.Namespace) -> None:
    if not 1 <= arguments.seconds <= 600:
        raise DreamZeroError(f"--seconds is {arguments.seconds:g}; give 1 to 600")
    if arguments.bag and arguments.ros_arguments[1:]:
        raise DreamZeroError("--ros-args have no effect on a bag; leave them out")
    check_namespace(arguments.namespace)


def add_block_speed_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--block-speed", type=float, default=0.0, help="the demo's blocks circle so fast, in m/s"
    )


def check_namespace(namespace: str) -> None:
    if not re.fullmatch(r"/?([A-Za-z_]\w*(/|$))*", namespace, re.ASCII):
        raise DreamZeroError("--namespace may have letters, digits, _ and single slashes")


def node_arguments(arguments: argparse.Namespace) -> list[str]:
    """The ROS arguments of a node that listens in `--namespace`."""
    namespace = arguments.namespace.strip("/")
    moved = ["--ros-args", "-r", f"__ns:=/{namespace}"] if namespace else []
    return [*moved, *arguments.ros_arguments]
