"""Options and file handling that several commands share."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.options import EngineOptions, ModelOptions, NodeOptions
from dreamzero_ros.schema.parameters import Parameter, parameters_of

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each of `ModelOptions`."""
    _add_flags(parser, parameters_of(ModelOptions))


def add_engine_options(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each of `EngineOptions`: those of a model, and those of a server."""
    _add_flags(parser, parameters_of(EngineOptions))


def _add_flags(parser: argparse.ArgumentParser, table: dict[str, Parameter]) -> None:
    """A flag that is left out is None, so that a recording's own setting can take its place."""
    group = parser.add_argument_group("model")
    for name, parameter in table.items():
        default = parameter.default
        group.add_argument(
            f"--{name.replace('_', '-')}",
            type=type(default),
            choices=parameter.choices or None,
            help=parameter.description + (f" (default: {default})" if default != "" else ""),
        )


def add_replay_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `replay` and `evaluate` share."""
    parser.add_argument("--instruction", help="in place of the bag's")
    add_robot_options(parser)
    add_engine_options(parser)


def model_parser(name: str | None = None) -> argparse.ArgumentParser:
    """A parser of the flags that choose a model, local or remote, and of no others."""
    parser = argparse.ArgumentParser(name, add_help=False)
    add_engine_options(parser)
    return parser


def add_robot_options(parser: argparse.ArgumentParser) -> None:
    robot = parameters_of(NodeOptions)["robot"]
    parser.add_argument(
        "--robot", help=f"{robot.description}; by default a recording's own, or {robot.default}"
    )
    parser.add_argument("--namespace", default="", help="of the profile's topics")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a draft file that becomes `path` on success. An unusable path is refused at once."""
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
