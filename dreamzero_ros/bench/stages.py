"""Running a window of chunks, and charging what each costs to its stages."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.schema import Observation
from dreamzero_ros.schema.observation import blank_observation

TRANSFORMER_STAGES = ("cache pass", "denoising")
"""The report's JSON calls a prefill a cache pass."""

Costs = dict[str, float]
"""Seconds or operations, for each stage of one chunk."""


class StageMeter:
    """Measures the stages of the chunks of a pipeline that was given `stage` as its own."""

    def __init__(self, read: Callable[[], float]) -> None:
        """`read` gives a running total: a clock's seconds, or the operations so far."""
        self._read = read
        self._costs: Costs | None = None

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Charge the body to `name`, apart from any stage within it."""
        costs = self._costs
        if costs is None:  # Warming up and preparing are not measured.
            yield
            return
        before = self._read() - sum(costs.values())
        yield
        spent = self._read() - sum(costs.values()) - before
        costs[name] = costs.get(name, 0) + spent

    def measure(self, engine: LocalEngine, observation: Observation, restart: bool) -> Costs:
        """The costs of one chunk. What belongs to no stage is under "other"."""
        costs: Costs = {}
        self._costs = costs
        with self.stage("other"):
            engine.infer(observation, restart)
        self._costs = None
        return costs


def window_costs(
    engine: LocalEngine, meter: StageMeter, pauses: bool = False
) -> tuple[list[Costs], Costs]:
    """The costs of each chunk of a window with a known instruction, and of one with a new one.

    With `pauses`, what the node does while the arm moves is done between the chunks, uncharged.
    """
    known = blank_observation(engine.embodiment)
    changed = blank_observation(engine.embodiment, "put the blue block in the green bowl")
    # The newest frame is unlike the others, as a real one would be, so nothing is known of it.
    expected = {view: np.asarray(video) for view, video in known.images.items()}
    for video in expected.values():
        video[-1] += 1
    window_chunks = engine.pipeline.networks.config.backbone.window_chunks
    results = []
    for index, observation in enumerate([known] * window_chunks + [changed]):
        results.append(meter.measure(engine, observation, restart=index == 0))
        if pauses:
            engine.prepare({view: video[:-1] for view, video in expected.items()})
    return results[:-1], results[-1]


def mean(chunks: list[Costs]) -> Costs:
    """Each stage's mean cost over some chunks."""
    totals: Counter[str] = Counter()
    for costs in chunks:
        totals.update(costs)
    return {stage: total / len(chunks) for stage, total in totals.items()}
