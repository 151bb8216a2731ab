"""What the trials say of each variant, and whether two variants differ by more than chance."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest

from dreamzero_ros.trials.results import Attempt, Results

SIGNIFICANCE = 0.05


class Tally(NamedTuple):
    """One variant's figures, for one instruction or for all. None stands for an unknown."""

    variant: str
    instruction: str
    """It is empty for all instructions together."""
    trials: int
    successes: int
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


class Comparison(NamedTuple):
    """A variant against the plan's first, over the scenes in which both have a result."""

    scenes: int
    only_this_succeeded: int
    only_first_succeeded: int
    p_value: float
    """Exact and two-sided, and corrected for the number of comparisons."""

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
    successes = verdicts.count("success")
    interval = (
        binomtest(successes, len(counted)).proportion_ci(method="wilson") if counted else None
    )
    seconds = [a.seconds for a in counted if a.verdict == "success" and a.seconds is not None]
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
    )


def comparisons(results: Results) -> dict[str, Comparison]:
    """Compare each later variant with the first, by McNemar's exact test.

    The order was drawn within each scene, so that test holds whatever the scenes were like.
    """
    first, *others = results.plan.variants
    baseline = _by_scene(results, first)
    counts = {}
    p_values = {}
    for variant in others:
        own = _by_scene(results, variant)
        scenes = own.keys() & baseline.keys()
        pairs = [(own[s].verdict == "success", baseline[s].verdict == "success") for s in scenes]
        wins = pairs.count((True, False))
        losses = pairs.count((False, True))
        counts[variant] = len(scenes), wins, losses
        p_values[variant] = float(binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0
    corrected = _holm(p_values)
    return {variant: Comparison(*counts[variant], corrected[variant]) for variant in others}


def _by_scene(results: Results, variant: str) -> dict[int, Attempt]:
    trials = ((results.trial_of(attempt), attempt) for attempt in results.counted().values())
    return {trial.scene: attempt for trial, attempt in trials if trial.variant == variant}


def _holm(p_values: Mapping[str, float]) -> dict[str, float]:
    """Holm's correction, without which many variants would give one a lucky result."""
    corrected = {}
    least = 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        least = max(least, min(1.0, (len(p_values) - rank) * p_values[name]))
        corrected[name] = least
    return corrected
