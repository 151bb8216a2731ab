"""Plans of trials whose truth is known. In each scene, two variants share some of their luck."""

from functools import cache

import numpy as np
from scipy.stats import norm

from dreamzero_ros.trials.inference import (
    SIGNIFICANCE,
    difference_of_scores,
    difference_of_shares,
)

_STAGES = 4
_of_shares = cache(difference_of_shares)
_of_scores = cache(difference_of_scores)


def _luck(generator, plans, scenes, shared):
    """2 × plans × scenes, uniform from 0 to 1."""
    common, *own = generator.normal(size=(3, plans, scenes))
    return norm.cdf(np.sqrt(shared) * common + np.sqrt(1 - shared) * np.array(own))


def _successes(generator, plans, scenes, first, other, shared):
    one, two = _luck(generator, plans, scenes, shared) < np.reshape([first, other], (2, 1, 1))
    counts = zip((two > one).sum(axis=1).tolist(), (two < one).sum(axis=1).tolist(), strict=True)
    return [_of_shares(wins, losses, scenes) for wins, losses in counts]


def coverage_of_shares(generator, plans, scenes, first, other, shared):
    found = _successes(generator, plans, scenes, first, other, shared)
    return np.mean([each.low <= other - first <= each.high for each in found])


def coverage_of_scores(generator, plans, scenes, first, other, shared):
    """`first` and `other` are the chances of all stages, each of which is as hard as the others."""
    chances = np.reshape([first, other], (2, 1, 1, 1)) ** (np.arange(1, _STAGES + 1) / _STAGES)
    one, two = (_luck(generator, plans, scenes, shared)[..., None] < chances).mean(axis=-1)
    truth = chances[1].mean() - chances[0].mean()
    found = [_of_scores(tuple(plan)) for plan in np.sort(two - one).tolist()]
    return np.mean([each.low <= truth <= each.high for each in found])


def share_found(generator, plans, scenes, first, other):
    found = _successes(generator, plans, scenes, first, other, 0)
    return np.mean([each.p_value < SIGNIFICANCE and each.mean > 0 for each in found])
