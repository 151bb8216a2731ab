"""How the cost of `export`, `review` and `evaluate` grows with the data, and on a busy computer.

    python -m benchmarks.data_scaling

Each command runs on one unit of data, on the usual size and on ten times that. The first run gives
the cost of starting, which is taken off the others. The model is tiny, so that it hides little.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from dreamzero_ros.cli.common import model_parser
from dreamzero_ros.data.formats import open_sources
from dreamzero_ros.evaluation.batch import Batch
from dreamzero_ros.evaluation.setup import Setup
from support.checkpoints import DROID, write_checkpoint
from support.data_sets import H264, drawn_episode, write_data_set
from support.recordings import generated, write
from support.rig_recording import RigRecording

USUAL = 10
"""Trials of 5 s, a bag's stretches of 5 s, or pairs of episodes of 2 s."""
BUSY_RUNS = 5


class Cost(NamedTuple):
    seconds: float
    """Of processor time."""
    mib: float


def cost_of(*arguments: object, cores: Sequence[int] = ()) -> Cost:
    pinning = ["taskset", "-c", ",".join(map(str, cores))] if cores else []
    # Through a small process, since a child's peak memory begins at its parent's.
    code = (
        "import os, subprocess, sys; "
        "child = subprocess.Popen(sys.argv[1:], stdout=-3, stderr=-3); "
        "_, status, used = os.wait4(child.pid, 0); "
        "print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024); sys.exit(bool(status))"
    )
    command = [*pinning, sys.executable, "-m", "dreamzero_ros", *map(str, arguments)]
    printed = subprocess.check_output([sys.executable, "-c", code, *command], text=True)
    return Cost(*map(float, printed.split()))


def report(name: str, measure: Callable[[int], Cost]) -> None:
    start, usual, large = map(measure, (1, USUAL + 1, 10 * USUAL + 1))
    growth = (large.seconds - start.seconds) / (usual.seconds - start.seconds)
    print(
        f"{name}: time × {growth:.1f}, to {large.seconds:.0f} s; "
        f"peak memory × {large.mib / usual.mib:.2f}, to {large.mib:.0f} MiB",
        flush=True,
    )


def recording(folder: Path, trials: int) -> Path:
    path = folder / f"runs-{trials}"
    if not path.exists():
        with RigRecording(path) as made:
            for _ in range(trials):
                made.trial(3)
    return path


def data_set(folder: Path, version: str, count: int, rows: int = 30) -> Path:
    episodes = [drawn_episode(DROID, rows)] * count
    return write_data_set(folder / f"data-{version}-{count}", episodes, version, H264)


def reading_seconds(path: Path, checkpoint: Path) -> float:
    """Of the check that `evaluate` makes of every episode before it loads the model."""
    flags = vars(model_parser().parse_args(["--checkpoint", str(checkpoint)]))
    flags |= dict.fromkeys(("robot", "embodiment", "prompt"))
    began = time.process_time()
    with open_sources(path) as sources:
        assert not list(Batch(sources, Setup.of(sources, flags), None, ()).problems())
    return time.process_time() - began


def busy_review(source: Path, out: Path) -> None:
    cores = sorted(os.sched_getaffinity(0))[:2]
    with ExitStack() as stack:
        for core in cores * 2:
            spin = ["taskset", "-c", str(core), sys.executable, "-c", "while True: pass"]
            stack.callback(stack.enter_context(subprocess.Popen(spin)).kill)
        runs = [
            [
                cost_of("review", source, "--out", out, cores=own).seconds
                for own in (cores[:1], cores)
            ]
            for _ in range(BUSY_RUNS)
        ]
    ratios = sorted(two / one for one, two in runs)
    print(
        f"review on two busy cores: × {median(ratios):.2f} of its processor time on one "
        f"({ratios[0]:.2f} to {ratios[-1]:.2f})"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        page = folder / "out.html"
        checkpoint = write_checkpoint(folder / "checkpoint")
        model = ["--checkpoint", checkpoint, "--quality", "realtime", "--out", page]
        runs = partial(recording, folder)

        def evaluate_set(version: str, size: int) -> Cost:
            # The first eight episodes are also illustrated, which counts as starting.
            return cost_of("evaluate", data_set(folder, version, 6 + 2 * size), *model)

        def evaluate_bag(size: int) -> Cost:
            return cost_of("evaluate", write(folder / f"bag-{size}", generated(5 * size)), *model)

        report("export", lambda n: cost_of("export", runs(n), "--out", folder / f"set-{n}"))
        report("review", lambda n: cost_of("review", runs(n), "--out", page))
        report("evaluate, a bag", evaluate_bag)
        for version in ("v2.1", "v3.0"):
            report(f"evaluate, format {version}", partial(evaluate_set, version))
        sets = [data_set(folder, "v3.0", count, 10) for count in (3, 300, 3000)]
        _, few, many = (reading_seconds(path, checkpoint) for path in sets)
        print(f"reading 3,000 episodes of one file: × {many / few:.1f} of 300, to {many:.0f} s")
        busy_review(runs(USUAL + 1), page)


if __name__ == "__main__":
    main()
