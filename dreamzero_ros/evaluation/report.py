"""The JSON summary, and the HTML page that shows it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from dreamzero_ros import __version__
from dreamzero_ros.evaluation.judging import Variant
from dreamzero_ros.evaluation.run import Run, error_ratio

FORMAT_VERSION = 1

MAX_VARIANTS = 8
"""The page has a colour for each."""

_MAX_POINTS = 2000
WHY_DISTANCE = (
    "Judge a faster setting by that distance. The error against a recording rewards too few steps, "
    "whose blurred average motion is near to any recording and does worse on a robot."
)


class _Shown(NamedTuple):
    """One variant's part of a source's section on the page."""

    style: str
    name: str
    run: Run
    result: Mapping[str, Any]


def summarize(variants: Sequence[Variant]) -> dict[str, Any]:
    """The report's JSON. A variant that has finished nothing appears only under `failures`."""
    finished = [variant for variant in variants if variant.runs]
    summaries = []
    for variant in finished:
        bags = []
        for index, run in variant.runs.items():
            first = finished[0].runs.get(index)
            bags.append(run.summary() | {"distance_from_first": first and run.distance(first)})
        exact = _lossless_twin(variant, finished)
        squares = np.sum([run.squares() for run in variant.runs.values()], axis=0)
        summaries.append(
            {
                "name": variant.name,
                "distance_from_lossless": exact and _distance(variant.runs, exact.runs),
                "error_ratio": error_ratio(squares),
                "notices": variant.batch.remarks,
                "bags": bags,
            }
        )
    failures = [
        {"variant": variant.name, "bag": failure.source, "why": failure.why}
        for variant in variants
        for failure in variant.batch.failures
    ]
    return {
        "version": FORMAT_VERSION,
        "dreamzero_ros": __version__,
        "variants": summaries,
        "failures": failures,
    }


def _lossless_twin(variant: Variant, variants: Sequence[Variant]) -> Variant | None:
    """The first variant that runs the same model on the same robot, and approximates nothing."""
    setup = variant.batch.setup
    twins = (
        other
        for other in variants
        if other.batch.setup.lossless
        and other.batch.setup.weights == setup.weights
        and other.batch.setup.profile == setup.profile
        and other.batch.setup.model.framing == setup.model.framing
    )
    twin = next(twins, None)
    return None if twin is variant else twin


def _distance(runs: Mapping[int, Run], others: Mapping[int, Run]) -> float | None:
    """The RMS difference of two variants' targets, over the sources that both have finished."""
    common = [index for index in runs if index in others]
    distances = [runs[index].distance(others[index]) for index in common]
    if not common or None in distances:
        return None
    chunks = [len(runs[index].outcomes) for index in common]
    return float(np.sqrt(np.average(np.array(distances) ** 2, weights=chunks)))


def page(variants: Sequence[Variant], summary: Mapping[str, Any]) -> str:
    """The report as one HTML page."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["number"] = lambda value: "–" if value is None else f"{value:.3g}"
    template = environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    sections: dict[int, list[_Shown]] = {}
    finished = [variant for variant in variants if variant.runs]
    for number, (variant, own) in enumerate(zip(finished, summary["variants"], strict=True)):
        for (index, run), result in zip(variant.runs.items(), own["bags"], strict=True):
            sections.setdefault(index, []).append(_Shown(f"v{number}", variant.name, run, result))
    ordered = [sections[index] for index in sorted(sections)]
    return template.render(summary, sections=ordered, plot=_plot, why_distance=WHY_DISTANCE)


def _plot(section: Sequence[_Shown], joint: str) -> dict[str, Any]:
    """SVG points within 1000 × 100: the recording, and each variant's chunks."""
    series = section[0].run.series.get(joint, np.zeros((2, 0)))
    lines = [("recorded", series[:, :: 1 + series.shape[1] // _MAX_POINTS])]
    for style, _, run, _ in section:
        for outcome in run.outcomes if joint in run.joints else ():
            line = np.array([outcome.times, outcome.predicted[:, run.joints.index(joint)]])
            lines.append((style, line[:, np.isfinite(outcome.times)]))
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
