"""`dreamzero review`."""

import argparse
from itertools import chain, compress
from pathlib import Path

from dreamzero_ros.cli.common import Commands, add_selection_options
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
    add_selection_options(parser)
    group = parser.add_argument_group("only to show the prediction after record_video:=latents")
    group.add_argument("--checkpoint", help="of which just the VAE is loaded")
    group.add_argument("--base", help="what it was trained on, if it is an adapter")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from dreamzero_ros.data.episode import ReadOptions
    from dreamzero_ros.data.formats import open_sources
    from dreamzero_ros.data.recording.source import RecordingSource
    from dreamzero_ros.data.selection import Selection
    from dreamzero_ros.evaluation.review.causes import surprises_of
    from dreamzero_ros.evaluation.review.pages import ReviewPages

    path = arguments.recording
    out = named_or_new(arguments.out, _OUT)
    if out.suffix != ".html":
        raise DreamZeroError(f"--out is {out}; give a name that ends in .html")
    if arguments.base and not arguments.checkpoint:
        raise DreamZeroError("--base has no effect without --checkpoint")
    selection = Selection(arguments.trials, arguments.variant)
    check_writable(out)
    with open_sources(path) as sources, scratch_folder() as scratch:
        recordings = [source for source in sources if isinstance(source, RecordingSource)]
        if not recordings:
            raise DreamZeroError(f"{path} was not recorded by the policy node; use record:=DIR")
        episodes = [source.read(ReadOptions(source.settings.profile)) for source in recordings]
        trials = [trial for episode in episodes for trial in episode.trials]
        if not trials:
            raise DreamZeroError(f"{path} holds no trial; give the policy a task")
        numbers = [list(map(selection.choose, episode.trials)) for episode in episodes]
        selection.check()
        chosen = list(compress(trials, chain(*numbers)))
        if not chosen:
            raise DreamZeroError("none of those --trials is of that --variant")
        check_writable(out, _BYTES_A_SECOND * sum(trial.end - trial.start for trial in chosen))
        with_latents = [each for each in episodes if any(c.latents for c in each.chunks.values())]
        if arguments.checkpoint and not with_latents:
            raise DreamZeroError("the recording has no latents, so --checkpoint has no effect")
        for episode in with_latents if arguments.checkpoint else ():
            from dreamzero_ros.evaluation.review.latents import decode_latents

            decode_latents(episode, from_values(ModelOptions, vars(arguments)))
        pages = ReviewPages(scratch, surprises_of(episodes), selection.has_several_series)
        with filling(scratch, "set TMPDIR"):
            for source, episode, own in zip(recordings, episodes, numbers, strict=True):
                pages.add(episode, source.files, own)
        count = pages.write(out)
    others = f", and {count - 1} more pages beside it" if count > 1 else ""
    print(f"Wrote {len(pages.entries)} trials to {out}{others}")
    return 0
