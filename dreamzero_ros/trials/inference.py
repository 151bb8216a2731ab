"""Intervals, tests and power for scenes in which two variants each had a trial."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

SIGNIFICANCE = 0.05
WANTED_POWER = 0.8

_TAIL = SIGNIFICANCE / 2
_QUANTILES = (np.arange(500) + 0.5) / 500


class Difference(NamedTuple):
    """A mean difference over scenes, from −1 to 1, with its 95 % interval and a two-sided test."""

    mean: float
    low: float
    high: float
    p_value: float


def difference_of_shares(wins: int, losses: int, scenes: int) -> Difference:
    """McNemar's exact test, with the interval of Fay and Lumbard (2021) that agrees with it."""
    decided = wins + losses
    p_value = float(stats.binomtest(wins, decided).pvalue) if decided else 1.0
    low = _lower_bound(wins, losses, scenes)
    high = -_lower_bound(losses, wins, scenes)
    return Difference((wins - losses) / max(scenes, 1), low, high, p_value)


def difference_of_scores(differences: Sequence[float]) -> Difference:
    """Student's interval, after a scene of 1 and one of −1 are added, as Bonett and Price do.

    Without those, a few scenes that happen to agree would give an interval of no width.
    """
    test = stats.ttest_1samp([*differences, 1, -1], 0)
    low, high = np.clip(test.confidence_interval(1 - SIGNIFICANCE), -1, 1).tolist()
    mean = sum(differences) / max(len(differences), 1)
    return Difference(mean, min(low, mean), max(high, mean), float(test.pvalue))


def holm(p_values: Mapping[str, float]) -> dict[str, float]:
    """Holm's correction, without which many variants would give one a lucky result."""
    corrected = {}
    least = 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        least = max(least, min(1.0, (len(p_values) - rank) * p_values[name]))
        corrected[name] = least
    return corrected


def power(scenes: int, worse: float, better: float, comparisons: int = 1) -> float:
    """The chance that the higher of two success rates is found to be so, if all scenes are alike.

    Among several comparisons, it holds for the only variant that differs.
    """
    wins = better * (1 - worse)
    differs = wins + worse * (1 - better)
    decided = np.arange(scenes + 1)
    most_losses = stats.binom.ppf(_TAIL / comparisons, decided, 0.5) - 1
    found = stats.binom.cdf(most_losses, decided, 1 - wins / differs)
    return float(stats.binom.pmf(decided, scenes, differs) @ found)


def _lower_bound(wins: int, losses: int, scenes: int) -> float:
    """The difference is the share of scenes that differ, times the lead of wins among those.

    Each factor is drawn from its exact confidence distribution, on the cautious side.
    """
    decided = wins + losses
    lead = 2 * _beta(wins, losses + 1) - 1
    is_ahead = stats.binom.cdf(losses, decided, 0.5) < _TAIL
    ties = scenes - decided
    share = _beta(decided, ties + 1) if is_ahead else _beta(decided + 1, ties)
    return float(np.quantile(np.outer(share, lead), _TAIL))


def _beta(a: int, b: int) -> np.ndarray:
    """Evenly spaced quantiles of a beta distribution, which with an `a` or `b` of 0 is a point."""
    return stats.beta.ppf(_QUANTILES, a, b) if a and b else np.array([float(b == 0)])
