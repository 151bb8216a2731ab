"""How the time and the memory of `dreamzero evaluate` grow with the episodes of a data set.

    python -m benchmarks.data_set_scaling

The model is tiny, so that it hides as little as possible of what the reading costs.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support.checkpoints import DROID, write_checkpoint
from support.data_sets import H264, drawn_take, write_data_set

FEW = 20
MANY = 10 * FEW
ROWS = 30


def evaluate(data_set: Path, checkpoint: Path) -> tuple[float, float]:
    """Return the seconds that the command takes, and its peak memory in MiB."""
    command = [sys.executable, "-m", "dreamzero_ros", "evaluate", str(data_set)]
    command += ["--checkpoint", str(checkpoint), "--quality", "realtime"]
    command += ["--out", str(data_set.with_suffix(".html"))]
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"this failed: {' '.join(command)}")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        checkpoint = write_checkpoint(folder / "checkpoint")
        take = drawn_take(DROID, ROWS)
        for version in ("v2.1", "v3.0"):
            results = []
            for count in (FEW, MANY):
                data_set = write_data_set(
                    folder / version / str(count), [take] * count, version, H264
                )
                seconds, memory = evaluate(data_set, checkpoint)
                print(f"{version}, {count} episodes: {seconds:.1f} s, {memory:.0f} MiB", flush=True)
                results.append((seconds, memory))
            (few_seconds, few_memory), (seconds, memory) = results
            print(
                f"{version}: time × {seconds / few_seconds:.2f}, memory × {memory / few_memory:.3f}"
            )


if __name__ == "__main__":
    main()
