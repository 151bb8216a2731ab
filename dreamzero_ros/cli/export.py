"""`dreamzero export`."""

import argparse
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dreamzero_ros.cli.common import Commands, add_commands_option, check_namespace
from dreamzero_ros.schema import DreamZeroError, InputError
from dreamzero_ros.schema.observation import MAX_IMAGE_SIDE
from dreamzero_ros.utils.text import printable

if TYPE_CHECKING:
    from dreamzero_ros.data.takes.cutting import Take

_FOR_BAGS = ("robot", "namespace", "instruction", "commands")


def add_to(commands: Commands) -> None:
    parser = commands.add_parser("export", help="turn recordings and bags into a LeRobot data set")
    parser.add_argument(
        "sources", nargs="+", type=Path, metavar="SOURCE", help="a recording, or any other bag"
    )
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the data set")
    parser.add_argument("--successes", action="store_true", help="only the trials that succeeded")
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
    group.add_argument("--instruction", help="in place of the bag's")
    add_commands_option(group)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from tqdm import tqdm

    from dreamzero_ros.data.lerobot.writing import REPORT_FILE, DataSetWriter

    out = arguments.out.resolve()
    size = _size(arguments.size)
    if not 0 < arguments.max_gap <= 10:
        raise DreamZeroError(f"--max-gap is {arguments.max_gap:g}; give above 0, and at most 10")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise DreamZeroError(f"{arguments.out} exists; give a new or empty folder")
    sources = _sources(arguments)
    notices: dict[str, None] = {}

    def notify(source: Path, text: str) -> None:
        if (notice := f"{source}: {text}") not in notices:
            notices[notice] = None
            tqdm.write(f"warning: {printable(notice)}", file=sys.stderr)

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".part", f".{out.name}.", out.parent) as scratch:
        draft = Path(scratch, out.name)
        writer = DataSetWriter(draft, size)
        for source, is_recording in tqdm(sources.items(), unit=" sources", disable=None):
            read = _takes_of_recording if is_recording else _takes_of_bag
            try:
                for take in read(source, arguments, partial(notify, source)):
                    writer.add(take, str(source), partial(notify, source))
            except InputError as error:
                raise InputError(f"{source}: {error}") from error
        if not writer.episodes:
            kind = "successful trial" if arguments.successes else "episode"
            raise DreamZeroError(f"the sources hold no {kind} to export")
        writer.finish(list(notices))
        draft.replace(out)
    warned = f"; its {REPORT_FILE} keeps the {len(notices)} warnings" if notices else ""
    print(f"Wrote {len(writer.episodes)} episodes, {writer.rows} rows, to {arguments.out}{warned}")
    return 0


def _sources(arguments: argparse.Namespace) -> dict[Path, bool]:
    """Each source, and whether it is a recording. Refuses flags that cannot take effect."""
    from dreamzero_ros.data import recording
    from dreamzero_ros.data.bag import Bag
    from dreamzero_ros.data.story import recording_files

    check_namespace(arguments.namespace)
    sources: dict[Path, bool] = {}
    for path in arguments.sources:
        with Bag(path) as bag:
            is_recording = bag.has(recording.SETTINGS)
        for each in recording_files(path) if is_recording else [path]:
            if any(each.samefile(other) for other in sources):
                raise DreamZeroError(f"{each} is given twice; its episodes would count double")
            sources[each] = is_recording
    bags = [path for path, is_recording in sources.items() if not is_recording]
    if bags and not arguments.robot:
        raise DreamZeroError(f"{bags[0]} is no recording of ours, so give its --robot")
    if bags and arguments.successes:
        raise DreamZeroError(f"{bags[0]} has no verdicts, so --successes cannot choose in it")
    if arguments.instruction is not None and not arguments.instruction.strip():
        raise DreamZeroError("--instruction is empty; give the task, or leave it out")
    for flag in _FOR_BAGS:
        if getattr(arguments, flag) and not bags:
            raise DreamZeroError(f"--{flag} has no effect on a recording; leave it out")
    return sources


def _takes_of_recording(
    path: Path, arguments: argparse.Namespace, notify: Callable[[str], None]
) -> Iterator["Take"]:
    from dreamzero_ros.data.story import open_story
    from dreamzero_ros.data.takes.recordings import takes_of_recording

    with open_story(path) as story:
        for warning in story.warnings:
            notify(warning)
        trials = [t for t in story.trials if t.verdict == "success" or not arguments.successes]
        yield from takes_of_recording(story, trials, arguments.max_gap, notify)


def _takes_of_bag(
    path: Path, arguments: argparse.Namespace, notify: Callable[[str], None]
) -> Iterator["Take"]:
    from dreamzero_ros.data.bag import Bag
    from dreamzero_ros.data.takes.bags import takes_of_bag
    from dreamzero_ros.robot.profile.loading import load_profile

    profile = load_profile(arguments.robot)
    with Bag(path, arguments.namespace) as bag:
        yield from takes_of_bag(
            bag, profile, arguments.instruction, arguments.commands, arguments.max_gap, notify
        )
        for warning in bag.warnings:
            notify(warning)


def _size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,4}) ?[xX×] ?(\d{1,4})", text, re.ASCII)
    sides = [int(side) for side in match.groups()] if match else [0]
    if not all(4 <= side <= MAX_IMAGE_SIDE and side % 2 == 0 for side in sides):
        raise DreamZeroError(f"--size is {text!r}; give an even width and height, as in 320x180")
    return sides[0], sides[1]
