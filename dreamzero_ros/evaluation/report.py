"""The JSON summary, and the HTML page that shows it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dreamzero_ros import __version__
from dreamzero_ros.evaluation import plots
from dreamzero_ros.evaluation.judging import Variant
from dreamzero_ros.evaluation.pages import render
from dreamzero_ros.evaluation.plots import Panel, Pen
from dreamzero_ros.evaluation.run import Run, error_ratio

FORMAT_VERSION = 1

_PENS = (
    Pen("#0969da", 2.2),
    Pen("#e16f24", 1.6, (3, 2)),
    Pen("#1a7f37", 1.4, (1, 2)),
    Pen("#8250df", 1.2, (7, 4)),
    Pen("#bf3989", 1.2, (5, 2, 1, 2)),
    Pen("#9a6700", 1.0, (2, 5)),
    Pen("#1b7c83", 1.0, (10, 8)),
    Pen("#1c2128", 1.0, (1, 7)),
)
"""Each is thinner or more broken than those that it is drawn over, which then still show."""
MAX_VARIANTS = len(_PENS)

WHY_DISTANCE = (
    "Judge a faster setting by that distance. The error against a recording rewards too few steps, "
    "whose blurred average motion is near to any recording and does worse on a robot."
)


class _Shown(NamedTuple):
    """One variant's part of a source's section on the page."""

    pen: Pen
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
                "plan": variant.batch.plan.name,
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
        if other.batch.setup.samples_exactly
        and other.batch.plan.exact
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
    sections: dict[int, list[_Shown]] = {}
    finished = [variant for variant in variants if variant.runs]
    for pen, variant, own in zip(_PENS, finished, summary["variants"], strict=False):
        for (index, run), result in zip(variant.runs.items(), own["bags"], strict=True):
            sections.setdefault(index, []).append(_Shown(pen, variant.name, run, result))
    return render(
        "report.html",
        **summary,
        sections=[sections[index] for index in sorted(sections)],
        setups=[variant.batch.setup for variant in finished],
        pens=_PENS,
        measured=plots.MEASURED,
        plot=_plot,
        why_distance=WHY_DISTANCE,
    )


def _plot(section: Sequence[_Shown]) -> str:
    """Each joint as it was recorded, under each variant's chunks."""
    first = section[0].run
    panels = {}
    for joint in first.joints:
        series = first.series.get(joint, np.zeros((2, 0)))
        curves = [(plots.MEASURED, plots.broken_at_gaps(series, first.longest_gap))]
        for pen, _, run, _ in section:
            if joint in run.joints:
                column = run.joints.index(joint)
                chunks = (np.array([o.times, o.predicted[:, column]]) for o in run.outcomes)
                curves.append((pen, plots.joined(chunks)))
        panels[joint] = Panel(first.units.get(joint, plots.OWN_UNIT), curves)
    return plots.plot(panels)
