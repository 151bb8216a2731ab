"""Success of the demo's task on unseen scenes, through the nodes' own logic, in simulated time."""

import argparse

import numpy as np
import torch
from scipy.stats import binomtest

from dreamzero_ros import demo
from dreamzero_ros.cli.common import add_model_options
from dreamzero_ros.demo.scene import COLOURS, Scene
from dreamzero_ros.engine.choosing import LocalModel
from dreamzero_ros.schema.options import MODES, ModelOptions
from dreamzero_ros.schema.parameters import from_values
from support.closed_loop import run_episode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--mode", choices=MODES, default=MODES[0])
    parser.add_argument("--latency", type=float, default=0.6, help="seconds")
    parser.add_argument("--black", action="store_true", help="cover the cameras")
    parser.add_argument("--shift", type=int, default=0, help="name another block in each scene")
    add_model_options(parser)
    parser.set_defaults(checkpoint=str(demo.CHECKPOINT))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    engine = LocalModel.of(from_values(ModelOptions, vars(arguments))).open()
    times = []
    wrong = 0
    chunks = []
    faults = 0
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.episodes):
        colour = COLOURS[(seed + arguments.shift) % len(COLOURS)]
        settings = arguments.mode, arguments.latency, arguments.black
        outcome = run_episode(engine, Scene.random(seed), f"touch the {colour} block", *settings)
        faults += bool(outcome.fault)
        wrong += outcome.touched not in (colour, None)
        if outcome.touched == colour:
            times.append(outcome.seconds)
            chunks.append(outcome.chunks)
    low, high = binomtest(len(times), arguments.episodes).proportion_ci(method="wilson")
    print(
        f"{len(times)} of {arguments.episodes} succeeded (95 % interval {low:.0%} to {high:.0%}), "
        f"in a median of {np.median(times):.1f} s and {np.median(chunks):g} chunks "
        f"(at least {min(chunks, default=0)}); "
        f"{wrong} touched another block and {faults} ended in a fault"
    )


if __name__ == "__main__":
    main()
