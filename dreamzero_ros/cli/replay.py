"""`dreamzero replay`."""

import argparse
from contextlib import ExitStack
from pathlib import Path

from dreamzero_ros.cli.common import Commands, add_replay_options
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.utils.files import check_writable, replacing


def add_to(commands: Commands) -> None:
    parser = commands.add_parser(
        "replay", help="compute the chunks for bags or a data set, offline"
    )
    parser.add_argument("--out", type=Path, required=True, help="the .npz file to write")
    add_replay_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from dreamzero_ros.data.opening import open_sources
    from dreamzero_ros.evaluation.batch import Batch, refuse
    from dreamzero_ros.evaluation.chunk_log import ChunkLog
    from dreamzero_ros.evaluation.setup import Setup

    out = arguments.out
    if out.suffix != ".npz":
        raise DreamZeroError(f"--out is {out}; give a name that ends in .npz")
    check_writable(out)
    with ExitStack() as stack:
        sources, problems = open_sources(
            arguments.sources, arguments.namespace, arguments.episodes, stack
        )
        batch = Batch(sources, Setup.of(sources, vars(arguments)), arguments.instruction)
        refuse([*problems, *batch.problems()])
        log = ChunkLog(batch)
        try:
            batch.run(log.add)
        finally:  # What is finished is kept, whatever ends the run.
            if log:
                with replacing(out) as draft, draft.open("wb") as file:
                    log.save(file)
                lacking = f"; unfinished sources: {len(batch.failures)}" if batch.failures else ""
                print(f"Wrote {len(log)} chunks to {out}{lacking}")
    return 1 if batch.failures else 0
