"""`dreamzero review`."""

import argparse
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from dreamzero_ros.cli.common import Commands
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.options import ModelOptions
from dreamzero_ros.utils.files import check_writable, replacing

if TYPE_CHECKING:
    from dreamzero_ros.data.story import Story


def add_to(commands: Commands) -> None:
    parser = commands.add_parser("review", help="make a page on which to watch recorded trials")
    parser.add_argument(
        "recording", type=Path, metavar="RECORDING", help="the folder of record:=DIR, or one file"
    )
    parser.add_argument("--out", type=Path, default=Path("review.html"), help="the page to write")
    group = parser.add_argument_group("only to show the prediction after record_video:=latents")
    group.add_argument("--checkpoint", help="of which just the VAE is loaded")
    group.add_argument("--base", help="what it was trained on, if it is an adapter")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from tqdm import tqdm

    from dreamzero_ros.data.story import open_story, recording_files
    from dreamzero_ros.evaluation.review.book import Book

    out = arguments.out
    if out.suffix != ".html":
        raise DreamZeroError(f"--out is {out}; give a name that ends in .html")
    if arguments.base and not arguments.checkpoint:
        raise DreamZeroError("--base has no effect without --checkpoint")
    check_writable(out)
    with ExitStack() as stack:
        book = Book(stack)
        had_latents = False
        for path in recording_files(arguments.recording):
            with open_story(path) as story:
                had_latents |= _decode_any_latents(story, arguments)
                for _ in tqdm(book.add(story), path.name, len(story.trials), disable=None):
                    pass
        if not book.entries:
            raise DreamZeroError(f"{arguments.recording} holds no trial; give the policy a task")
        if arguments.checkpoint and not had_latents:
            raise DreamZeroError("the recording has no latents, so --checkpoint has no effect")
        if had_latents and not arguments.checkpoint:
            book.notices.append(
                "The prediction was recorded as latents; give --checkpoint to see it."
            )
        paths = [out, *(out.with_stem(f"{out.stem}-{n}") for n in range(2, book.page_count + 1))]
        for page, path in enumerate(paths):
            with replacing(path) as draft:
                draft.write_text(book.html(page, [each.name for each in paths]), "utf-8", "replace")
    others = f", and {len(paths) - 1} more pages beside it" if paths[1:] else ""
    print(f"Wrote {len(book.entries)} trials to {out}{others}")
    return 0


def _decode_any_latents(story: "Story", arguments: argparse.Namespace) -> bool:
    """Returns whether the recording has any. They are decoded only if a checkpoint was given."""
    has_latents = any(chunk.latents for trial in story.trials for chunk in trial.chunks)
    if has_latents and arguments.checkpoint:
        from dreamzero_ros.evaluation.review.latents import decode_latents

        decode_latents(story, ModelOptions(checkpoint=arguments.checkpoint, base=arguments.base))
    return has_latents
