"""`dreamzero serve` as a child process, on a free port of loopback."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def serve_process(*options: object) -> Iterator[Any]:
    """The process, with its address as `url`."""
    command = [sys.executable, "-m", "dreamzero_ros", "serve", "--port", "0", *map(str, options)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            process.url = re.search(r"ws://\S+", process.stdout.readline())[0]
            yield process
        finally:
            process.kill()
