"""Time and memory over many chunks, with a new instruction every ten."""

import argparse
import time

import numpy as np
import psutil
import torch

from dreamzero_ros import Sampling
from dreamzero_ros.bench.sizes import random_pipeline
from dreamzero_ros.cli.bench import SIZES
from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.model.loading import choose_device, choose_dtype
from dreamzero_ros.schema.observation import blank_observation
from dreamzero_ros.schema.runtime import Runtime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="tiny")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--chunks", type=int, default=1000)
    arguments = parser.parse_args()
    device = choose_device(arguments.device)
    engine = LocalEngine(
        random_pipeline(arguments.size, device, choose_dtype(None, device), Runtime()), Sampling()
    )
    engine.warm_up()
    rows = []
    for index in range(arguments.chunks):
        observation = blank_observation(engine.embodiment, "go " * (1 + index // 10 % 100))
        before = time.perf_counter()
        engine.infer(observation, restart=False)
        held = (
            torch.cuda.memory_reserved(device)
            if device.type == "cuda"
            else psutil.Process().memory_info().rss
        )
        rows.append((time.perf_counter() - before, held / 2**20))
    seconds, memory = np.transpose([np.median(part, axis=0) for part in np.array_split(rows, 10)])
    print("Median of each tenth, relative to the first")
    print(f"time ({seconds[0]:.3f} s):", *(f"{ratio:.2f}" for ratio in seconds / seconds[0]))
    print(f"memory ({memory[0]:.0f} MiB):", *(f"{ratio:.3f}" for ratio in memory / memory[0]))


if __name__ == "__main__":
    main()
