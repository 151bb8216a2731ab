"""Options and file handling that several commands share."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from dreamzero_ros.schema import DreamZeroError, parameters

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

_NEVER_RECORDED = ("memory", "compile", "attention")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    _add_flags(parser.add_argument_group("model"), parameters.MODEL)


def add_server_options(parser: argparse.ArgumentParser) -> None:
    _add_flags(parser, parameters.SERVER)


def _add_flags(
    parser: "argparse._ActionsContainer", table: dict[str, parameters.Parameter]
) -> None:
    """A flag that is left out is None, so that a recording's own setting can take its place."""
    for name, parameter in table.items():
        default = parameter.default
        parser.add_argument(
            f"--{name.replace('_', '-')}",
            type=type(default),
            choices=parameter.choices or None,
            default=default if name in _NEVER_RECORDED else None,
            help=parameter.description + (f" (default: {default})" if default != "" else ""),
        )


def add_replay_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--instruction", help="in place of the bag's")
    add_robot_options(parser)
    add_model_options(parser)
    add_server_options(parser)


def model_parser(name: str | None = None) -> argparse.ArgumentParser:
    """For the options that choose a model, local or remote, and no others."""
    parser = argparse.ArgumentParser(name, add_help=False)
    add_model_options(parser)
    add_server_options(parser)
    return parser


def add_robot_options(parser: argparse.ArgumentParser) -> None:
    robot = parameters.ROBOT
    parser.add_argument(
        "--robot", help=f"{robot.description}; by default a recording's own, or {robot.default}"
    )
    parser.add_argument("--namespace", default="", help="of the profile's topics")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file that becomes `path` on success. An unusable path is refused before the work."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        if path.exists() and not path.is_file():
            raise IsADirectoryError(0, "it is not a plain file")
        draft.touch()
    except OSError as error:
        raise DreamZeroError(
            f"cannot write {path} ({error.strerror}); choose another file"
        ) from error
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
