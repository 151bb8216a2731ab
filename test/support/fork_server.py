"""Running `dreamzero` in processes that are forked from one which has done the slow imports.

Those take a second for the motion node, and eight for whatever loads a model. Each command still
has a process of its own, which takes signals and ends as any other does.
"""

import gc
import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from functools import cache
from multiprocessing.connection import Connection

# Neither has rclpy, so that no two processes have anything of DDS in common.
WITHOUT_MODEL = ("dreamzero_ros.cli", "dreamzero_ros.motion.supervisor")
WITH_MODEL = (*WITHOUT_MODEL, "dreamzero_ros.engine.local")


class ForkedProcess:
    """`dreamzero ARGUMENTS`, with as much of `subprocess.Popen` as the tests use.

    It has imported `modules`, first runs the code in `patch`, and appends its output to `log`.
    """

    def __init__(self, arguments, modules, environment, log, patch=""):
        self.args = [str(argument) for argument in arguments]
        self.returncode = None
        self._server = _server(modules, frozenset(environment.items()))
        self.pid = self._ask("fork", self.args, log, patch)

    def poll(self):
        if self.returncode is None:
            self.returncode = self._ask("poll", self.pid)
        return self.returncode

    def wait(self, timeout=120):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.01)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _ask(self, *request):
        self._server.send(request)
        return self._server.recv()


@cache
def _server(modules, environment):
    """Return the connection to a server, which ends with this process.

    Imports read the environment, so a test that changes it gets a server of its own.
    """
    ours, theirs = multiprocessing.Pipe()
    # Run as a script, this file would put its folder on the path.
    script = f"import runpy; runpy.run_path({__file__!r}, run_name='__main__')"
    with theirs:
        command = [sys.executable, "-c", script, *modules]
        subprocess.Popen(command, stdin=theirs, env=dict(environment))
    return ours


def _serve(connection):
    """Answer requests until the client ends. It returns only in a child, with what that runs."""
    while True:
        try:
            verb, *details = connection.recv()
        except EOFError:
            os._exit(0)
        if verb == "poll":
            ended, status = os.waitpid(*details, os.WNOHANG)
            connection.send(os.waitstatus_to_exitcode(status) if ended else None)
        elif pid := os.fork():
            connection.send(pid)
        else:
            return details


def _main():
    gc.disable()  # A quarter of the imports' time would go on collections that find nothing.
    for module in sys.argv[1:]:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    with Connection(os.dup(sys.stdin.fileno())) as connection:
        arguments, log, patch = _serve(connection)
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    for output in (sys.stdout, sys.stderr):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), output.fileno())
    sys.argv[1:] = arguments
    exec(patch, {})
    importlib.import_module("dreamzero_ros.__main__")


if __name__ == "__main__":
    _main()
