"""How the time and the memory of `dreamzero evaluate` grow with the episodes of a data set.

    python -m benchmarks.data_set_scaling

The model is tiny, so that it hides as little as possible of what the reading costs.
"""

import re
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

# A child's `ru_maxrss` starts at its parent's peak, and this process has written the videos.
MEASURED_COMMAND = """
import pathlib, sys
from dreamzero_ros.cli import main
status = main(sys.argv[1:])
print(pathlib.Path("/proc/self/status").read_text())
sys.exit(status)
"""


def evaluate(data_set: Path, checkpoint: Path) -> tuple[float, float]:
    """Return the seconds that the command takes, and its peak memory in MiB."""
    command = [sys.executable, "-c", MEASURED_COMMAND, "evaluate", str(data_set)]
    command += ["--checkpoint", str(checkpoint), "--quality", "realtime"]
    command += ["--out", str(data_set.with_suffix(".html"))]
    began = time.perf_counter()
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - began
    if process.returncode:
        sys.exit(process.stderr)
    [peak] = re.findall(r"VmHWM:\s*(\d+) kB", process.stdout)
    return seconds, int(peak) / 1024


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
