"""How well surprise tells a moved block from a normal run, on the demo in simulated time.

Its formula was chosen on the seeds 100 to 159, so the results are for others.
"""

import argparse

import numpy as np

from dreamzero_ros import demo
from dreamzero_ros.engine.factory import LocalModel
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.schema.options import MODES, ModelOptions
from support.surprises import auroc, first_surprise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100, help="of each kind")
    parser.add_argument("--first-seed", type=int, default=5000)
    parser.add_argument("--latency", type=float, default=0.3)
    parser.add_argument("--metres", type=float, default=0.08)
    parser.add_argument("--modes", nargs="+", default=MODES, choices=MODES)
    arguments = parser.parse_args()
    options = ModelOptions(checkpoint=demo.CHECKPOINT, device="cpu")
    engine = LocalModel.of(options, load_profile("demo")).open()
    seeds = arguments.first_seed + np.arange(2 * arguments.episodes).reshape(2, -1)
    for mode in arguments.modes:
        normal, moved = (
            [first_surprise(engine, seed, metres, mode, arguments.latency) for seed in own]
            for metres, own in zip((0, arguments.metres), seeds.tolist(), strict=True)
        )
        print(
            f"{mode}: medians of {np.median(normal):.2f} and {np.median(moved):.2f}, "
            f"AUROC {auroc(normal, moved):.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
