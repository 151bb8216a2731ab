"""`dreamzero export`."""

import argparse
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dreamzero_ros.cli.common import (
    Commands,
    add_commands_option,
    add_selection_options,
    add_urdf_option,
    check_namespace,
    urdf_for_poses,
)
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.observation import MAX_IMAGE_SIDE

if TYPE_CHECKING:
    from dreamzero_ros.data.episode import Episode

_FOR_BAGS = ("robot", "namespace", "commands", "urdf")
_FOR_RECORDINGS = ("successes", "corrections", "trials", "variant")


def add_to(commands: Commands) -> None:
    parser = commands.add_parser("export", help="turn recordings and bags into a LeRobot data set")
    parser.add_argument(
        "sources", nargs="+", type=Path, metavar="SOURCE", help="a recording, or any other bag"
    )
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the data set")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument(
        "--format",
        choices=("2.1", "3.0"),
        help="LeRobot's: 2.1 for DreamZero's trainer, which is the default, or 3.0 for LeRobot",
    )
    kind.add_argument(
        "--append", action="store_true", help="add to the data set at --out, in its own format"
    )
    add_selection_options(parser)
    parser.add_argument(
        "--corrections", action="store_true", help="only the rows that an operator drove"
    )
    parser.add_argument(
        "--instruction", help="in place of a bag's, or for a recording's take-overs outside a task"
    )
    verdicts = parser.add_mutually_exclusive_group()
    verdicts.add_argument("--successes", action="store_true", help="only the trials that succeeded")
    verdicts.add_argument(
        "--include",
        action="append",
        default=[],
        choices=("failure", "void"),
        help="also the trials with this verdict",
    )
    parser.add_argument(
        "--pad", action="store_true", help="lengthen a short episode by repeating its last row"
    )
    parser.add_argument("--size", help="of the videos, as in 320x180; by default each camera's")
    parser.add_argument(
        "--max-gap",
        type=float,
        default=0.5,
        metavar="SECONDS",
        help="an input that is silent for longer cuts the episode (default: 0.5)",
    )
    group = parser.add_argument_group("for bags that are no recordings of ours")
    group.add_argument("--robot", help="a shipped profile's name, or a YAML file")
    group.add_argument("--namespace", default="", help="of the profile's topics")
    add_commands_option(group)
    add_urdf_option(group)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from dreamzero_ros.data.export import ExportOptions, export

    size = _size(arguments.size)
    if not 0 < arguments.max_gap <= 10:
        raise DreamZeroError(f"--max-gap is {arguments.max_gap:g}; give above 0, and at most 10")
    _check_sources(arguments)
    if size and arguments.append:
        raise DreamZeroError("the data set has its own size of videos, so --size has no effect")
    options = ExportOptions(
        size=size,
        max_gap=arguments.max_gap,
        successes=arguments.successes,
        include=arguments.include,
        pad=arguments.pad,
        corrections=arguments.corrections,
        trials=arguments.trials,
        variants=arguments.variant,
        instruction=arguments.instruction,
        format=arguments.format or "2.1",
        append=arguments.append,
    )
    print(export(partial(_episodes, arguments), arguments.out, options))
    return 0


def _check_sources(arguments: argparse.Namespace) -> None:
    """Refuse a source that is given twice, and flags that cannot take effect."""
    from dreamzero_ros.data.bag import Bag
    from dreamzero_ros.data.lerobot.data_set import is_data_set
    from dreamzero_ros.data.recording import SETTINGS

    check_namespace(arguments.namespace)
    files: list[Path] = []
    bags = []
    for path in arguments.sources:
        if is_data_set(path):
            raise DreamZeroError(f"{path} is a data set already; give a bag or a recording")
        with Bag(path) as bag:
            if any(file.path.samefile(other) for file in bag.files for other in files):
                raise DreamZeroError(f"{path} is given twice; its episodes would count double")
            files += [file.path for file in bag.files]
            bags += [] if bag.has(SETTINGS) else [path]
    if bags and not arguments.robot:
        raise DreamZeroError(f"{bags[0]} is no recording of ours, so give its --robot")
    for flag in _FOR_RECORDINGS:
        if bags and getattr(arguments, flag):
            raise DreamZeroError(
                f"{bags[0]} has no verdicts or take-overs, so --{flag} cannot choose in it"
            )
    if arguments.include and len(bags) == len(arguments.sources):
        raise DreamZeroError(f"{bags[0]} has no verdicts, so --include has no effect")
    if arguments.instruction is not None and not arguments.instruction.strip():
        raise DreamZeroError("--instruction is empty; give the task, or leave it out")
    for flag in _FOR_BAGS:
        if getattr(arguments, flag) and not bags:
            raise DreamZeroError(f"--{flag} has no effect on a recording; leave it out")


def _episodes(arguments: argparse.Namespace) -> Iterator["Episode"]:
    """One at a time, since a compressed bag needs room while it is open."""
    from dreamzero_ros.data.episode import ReadOptions
    from dreamzero_ros.data.formats import open_sources
    from dreamzero_ros.robot.profile.loading import load_profile

    for path in arguments.sources:
        with open_sources(path, arguments.namespace, others=arguments.sources) as sources:
            for source in sources:
                if source.settings:
                    yield source.read(ReadOptions(source.settings.profile, decode_all=True))
                else:
                    flags = {"instruction": arguments.instruction, "commands": arguments.commands}
                    profile = load_profile(arguments.robot)
                    urdf = urdf_for_poses(arguments, profile)
                    options = ReadOptions(profile, decode_all=True, urdf=urdf, **flags)
                    yield from (part.read(options) for part in source.parts(options))


def _size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,4}) ?[xX×] ?(\d{1,4})", text, re.ASCII)
    sides = [int(side) for side in match.groups()] if match else [0]
    if not all(4 <= side <= MAX_IMAGE_SIDE and side % 2 == 0 for side in sides):
        raise DreamZeroError(f"--size is {text!r}; give an even width and height, as in 320x180")
    return sides[0], sides[1]
