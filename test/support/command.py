"""Running a `dreamzero` command in this process."""

from contextlib import redirect_stderr, redirect_stdout
from io import StringIO

from dreamzero_ros.cli import main


def run(*arguments):
    """Return a command's exit code, and all that it prints."""
    with redirect_stdout(StringIO()) as said, redirect_stderr(said):
        return main([str(each) for each in arguments]), said.getvalue()
