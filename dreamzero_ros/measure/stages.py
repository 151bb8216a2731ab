"""Running a cache window, and charging what it costs to the stages of a chunk."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np

from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.warmup import blank_observation
from dreamzero_ros.runtime import batching

TRANSFORMER_STAGES = ("cache pass", "denoising")

Costs = dict[str, float]
"""Seconds or operations, for each stage of one chunk."""


@contextmanager
def _metered(pipeline: Pipeline, meter: Callable[[], float], costs: Costs) -> Iterator[None]:
    networks, transformer = pipeline.networks, pipeline.networks.transformer
    stages = [
        ("pictures", pipeline.stitcher, "stitch"),
        ("text", networks.text_encoder, "forward"),
        ("text", transformer, "read_text"),
        ("image", networks.image_encoder, "forward"),
        ("image", transformer, "read_image"),
        ("video encoder", networks.vae, "encode_group"),
        ("cache pass", batching, "prefill"),
        ("denoising", batching, "denoise"),
    ]

    def uncharged() -> float:
        """So that a stage within another is charged once."""
        return meter() - sum(costs.values())

    def charging(stage: str, work: Callable[..., Any]) -> Callable[..., Any]:
        def charged(*arguments: Any, **options: Any) -> Any:
            before, result = uncharged(), work(*arguments, **options)
            costs[stage] = costs.get(stage, 0) + uncharged() - before
            return result

        return charged

    with ExitStack() as stack:
        for stage, owner, name in stages:
            stack.enter_context(patch.object(owner, name, charging(stage, getattr(owner, name))))
        yield


def window_costs(
    pipeline: Pipeline, engine: LocalEngine, meter: Callable[[], float], pauses: bool = False
) -> tuple[list[Costs], Costs]:
    """Of each chunk of a window with the warm-up's instruction, and of a chunk with a new one.

    With `pauses`, what the node does while the arm moves is done between the chunks, uncharged.
    """
    known = blank_observation(engine.embodiment)
    novel = blank_observation(engine.embodiment, "put the blue block in the green bowl")
    # The newest frame is unlike the others, as a real one would be, so nothing is known of it.
    expected = {view: np.asarray(video) for view, video in known.images.items()}
    for video in expected.values():
        video[-1] += 1
    results = []
    for index, observation in enumerate(
        [known] * pipeline.networks.config.backbone.window_chunks + [novel]
    ):
        costs: Costs = {}
        with _metered(pipeline, meter, costs):
            before = meter()
            engine.infer(observation, restart=index == 0)
            costs["other"] = meter() - before - sum(costs.values())
        results.append(costs)
        if pauses:
            engine.prepare({view: video[:-1] for view, video in expected.items()})
    return results[:-1], results[-1]


def mean(chunks: list[Costs]) -> Costs:
    totals: Counter[str] = Counter()
    for costs in chunks:
        totals.update(costs)
    return {stage: total / len(chunks) for stage, total in totals.items()}
