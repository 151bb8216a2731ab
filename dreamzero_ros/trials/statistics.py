"""What the trials say of each variant, and whether two variants differ by more than chance."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest

from dreamzero_ros.trials.inference import (
    SIGNIFICANCE,
    Difference,
    difference_of_scores,
    difference_of_shares,
    holm,
)
from dreamzero_ros.trials.results import Attempt, Results


class Tally(NamedTuple):
    """One variant's figures, for one instruction or for all. None stands for an unknown."""

    variant: str
    instruction: str
    """It is empty for all instructions together."""
    trials: int
    successes: int
    """Those without a take-over."""
    partial: int
    failures: int
    void: int
    success_rate: float | None
    interval_low: float | None
    interval_high: float | None
    median_seconds_to_success: float | None
    faults: int
    """Among all attempts, so that marking one void hides no fault."""
    median_latency: float | None
    worst_latency: float | None
    worst_image_age: float | None
    model_plan: str
    takeovers: int
    rescued: int
    """The trials that succeeded after a take-over."""
    progress: float | None
    """The mean share of the stages."""


class Comparison(NamedTuple):
    """A variant against the plan's first, over the scenes in which both have a result."""

    scenes: int
    only_this_succeeded: int
    only_first_succeeded: int
    differences: dict[str, Difference]
    """In `success`, and if the plan has them in `progress` and `preference`.

    Each p is corrected for the number of variants that are compared.
    """

    @property
    def p_value(self) -> float:
        return self.differences["success"].p_value

    @property
    def beyond_chance(self) -> bool:
        return self.p_value < SIGNIFICANCE


def tally(results: Results, variant: str, instruction: str = "") -> Tally:
    attempts = [
        attempt
        for attempt in results.attempts
        if (trial := results.trial_of(attempt)).variant == variant
        and instruction in ("", trial.instruction)
    ]
    counted = [attempt for attempt in attempts if attempt.verdict != "void"]
    verdicts = [attempt.verdict for attempt in attempts]
    successes = sum(attempt.succeeded for attempt in counted)
    interval = binomtest(successes, len(counted)).proportion_ci() if counted else None
    seconds = [a.seconds for a in counted if a.succeeded and a.seconds is not None]
    progress = [share for share in map(results.progress, counted) if share is not None]
    latencies = [latency for attempt in counted for latency in attempt.latencies]
    return Tally(
        variant=variant,
        instruction=instruction,
        trials=len(counted),
        successes=successes,
        partial=verdicts.count("partial"),
        failures=verdicts.count("failure"),
        void=verdicts.count("void"),
        success_rate=successes / len(counted) if counted else None,
        interval_low=float(interval.low) if interval else None,
        interval_high=float(interval.high) if interval else None,
        median_seconds_to_success=float(np.median(seconds)) if seconds else None,
        faults=sum(bool(attempt.fault) for attempt in attempts),
        median_latency=float(np.median(latencies)) if latencies else None,
        worst_latency=max(latencies, default=None),
        worst_image_age=max((age for a in counted for age in a.image_ages), default=None),
        model_plan="; ".join(dict.fromkeys(a.model_plan for a in counted if a.model_plan)),
        takeovers=sum(attempt.takeovers for attempt in counted),
        rescued=verdicts.count("success") - successes,
        progress=float(np.mean(progress)) if progress else None,
    )


def comparisons(results: Results) -> dict[str, Comparison]:
    """Compare each later variant with the first, scene by scene.

    The order was drawn within each scene, so the tests hold whatever the scenes were like.
    """
    first, *others = results.plan.variants
    compared = {variant: _compare(results, variant, first) for variant in others}
    for measure in compared[others[0]].differences if others else ():
        p_values = {name: own.differences[measure].p_value for name, own in compared.items()}
        for name, p_value in holm(p_values).items():
            differences = compared[name].differences
            differences[measure] = differences[measure]._replace(p_value=p_value)
    return compared


def _compare(results: Results, variant: str, first: str) -> Comparison:
    own, baseline = _by_scene(results, variant), _by_scene(results, first)
    scenes = sorted(own.keys() & baseline.keys())

    def leads(score: Callable[[Attempt], float]) -> list[float]:
        return [score(own[scene]) - score(baseline[scene]) for scene in scenes]

    successes = leads(lambda attempt: attempt.succeeded)
    wins, losses = successes.count(1), successes.count(-1)
    differences = {"success": difference_of_shares(wins, losses, len(scenes))}
    if results.plan.stages:
        differences["progress"] = difference_of_scores(leads(lambda a: results.progress(a) or 0))
    if results.plan.preference:
        best = list(results.preferences.values())
        differences["preference"] = difference_of_shares(
            best.count(variant), best.count(first), len(best)
        )
    return Comparison(len(scenes), wins, losses, differences)


def _by_scene(results: Results, variant: str) -> dict[int, Attempt]:
    trials = ((results.trial_of(attempt), attempt) for attempt in results.counted().values())
    return {trial.scene: attempt for trial, attempt in trials if trial.variant == variant}
