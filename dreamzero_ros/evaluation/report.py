"""The JSON summary, and the HTML page that shows it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dreamzero_ros import __version__
from dreamzero_ros.evaluation import plots
from dreamzero_ros.evaluation.batch import ENDED
from dreamzero_ros.evaluation.html import render
from dreamzero_ros.evaluation.plots import LineStyle, Panel
from dreamzero_ros.evaluation.scores import Score, Variant, error_ratio, hand_errors

FORMAT_VERSION = 1

_STYLES = (
    LineStyle("#0969da", 2.2),
    LineStyle("#e16f24", 1.6, (3, 2)),
    LineStyle("#1a7f37", 1.4, (1, 2)),
    LineStyle("#8250df", 1.2, (7, 4)),
    LineStyle("#bf3989", 1.2, (5, 2, 1, 2)),
    LineStyle("#9a6700", 1.0, (2, 5)),
    LineStyle("#1b7c83", 1.0, (10, 8)),
    LineStyle("#1c2128", 1.0, (1, 7)),
)
"""Each is thinner or more broken than those that it is drawn over, which then still show."""
MAX_VARIANTS = len(_STYLES)

WHY_DISTANCE = (
    "Judge a faster setting by that distance. The error against a recording rewards too few steps, "
    "whose blurred average motion is near to any recording and does worse on a robot."
)


class _Shown(NamedTuple):
    """One variant's part of a source's section on the page."""

    style: LineStyle
    name: str
    score: Score
    result: Mapping[str, Any]


def summarize(variants: Sequence[Variant]) -> dict[str, Any]:
    """The report's JSON. A variant that has finished nothing appears only under `failures`."""
    finished = [variant for variant in variants if variant.scores]
    summaries = []
    for variant in finished:
        sources = []
        for source, score in variant.scores.items():
            first = finished[0].scores.get(source)
            sources.append(
                score.summary() | {"distance_from_first": first and score.distance(first)}
            )
        exact = _lossless_twin(variant, finished)
        squares = np.sum([score.squares() for score in variant.scores.values()], axis=0)
        summaries.append(
            {
                "name": variant.name,
                "plan": variant.batch.plan.name,
                "distance_from_lossless": exact and _distance(variant, exact),
                "error_ratio": error_ratio(squares),
                "hands": hand_errors(variant.scores.values()),
                "notices": variant.batch.remarks,
                "bags": sources,
            }
        )
    failures = [
        {"variant": variant.name, "bag": replay.source.name, "why": replay.failure or ENDED}
        for variant in variants
        for replay in variant.batch.replays
        if replay.source not in variant.scores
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
        if other.batch.setup.samples_exactly
        and other.batch.plan.exact
        and other.batch.setup.weights == setup.weights
        and other.batch.setup.profile == setup.profile
        and other.batch.setup.model.framing == setup.model.framing
    )
    twin = next(twins, None)
    return None if twin is variant else twin


def _distance(variant: Variant, other: Variant) -> float | None:
    """The RMS difference of two variants' targets, over the sources that both have finished."""
    common = [source for source in variant.scores if source in other.scores]
    distances = [variant.scores[source].distance(other.scores[source]) for source in common]
    if not common or None in distances:
        return None
    chunks = [len(variant.scores[source].outcomes) for source in common]
    return float(np.sqrt(np.average(np.array(distances) ** 2, weights=chunks)))


def page(variants: Sequence[Variant], summary: Mapping[str, Any]) -> str:
    """The report as one HTML page."""
    sections = {replay.source: list[_Shown]() for own in variants for replay in own.batch.replays}
    finished = [variant for variant in variants if variant.scores]
    for style, variant, own in zip(_STYLES, finished, summary["variants"], strict=False):
        for (source, score), result in zip(variant.scores.items(), own["bags"], strict=True):
            sections[source].append(_Shown(style, variant.name, score, result))
    return render(
        "report.html",
        **summary,
        sections=[section for section in sections.values() if section],
        setups=[variant.batch.setup for variant in finished],
        styles=_STYLES,
        measured=plots.MEASURED,
        plot=_plot,
        why_distance=WHY_DISTANCE,
    )


def _plot(section: Sequence[_Shown]) -> str:
    """Each joint as it was recorded, under each variant's chunks."""
    first = section[0].score
    units = plots.units_of(first.episode.profile, first.episode.urdf) | first.units
    panels = {}
    for joint in first.joints:
        series = first.series.get(joint, np.zeros((2, 0)))
        curves = [(plots.MEASURED, plots.broken_at_gaps(series, first.episode.longest_gap))]
        for style, _, score, _ in section:
            if joint in score.joints:
                column = score.joints.index(joint)
                chunks = (np.array([o.times, o.predicted[:, column]]) for o in score.outcomes)
                curves.append((style, plots.joined(chunks)))
        panels[joint] = Panel(units.get(joint, plots.OWN_UNIT), curves)
    surprises = [
        (
            style._replace(marker="o"),
            np.array([(o.time, o.surprise) for o in score.outcomes], float).T,
        )
        for style, _, score, _ in section
    ]
    if any(np.isfinite(curve[1]).any() for _, curve in surprises):
        panels[plots.SURPRISE] = Panel("", surprises, from_zero=True)
    return plots.plot(panels)
