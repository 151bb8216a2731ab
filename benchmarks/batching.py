"""Throughput and latency for several robots that all ask at once, batched and one at a time."""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from dreamzero_ros import Sampling
from dreamzero_ros.bench.sizes import random_pipeline, skeleton
from dreamzero_ros.model.loading import choose_device, choose_dtype
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.session import InferenceSession
from dreamzero_ros.runtime.runners import LocalRunner, PassInput, Velocities
from dreamzero_ros.schema.observation import blank_observation
from dreamzero_ros.schema.runtime import Runtime
from dreamzero_ros.serving.scheduler import Scheduler
from support.reference import with_batching


def stop_sharing_the_stem() -> None:
    """Unbatched branches share half a layer: little of the real model, but much of its slice."""
    start = LocalRunner.start

    def alone(runner: LocalRunner, given: PassInput) -> Callable[[], Velocities]:
        return start(runner, replace(given))

    patch.object(LocalRunner, "start", alone).start()


def latencies(pipeline: Pipeline, sessions: list[InferenceSession], together: bool) -> list[float]:
    """Of one chunk for each session."""
    scheduler, times = Scheduler(pipeline), list[float]()
    groups = [list(enumerate(sessions))] if together else [[pair] for pair in enumerate(sessions)]
    started = time.perf_counter()
    for group in groups:
        futures = []
        for index, session in group:
            observation = blank_observation(pipeline.embodiment, "go " * (1 + index))
            futures.append(scheduler.submit(session.job(observation), 0))
            futures[-1].add_done_callback(lambda _: times.append(time.perf_counter() - started))
        while not all(future.done() and future.result() for future in futures):
            scheduler.step()
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=["5b-slice", "5b"], default="5b-slice")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    if arguments.size == "5b-slice":
        stop_sharing_the_stem()
    device = choose_device(arguments.device)
    pipeline = random_pipeline(
        arguments.size, device, choose_dtype(None, device), Runtime(compile="none")
    )
    # Whether a chunk's two branches share a pass, and whether robots do.
    ways = {"one at a time": (False, False), "guidance only": (True, False), "all": (True, True)}
    tokens = skeleton(arguments.size, pipeline.dtype).frame_tokens
    print(f"{tokens} tokens a frame. Chunks a second; mean and worst latency in s")
    for robots in (1, 2, 4, 8):
        rounds: dict[str, list[list[float]]] = {way: [] for way in ways}
        sessions = [InferenceSession(pipeline, Sampling("mask4")) for _ in range(robots)]
        latencies(pipeline, sessions, True)
        for _ in range(arguments.rounds):  # In turns, so that a noisy machine affects all alike.
            for way, (batched, together) in ways.items():
                for session in sessions:
                    session.new_episode()
                rounds[way].append(latencies(with_batching(pipeline, batched), sessions, together))
        times = {way: np.median(rounds[way], axis=0) for way in ways}
        cells = (
            f"{w}: {robots / t[-1]:.3f}; {t.mean():.1f}, {t[-1]:.1f}" for w, t in times.items()
        )
        gains = (f"{times[way][-1] / times['all'][-1]:.2f}×" for way in list(ways)[:2])
        print(f"{robots} robots", *cells, "gain over each: " + ", ".join(gains), sep=" | ")


if __name__ == "__main__":
    main()
