"""The server's memory over many cycles of connect, infer and drop."""

import argparse
from contextlib import closing

import numpy as np
import psutil

from dreamzero_ros import demo
from dreamzero_ros.engine.remote import RemoteModel
from dreamzero_ros.schema.observation import blank_observation
from support.server_process import serve_process


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=1000)
    cycles, rows = parser.parse_args().cycles, []
    with serve_process("--checkpoint", demo.CHECKPOINT, "--quality", "fast") as server:
        options, process = RemoteModel(server.url), psutil.Process(server.pid)
        for cycle in range(cycles):
            with closing(options.open()) as engine:
                observation = blank_observation(engine.embodiment, "go " * (1 + cycle % 10))
                engine.infer(observation, restart=True)
                if cycle % 2:  # Every other client goes in the middle of a chunk.
                    engine.infer(observation, False, iter([True] * 5 + [False]).__next__)
            rows.append((process.memory_info().rss / 2**20, process.num_fds()))
    memory, files = np.transpose([np.median(part, axis=0) for part in np.array_split(rows, 10)])
    print("Median of each tenth\nMiB:", *memory.round(1), "\nopen files:", *files)


if __name__ == "__main__":
    main()
