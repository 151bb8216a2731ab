"""The `dreamzero` command. Each subcommand imports what is heavy only when it runs."""

import argparse
import logging
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from dreamzero_ros import __version__
from dreamzero_ros.cli import (
    bench,
    demo,
    doctor,
    evaluate,
    export,
    init,
    nodes,
    replay,
    review,
    serve,
    sim,
    trials,
)
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.utils.log import logging_to

_ROS_MODULES = (
    "rclpy",
    "dreamzero_ros.msg",
    "dreamzero_ros.action",
    "_msgs",
    "_srvs",
    "_interfaces",
)
# Merely having torchao installed makes these warn about kernels that we do not use.
_NOISY_AT_IMPORT = (
    "torchao",
    "torch.utils._pytree",
    "diffusers.quantizers.torchao.torchao_quantizer",
)


def main(argv: Sequence[str] | None = None) -> int:
    given = list(sys.argv[1:] if argv is None else argv)
    split = given.index("--ros-args") if "--ros-args" in given else len(given)
    parser = argparse.ArgumentParser(prog="dreamzero", description="DreamZero on a ROS 2 robot.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in (
        demo,
        evaluate,
        init,
        doctor,
        sim,
        trials,
        review,
        export,
        replay,
        serve,
        bench,
        nodes,
    ):
        module.add_to(commands)
    parser.set_defaults(ros_arguments=given[split:])
    arguments = parser.parse_args(given[:split])
    uses_ros = getattr(arguments, "takes_ros_arguments", False)
    # `ros2 launch` always appends a bare --ros-args.
    if len(given) > split + 1 and not uses_ros:
        parser.error("this command takes no --ros-args")
    for name in _NOISY_AT_IMPORT:
        logging.getLogger(name).addFilter(lambda record: record.levelno >= logging.ERROR)
    try:
        # A node passes the log on to ROS, and the doctor has findings instead.
        with nullcontext() if uses_ros else logging_to(logging.StreamHandler()):
            return int(arguments.run(arguments))
    except (DreamZeroError, OSError) as error:
        print(f"dreamzero: {error}", file=sys.stderr)
    except ModuleNotFoundError as error:
        ros = (error.name or "").endswith(_ROS_MODULES)
        fix = "source ROS 2 and the built workspace" if ros else "install it with pip"
        print(f"dreamzero: this needs {error.name}; {fix} (see docs/install.md)", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 1
