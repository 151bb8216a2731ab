"""Between the units of the training data and the network's range of about [-1, 1]."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dreamzero_ros.schema.errors import CheckpointError, listing

_STATISTICS = {
    "q99": ("q01", "q99"),
    "min_max": ("min", "max"),
    "mean_std": ("mean", "std"),
    "scale": ("min", "max"),
}


@dataclass(frozen=True)
class Normalizer:
    """For one key: `value = centre + spread·normalized`."""

    mode: str | None
    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def from_statistics(
        cls, key: str, size: int, mode: str | None, statistics: Mapping[str, Sequence[float]]
    ) -> "Normalizer":
        if mode in (None, "binary"):
            return cls(mode, np.zeros(size), np.ones(size))
        if mode not in _STATISTICS:
            known = listing([*_STATISTICS, "binary"])
            raise CheckpointError(f"{key} is normalized by {mode}; known: {known}")
        first, second = (np.array(statistics.get(name, ()), float) for name in _STATISTICS[mode])
        if not first.shape == second.shape == (size,) or not np.isfinite([first, second]).all():
            raise CheckpointError(
                f"metadata.json needs {size} finite values of {listing(_STATISTICS[mode])} for "
                f"{key}"
            )
        if mode == "mean_std":
            return cls(mode, first, second)
        if mode == "scale":
            return cls(mode, np.zeros(size), np.maximum(abs(first), abs(second)))
        return cls(mode, (first + second) / 2, (second - first) / 2)

    def normalize(self, values: np.ndarray, clip: bool = True) -> np.ndarray:
        if self.mode == "binary":
            return (values > 0.5).astype(float)
        varies = self.spread != 0
        scaled = (values - self.centre) / np.where(varies, self.spread, 1)
        scaled = np.where(varies, scaled, 0 if self.mode in ("min_max", "scale") else values)
        return scaled.clip(-1, 1) if clip and self._bounded else scaled

    def denormalize(self, normalized: np.ndarray) -> np.ndarray:
        if self.mode == "binary":
            return self.normalize(normalized)
        return self.centre + self.spread * normalized

    def outside(self, values: np.ndarray) -> np.ndarray:
        """Indices of the values beyond the training range, by more than 1 % of it."""
        return np.flatnonzero(
            self._bounded & (abs(values - self.centre) > 1.02 * self.spread + 1e-6)
        )

    @property
    def _bounded(self) -> bool:
        return self.mode in ("q99", "min_max")
