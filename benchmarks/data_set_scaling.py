"""How the time and the memory of `dreamzero evaluate` grow with the episodes of a data set.

    python -m benchmarks.data_set_scaling

The first tenth of a run is compared with the whole of it, because the allocator makes the peaks of
two runs differ by over 10 %. The model is tiny, so that it hides little of what the reading costs.
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from support.checkpoints import DROID, write_checkpoint
from support.data_sets import H264, drawn_episode, write_data_set

EPISODES = 200
ROWS = 30
PROGRESS = re.compile(r"([\d.]+)/([\d.]+) s ")


class Reading(NamedTuple):
    """Where a run was when it drew its progress bar."""

    share_done: float
    seconds: float
    peak_mib: float


def evaluate(data_set: Path, checkpoint: Path) -> list[Reading]:
    command = [sys.executable, "-m", "dreamzero_ros", "evaluate", str(data_set)]
    command += ["--checkpoint", str(checkpoint), "--quality", "realtime"]
    command += ["--out", str(data_set.with_suffix(".html"))]
    readings = []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            if progress := PROGRESS.search(line):
                share = float(progress[1]) / float(progress[2])
                readings.append(Reading(share, time.perf_counter(), peak_mib(process.pid)))
    if process.returncode:
        sys.exit(f"this failed: {' '.join(command)}")
    return readings


def peak_mib(process_id: int) -> float:
    [kib] = re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process_id}/status").read_text())
    return int(kib) / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        checkpoint = write_checkpoint(folder / "checkpoint")
        episodes = [drawn_episode(DROID, ROWS)] * EPISODES
        for version in ("v2.1", "v3.0"):
            data_set = write_data_set(folder / version / "data", episodes, version, H264)
            first, *readings, last = evaluate(data_set, checkpoint)
            tenth = next(reading for reading in readings if reading.share_done >= 0.1)
            times = (last.seconds - first.seconds) / (tenth.seconds - first.seconds)
            memory = last.peak_mib / tenth.peak_mib
            print(
                f"{version}, ten times the episodes: time × {times:.1f}, "
                f"peak memory × {memory:.3f}, to {last.peak_mib:.0f} MiB",
                flush=True,
            )


if __name__ == "__main__":
    main()
