"""The time that the motion logic takes for a tick, with and without collision checking."""

import argparse
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.cells import CELLS
from benchmarks.hostile_episodes import Judge, run_episode
from dreamzero_ros.motion.supervisor import Supervisor
from dreamzero_ros.schema.heap import frozen_heap


def timed(method: Callable[..., Any], times: list[float]) -> Callable[..., Any]:
    """Only while armed, because that is when it matters, and idle ticks would flatter."""

    def wrapper(supervisor: Supervisor, *arguments: Any) -> Any:
        began = time.perf_counter()
        result = method(supervisor, *arguments)
        if supervisor.armed:
            times.append(1000 * (time.perf_counter() - began))
        return result

    return wrapper


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=30)
    episodes = parser.parse_args().episodes
    print("| Cell | Checked | Median, ms | 99th percentile | Worst | Taking a chunk, median |")
    print("|---" * 6 + "|")
    for name, make in CELLS.items():
        cell = make()
        judge = Judge(cell)
        for checked in (True, False):
            ticks: list[float] = []
            chunks: list[float] = []
            with (
                frozen_heap(),
                patch.object(Supervisor, "tick", timed(Supervisor.tick, ticks)),
                patch.object(Supervisor, "add_chunk", timed(Supervisor.add_chunk, chunks)),
            ):
                for seed in range(episodes):
                    run_episode(cell, cell.profile(checked), judge, seed)
            figures = [*np.percentile(ticks, [50, 99, 100]), np.median(chunks)]
            cells = " | ".join(f"{figure:.2f}" for figure in figures)
            print(f"| {name} | {'yes' if checked else 'no'} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
