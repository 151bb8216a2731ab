"""The time that the motion logic takes for a tick, with and without collision checking."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

from dreamzero_ros.motion.supervisor import Supervisor
from dreamzero_ros.utils.heap import frozen_heap
from support.cells import CELLS, Cell
from support.hostile_episodes import Judge, run_episode
from support.pick_and_place import TRIALS, run_trial


def timed(method: Callable[..., Any], times: list[float]) -> Callable[..., Any]:
    """Wrap a method so that it appends its milliseconds to `times`.

    Only calls while the arm moves count, because idle ticks would flatter the percentiles.
    """

    def wrapper(supervisor: Supervisor, *arguments: Any) -> Any:
        began = time.perf_counter()
        result = method(supervisor, *arguments)
        if supervisor.execution and supervisor.execution.plan:
            times.append(1000 * (time.perf_counter() - began))
        return result

    return wrapper


def hostile(cell: Cell, checked: bool, episodes: int, **changes: str) -> None:
    judge = Judge(cell)
    for seed in range(episodes):
        run_episode(cell, cell.profile(checked, **changes), judge, seed)


def measure(name: str, checked: bool, work: Callable[[], object]) -> None:
    """Run `work`, and print its row of the table."""
    ticks: list[float] = []
    chunks: list[float] = []
    with (
        frozen_heap(),
        patch.object(Supervisor, "tick", timed(Supervisor.tick, ticks)),
        patch.object(Supervisor, "add_chunk", timed(Supervisor.add_chunk, chunks)),
    ):
        work()
    figures = [*np.percentile(ticks, [50, 99, 100]), np.median(chunks)]
    cells = " | ".join(f"{figure:.2f}" for figure in figures)
    print(f"| {name} | {'yes' if checked else 'no'} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=12)
    episodes = parser.parse_args().episodes
    print("| Work | Checked | Median, ms | 99th percentile | Worst | Taking a chunk, median |")
    print("|---" * 6 + "|")
    measure("panda, picking and placing", True, lambda: [run_trial(t) for t in TRIALS.values()])
    for name, make in CELLS.items():
        for checked in (True, False):
            measure(f"{name}, hostile", checked, partial(hostile, make(), checked, episodes))
    soft = partial(hostile, CELLS["panda"](), True, episodes, controller="soft")
    measure("soft panda, hostile", True, soft)


if __name__ == "__main__":
    main()
