"""Options and file handling that several commands share."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.runtime import ATTENTION_KERNELS, COMPILE_MODES
from dreamzero_ros.schema.sampling import NOISE_SOURCES, QUALITIES, SCHEDULES

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_model_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    group.add_argument(
        "--checkpoint", help="a folder or a Hugging Face id; for DROID, the released one"
    )
    group.add_argument("--revision", help="a branch, tag or commit of a Hugging Face checkpoint")
    group.add_argument("--base", help="what an adapter was trained on")
    group.add_argument("--tokenizer", help="by default the checkpoint's, or umT5's")
    group.add_argument("--device", help="cpu, cuda or cuda:N; by default CUDA if there is a GPU")
    group.add_argument(
        "--dtype", choices=["float32", "bfloat16"], help="by default bfloat16 on a GPU"
    )
    group.add_argument(
        "--memory", default="auto", help="auto, resident, or as in offload+int8+cache8"
    )
    group.add_argument("--compile", choices=COMPILE_MODES, default="auto", help="graphs on a GPU")
    group.add_argument("--attention", choices=ATTENTION_KERNELS, default="auto")
    group.add_argument(
        "--quality", choices=QUALITIES, help="lossless by default; realtime is the fastest"
    )
    group.add_argument(
        "--steps", choices=SCHEDULES, help="a step schedule in place of the quality's"
    )
    group.add_argument("--guidance", type=float, help="5 by default; 1 turns it off")
    group.add_argument("--guided-steps", type=int, help="guide only so many steps, the first ones")
    group.add_argument("--video-final-noise", type=float, help="by default the checkpoint's")
    group.add_argument("--seed", type=int, help="of the starting noise")
    group.add_argument("--noise-source", choices=NOISE_SOURCES, help="portable by default")


def add_server_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--server", help="ws://HOST:PORT, in place of a checkpoint")
    parser.add_argument("--token-file", type=Path, help="holds the server's token")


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
    parser.add_argument(
        "--robot", help="a profile's name or file; by default a recording's own, or droid"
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
