"""The statistics that LeRobot keeps of each feature, for an episode and for a whole data set."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Statistics = Mapping[str, Any]
"""Of one feature: `min`, `max`, `mean`, `std` and `count`, and in format 3.0 quantiles."""

QUANTILES = {f"q{percent:02}": percent / 100 for percent in (1, 10, 50, 90, 99)}


def summary(values: np.ndarray, count: int, with_quantiles: bool) -> Statistics:
    """Over the first axis. `count` is the number of rows that these values stand for."""
    own = {name: getattr(values, name)(axis=0) for name in ("min", "max")}
    values = values.astype(float)
    own |= {"mean": values.mean(axis=0), "std": values.std(axis=0), "count": np.array([count])}
    if with_quantiles:
        own |= {name: np.quantile(values, share, axis=0) for name, share in QUANTILES.items()}
    return {name: each.tolist() for name, each in own.items()}


def combined(parts: Sequence[Statistics]) -> Statistics:
    """Those of all parts, with the keys of the first. Quantiles become bounds, as in LeRobot."""
    counts = [part["count"][0] for part in parts]

    def stacked(name: str) -> np.ndarray:
        return np.array([np.reshape(part[name], np.shape(parts[0][name])) for part in parts], float)

    mean = np.average(stacked("mean"), axis=0, weights=counts)
    squares = stacked("std") ** 2 + (stacked("mean") - mean) ** 2
    own = {"mean": mean, "std": np.sqrt(np.average(squares, axis=0, weights=counts))}
    for name, share in ({"min": 0.0, "max": 1.0} | QUANTILES).items():
        if all(name in part for part in parts):
            own[name] = stacked(name).min(axis=0) if share <= 0.5 else stacked(name).max(axis=0)
    return {
        **parts[0],
        **{name: each.tolist() for name, each in own.items()},
        "count": [sum(counts)],
    }
