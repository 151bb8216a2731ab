"""Running our nodes as child processes, where there is no `ros2 launch`."""

import json
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any


def node_arguments(settings: Mapping[str, object], *ros_arguments: str) -> list[str]:
    """Return the end of a node's command line, which gives it `settings` as its ROS parameters."""
    arguments = ["--ros-args", *ros_arguments]
    for name, value in settings.items():
        arguments += ["-p", f"{name}:={json.dumps(value, default=str)}"]
    return arguments


@contextmanager
def node_process(
    command: str, settings: Mapping[str, object], *ros_arguments: str, **options: Any
) -> Iterator["subprocess.Popen[Any]"]:
    """Run `dreamzero COMMAND` with `settings` as its ROS parameters. `options` go to `Popen`.

    Leaving the block ends the node, with `end_process`.
    """
    arguments = node_arguments(settings, *ros_arguments)
    process = subprocess.Popen(
        [sys.executable, "-m", "dreamzero_ros", command, *arguments], **options
    )
    try:
        yield process
    finally:
        end_process(process)


def end_process(process: "subprocess.Popen[Any]") -> None:
    """Interrupt a process, and kill it if it has not ended after 15 seconds."""
    process.send_signal(signal.SIGCONT)  # A suspended process would not see the interrupt.
    process.send_signal(signal.SIGINT)
    try:
        process.wait(15)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
