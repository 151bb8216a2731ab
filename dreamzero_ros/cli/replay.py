"""`dreamzero replay`."""

import argparse
from functools import cache
from pathlib import Path

import numpy as np

from dreamzero_ros.cli.common import (
    Commands,
    add_replay_options,
    replacing,
)
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.time import SECOND

FORMAT_VERSION = 1


def add_to(commands: Commands) -> None:
    parser = commands.add_parser("replay", help="compute the chunks for a bag, offline")
    parser.add_argument("bag", type=Path, help="a bag's folder, or an .mcap or .db3 file")
    parser.add_argument("--out", type=Path, required=True, help="the .npz file to write")
    add_replay_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from dreamzero_ros.episodes.bag import Bag
    from dreamzero_ros.evaluation.offline import replay_bag
    from dreamzero_ros.evaluation.setup import Setup
    from dreamzero_ros.robot.binding import Binding

    if arguments.out.suffix != ".npz":
        raise DreamZeroError(f"--out is {arguments.out}; give a name that ends in .npz")
    with Bag(arguments.bag, arguments.namespace) as bag, replacing(arguments.out) as draft:
        profile, model = Setup.of(bag, vars(arguments))
        binding = Binding(profile, model.describe())
        moments = []
        states = []
        actions = []
        chunks = []
        for capture, _, chunk in replay_bag(bag, binding, cache(model.open), arguments.instruction):
            moments.append(capture.moment)
            states.append(np.concatenate(list(binding.state(capture.positions).values())))
            actions.append(chunk.absolute)
            chunks.append(capture.answer(chunk, 0.0))
        episodes = list(dict.fromkeys(chunk.episode_id for chunk in chunks))
        with draft.open("wb") as file:
            np.savez(
                file,
                version=FORMAT_VERSION,
                time=(np.array(moments) - moments[0]) / SECOND,
                state=np.array(states),
                actions=np.array(actions),
                stamp=[chunk.stamp for chunk in chunks],
                episode=[episodes.index(chunk.episode_id) for chunk in chunks],
                restarted=[chunk.restarted for chunk in chunks],
                instruction=[chunk.instruction for chunk in chunks],
                joint_names=binding.columns,
                absolute=np.array([chunk.absolute for chunk in chunks]),
            )
    print(f"Wrote {len(chunks)} chunks to {arguments.out}")
    return 0
