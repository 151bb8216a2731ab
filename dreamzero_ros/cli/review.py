"""`dreamzero review`."""

import argparse
from pathlib import Path

from dreamzero_ros.cli.common import Commands
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.options import ModelOptions
from dreamzero_ros.schema.parameters import from_values
from dreamzero_ros.utils.files import check_writable, filling, named_or_new, scratch_folder

_OUT = "review.html"
_BYTES_A_SECOND = 1 << 10
"""The room that is asked for before the work, for each second of a trial. It is a rough guess."""


def add_to(commands: Commands) -> None:
    parser = commands.add_parser("review", help="make a page on which to watch recorded trials")
    parser.add_argument(
        "recording", type=Path, metavar="RECORDING", help="the folder of record:=DIR, or one file"
    )
    parser.add_argument("--out", type=Path, help=f"the page to write; by default {_OUT}")
    group = parser.add_argument_group("only to show the prediction after record_video:=latents")
    group.add_argument("--checkpoint", help="of which just the VAE is loaded")
    group.add_argument("--base", help="what it was trained on, if it is an adapter")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from dreamzero_ros.data.episode import ReadOptions
    from dreamzero_ros.data.formats import open_sources
    from dreamzero_ros.data.recording.source import RecordingSource
    from dreamzero_ros.evaluation.review.pages import ReviewPages

    path = arguments.recording
    out = named_or_new(arguments.out, _OUT)
    if out.suffix != ".html":
        raise DreamZeroError(f"--out is {out}; give a name that ends in .html")
    if arguments.base and not arguments.checkpoint:
        raise DreamZeroError("--base has no effect without --checkpoint")
    check_writable(out)
    with open_sources(path) as sources, scratch_folder() as scratch:
        pages = ReviewPages(scratch)
        had_latents = False
        for source in sources:
            if not isinstance(source, RecordingSource):
                raise DreamZeroError(f"{path} was not recorded by the policy node; use record:=DIR")
            episode = source.read(ReadOptions(source.settings.profile))
            check_writable(out, _BYTES_A_SECOND * sum(t.end - t.start for t in episode.trials))
            has_latents = any(chunk.latents for chunk in episode.chunks.values())
            if has_latents and arguments.checkpoint:
                from dreamzero_ros.evaluation.review.latents import decode_latents

                decode_latents(episode, from_values(ModelOptions, vars(arguments)))
            had_latents |= has_latents
            with filling(scratch, "set TMPDIR"):
                pages.add(episode, source.files)
        if not pages.entries:
            raise DreamZeroError(f"{path} holds no trial; give the policy a task")
        if arguments.checkpoint and not had_latents:
            raise DreamZeroError("the recording has no latents, so --checkpoint has no effect")
        if had_latents and not arguments.checkpoint:
            pages.notices += [
                "The prediction was recorded as latents; give --checkpoint to see it."
            ]
        count = pages.write(out)
    others = f", and {count - 1} more pages beside it" if count > 1 else ""
    print(f"Wrote {len(pages.entries)} trials to {out}{others}")
    return 0
