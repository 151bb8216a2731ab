"""What latency costs: the demo's success against latency and mode, with blocks that move.

It runs the nodes' own logic in simulated time. The blocks' speed and circle and the deadline were
chosen on the seeds below 100, so the results are for others.
"""

import argparse
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.stats import binomtest

from dreamzero_ros import demo
from dreamzero_ros.cli.common import add_model_options
from dreamzero_ros.engine import Engine
from dreamzero_ros.engine.factory import LocalModel
from dreamzero_ros.schema.options import MODES, ModelOptions
from dreamzero_ros.schema.parameters import from_values
from dreamzero_ros.sim.scene import COLOURS, Scene
from support.closed_loop import run_episode

LATENCIES = (0.1, 0.35, 0.6, 1.0, 1.6)


class Result(NamedTuple):
    mode: str
    latency: float
    rate: float
    low: float
    high: float


def measure(engine: Engine, mode: str, latency: float, arguments: argparse.Namespace) -> Result:
    """Run every scene, and print a row of the table."""
    settings = {name: getattr(arguments, name) for name in ("black", "deadline", "head_start")}
    count = arguments.episodes
    times = []
    faults = 0
    for seed in range(arguments.first_seed, arguments.first_seed + count):
        colour = COLOURS[(seed + arguments.shift) % len(COLOURS)]
        task = Scene.random(seed, arguments.block_speed), f"touch the {colour} block"
        outcome = run_episode(engine, *task, mode, latency, **settings)
        faults += bool(outcome.fault)
        if outcome.touched == colour:
            times.append(outcome.seconds)
    low, high = binomtest(len(times), count).proportion_ci(method="wilson")
    median = f"{np.median(times):.1f}" if times else ""
    cells = (mode, f"{latency:g}", f"{len(times)} of {count}", f"{low:.0%} to {high:.0%}", median)
    print("| " + " | ".join(cells) + f" | {faults} |", flush=True)
    return Result(mode, latency, len(times) / count, low, high)


def plot(results: list[Result], title: str, path: Path) -> None:
    figure = Figure((6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for index, mode in enumerate(dict.fromkeys(result.mode for result in results)):
        latency, *shares = np.transpose([each[1:] for each in results if each.mode == mode])
        rate, low, high = 100 * np.array(shares)
        axes.plot(latency, rate, marker="os"[index], linestyle=("--", "-")[index], label=mode)
        axes.fill_between(latency, low, high, alpha=0.18)
    axes.set(xlabel="Latency, s", ylabel="Successes, %, with 95 % intervals", ylim=(-3, 103))
    axes.set_title(title, fontsize=10)
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--latencies", nargs="+", type=float, default=LATENCIES, help="seconds")
    parser.add_argument("--block-speed", type=float, default=0.02, help="metres a second")
    parser.add_argument("--deadline", type=float, default=8.0, help="seconds")
    parser.add_argument("--head-start", type=float, default=0.0, help="seconds, as in fastest")
    parser.add_argument("--black", action="store_true", help="cover the cameras")
    parser.add_argument("--shift", type=int, default=0, help="name another block in each scene")
    parser.add_argument("--plot", type=Path, help="a PNG file to write")
    add_model_options(parser)
    parser.set_defaults(checkpoint=str(demo.CHECKPOINT))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    engine = LocalModel.of(from_values(ModelOptions, vars(arguments))).open()
    print("| Mode | Latency, s | Successes | 95 % Wilson interval | Median time, s | Faults |")
    settings = product(arguments.modes, arguments.latencies)
    results = [measure(engine, mode, latency, arguments) for mode, latency in settings]
    if arguments.plot:
        title = (
            f"The demo's toy task: blocks at {100 * arguments.block_speed:g} cm/s, "
            f"{arguments.deadline:g} s allowed, {arguments.episodes} scenes a point"
        )
        plot(results, title, arguments.plot)


if __name__ == "__main__":
    main()
