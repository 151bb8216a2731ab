"""Running `dreamzero doctor` on a live robot, and reading what it prints."""

import subprocess
import sys


def faults(output):
    """Return the lines of the doctor's output that name a fault."""
    return [line for line in output.splitlines() if line.startswith("FAULT")]


def examine(world, *options):
    """Return all that the doctor prints about a `World`, whose drivers run on meanwhile."""
    command = [sys.executable, "-m", "dreamzero_ros", "doctor", "--namespace", world.namespace]
    command += ["--seconds", "2", "--robot", world.robot, *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        world.wait(lambda: process.poll() is not None, 120)
        return process.stdout.read()
