"""`dreamzero policy-node` and `dreamzero motion-node`."""

import argparse
import os
import sys

from dreamzero_ros.cli.common import Commands


def add_to(commands: Commands) -> None:
    for name, run in (("policy", _policy), ("motion", _motion)):
        parser = commands.add_parser(
            f"{name}-node",
            help=f"run the {name} node",
            usage="%(prog)s [--ros-args -p NAME:=VALUE ...]",
            description="Its parameters are listed in docs/interfaces.md.",
        )
        parser.set_defaults(run=run, takes_ros_arguments=True)


def _policy(arguments: argparse.Namespace) -> int:
    if not sys.stderr.isatty():  # In a launch log, each step of a progress bar would be a line.
        os.environ.setdefault("TQDM_DISABLE", "1")
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

    from dreamzero_ros.nodes.common.managed import run
    from dreamzero_ros.nodes.policy.node import PolicyNode

    return run(PolicyNode, arguments.ros_arguments)


def _motion(arguments: argparse.Namespace) -> int:
    from dreamzero_ros.nodes.common.isolation import avoid_shared_memory
    from dreamzero_ros.nodes.common.managed import run
    from dreamzero_ros.nodes.motion.node import MotionNode

    avoid_shared_memory()
    return run(MotionNode, arguments.ros_arguments)
