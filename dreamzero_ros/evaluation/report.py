"""The JSON summary, and the HTML page that shows it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from dreamzero_ros import __version__
from dreamzero_ros.evaluation.run import Run, error_ratio

FORMAT_VERSION = 1

_MAX_POINTS = 2000
WHY_DISTANCE = (
    "Judge a faster setting by that distance. The error against a recording rewards too few steps, "
    "whose blurred average motion is near to any recording and does worse on a robot."
)


def summarize(variants: Mapping[str, Sequence[Run]], lossless: str | None) -> dict[str, Any]:
    """The report's JSON. A variant has a run for each bag, and `lossless` names the exact one."""
    first = next(iter(variants.values()))
    summaries = []
    for name, runs in variants.items():
        bags = [
            run.summary() | {"distance_from_first": run.distance(other)}
            for run, other in zip(runs, first, strict=True)
        ]
        ratio = error_ratio(np.sum([run.squares() for run in runs], axis=0))
        distance = None if lossless in (None, name) else _distance(runs, variants[str(lossless)])
        summaries.append(
            {"name": name, "distance_from_lossless": distance, "error_ratio": ratio, "bags": bags}
        )
    return {"version": FORMAT_VERSION, "dreamzero_ros": __version__, "variants": summaries}


def _distance(runs: Sequence[Run], others: Sequence[Run]) -> float | None:
    """The RMS difference of two variants' targets, over the chunks of all bags."""
    distances = [run.distance(other) for run, other in zip(runs, others, strict=True)]
    if None in distances:
        return None
    chunks = [len(run.outcomes) for run in runs]
    return float(np.sqrt(np.average(np.array(distances) ** 2, weights=chunks)))


def page(variants: Mapping[str, Sequence[Run]], summary: Mapping[str, Any]) -> str:
    """The report as one HTML page."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["number"] = lambda value: "–" if value is None else f"{value:.3g}"
    template = environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    bags = list(zip(*variants.values(), strict=True))
    return template.render(summary, bags=bags, plot=_plot, why_distance=WHY_DISTANCE)


def _plot(runs: Sequence[Run], joint: str) -> dict[str, Any]:
    """SVG points within 1000 × 100: the recording, and each variant's chunks."""
    series = runs[0].truth.series.get(joint, np.zeros((2, 0)))
    lines = [("recorded", series[:, :: 1 + series.shape[1] // _MAX_POINTS])]
    for variant, run in enumerate(runs):
        for outcome in run.outcomes if joint in run.joints else ():
            line = np.array([outcome.times, outcome.predicted[:, run.joints.index(joint)]])
            lines.append((f"v{variant}", line[:, np.isfinite(outcome.times)]))
    points = np.hstack([np.zeros((2, 0)), *(line for _, line in lines)])
    low, high = (points.min(axis=1), points.max(axis=1)) if points.size else np.zeros((2, 2))
    scaled = []
    for style, line in lines:
        x, y = (line - low[:, None]) / np.maximum(high - low, 1e-9)[:, None]
        scaled.append(
            (
                style,
                " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(1000 * x, 100 - 100 * y, strict=True)),
            )
        )
    return {"lines": scaled, "low": low, "high": high}
