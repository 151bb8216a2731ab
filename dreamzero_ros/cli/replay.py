"""`dreamzero replay`."""

import argparse
import io
from contextlib import ExitStack
from pathlib import Path

from dreamzero_ros.cli.common import Commands, add_replay_options, urdf_for_poses
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.utils.files import check_writable, write_results


def add_to(commands: Commands) -> None:
    parser = commands.add_parser(
        "replay", help="compute the chunks for bags or a data set, offline"
    )
    parser.add_argument("--out", type=Path, required=True, help="the .npz file to write")
    add_replay_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from dreamzero_ros.data.formats import open_all
    from dreamzero_ros.evaluation.batch import Batch, refuse
    from dreamzero_ros.evaluation.chunk_log import save_chunks
    from dreamzero_ros.evaluation.setup import Setup

    out = arguments.out
    if out.suffix != ".npz":
        raise DreamZeroError(f"--out is {out}; give a name that ends in .npz")
    check_writable(out)
    with ExitStack() as stack:
        sources, problems = open_all(
            arguments.sources, arguments.namespace, arguments.episodes, stack
        )
        setup = Setup.of(sources, vars(arguments))
        urdf = urdf_for_poses(arguments, setup.profile)
        batch = Batch(sources, setup, arguments.instruction, urdf=urdf)
        refuse([*problems, *batch.problems()])
        try:
            for _ in batch.run():
                pass
        finally:  # What is finished is kept, whatever ends the run.
            failures = sum(bool(replay.failure) for replay in batch.replays)
            if chunks := sum(len(replay.calls) for replay in batch.replays):
                save_chunks(batch, file := io.BytesIO())
                write_results({out: file.getvalue()})
                lacking = f"; unfinished sources: {failures}" if failures else ""
                print(f"Wrote {chunks} chunks to {out}{lacking}")
    return 1 if failures else 0
