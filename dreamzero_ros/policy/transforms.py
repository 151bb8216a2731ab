"""The state and the actions, between the training data's units and the DiT's range of ±1."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dreamzero_ros.schema import Embodiment, TrainingData
from dreamzero_ros.schema.errors import CheckpointError, InputError, listing
from dreamzero_ros.utils import rotations

_STATISTICS = {
    "q99": ("q01", "q99"),
    "min_max": ("min", "max"),
    "mean_std": ("mean", "std"),
    "scale": ("min", "max"),
}


def statistics_pair(statistics: Any, names: Sequence[str], size: int) -> np.ndarray | None:
    """Two of a key's statistics as 2 × `size`, or None unless they are there and finite."""
    try:
        pair = np.array([statistics[name] for name in names], float)
    except (LookupError, TypeError, ValueError, OverflowError):
        return None
    return pair if pair.shape == (2, size) and np.isfinite(pair).all() else None


@dataclass(frozen=True)
class Normalizer:
    """Normalizes the values of one state or action key: `value = centre + spread·normalized`."""

    mode: str | None
    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def from_statistics(
        cls, key: str, size: int, mode: str | None, statistics: Mapping[str, Sequence[float]]
    ) -> "Normalizer":
        """The normalizer that training's `mode` makes of the statistics in metadata.json."""
        if mode in (None, "binary"):
            return cls(mode, np.zeros(size), np.ones(size))
        if mode not in _STATISTICS:
            known = listing([*_STATISTICS, "binary"])
            raise CheckpointError(f"{key} is normalized by {mode}; known: {known}")
        pair = statistics_pair(statistics, _STATISTICS[mode], size)
        if pair is None:
            raise CheckpointError(
                f"metadata.json needs {size} finite values of {listing(_STATISTICS[mode])} for "
                f"{key}"
            )
        first, second = pair
        if mode == "mean_std":
            return cls(mode, first, second)
        if mode == "scale":
            return cls(mode, np.zeros(size), np.maximum(abs(first), abs(second)))
        return cls(mode, (first + second) / 2, (second - first) / 2)

    @property
    def kind(self) -> str | None:
        """All that decides what it does, apart from `centre` and `spread`."""
        return self.mode

    @property
    def size(self) -> int:
        """How many values the data has. The model has one for each `centre`."""
        return len(self.centre)

    def normalize(self, values: np.ndarray, clip: bool = True) -> np.ndarray:
        if self.mode == "binary":
            return (values > 0.5).astype(float)
        varies = self.spread != 0
        scaled = (values - self.centre) / np.where(varies, self.spread, 1)
        # For a value that never varied in training, the modes differ as in NVIDIA's code.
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


@dataclass(frozen=True)
class RotationNormalizer(Normalizer):
    """Gives the model a rotation in another form than the data's, as `target_rotations` asks."""

    source: str
    target: str

    @classmethod
    def of(cls, key: str, mode: str | None, source: str, target: str) -> "RotationNormalizer":
        """The statistics are of the data's form, so training took the new form's own bounds."""
        if mode not in (None, "min_max"):
            raise CheckpointError(f"{key} is converted to another rotation, so it needs min_max")
        size = rotations.size_of(target)
        bound = np.pi if mode and size == 3 else 1.0
        return cls(mode, np.zeros(size), np.full(size, bound), source, target)

    @property
    def kind(self) -> str:
        return f"{self.mode}, from {self.source} to {self.target}"

    @property
    def size(self) -> int:
        return rotations.size_of(self.source)

    def normalize(self, values: np.ndarray, clip: bool = True) -> np.ndarray:
        matrices = rotations.to_matrices(values, self.source)
        if not np.isfinite(matrices).all():
            raise InputError(f"{values} is no rotation in the form {self.source}")
        return super().normalize(rotations.from_matrices(matrices, self.target), clip)

    def denormalize(self, normalized: np.ndarray) -> np.ndarray:
        matrices = rotations.to_matrices(super().denormalize(normalized), self.target)
        return rotations.from_matrices(matrices, self.source)

    def outside(self, values: np.ndarray) -> np.ndarray:
        return np.empty(0, int)


@dataclass(frozen=True)
class Transforms:
    """How one embodiment's data was prepared in training, and so must be at inference."""

    embodiment: Embodiment
    crop_scale: float
    """The share of each side of an image that the centre crop keeps."""
    view_size: tuple[int, int]
    """Height and width of one view on the canvas."""
    state: Mapping[str, Normalizer]
    action: Mapping[str, Normalizer]
    layout: Sequence[Sequence[str]] | None = None
    """The rows of views on the canvas, if the trainer's differ from DreamZero's."""
    data: TrainingData = field(default_factory=TrainingData)

    def checked_state(self, given: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
        """The state as float64 vectors. One that the model must not act on is refused."""
        check_names("state key", given, self.embodiment.state_keys)
        state = {}
        for key, size in self.embodiment.state_keys.items():
            try:
                values = np.array(given[key], dtype=np.float64).reshape(-1)
            except (TypeError, ValueError) as error:
                raise InputError(f"the state {key} is not numeric; give {size} numbers") from error
            if len(values) != size:
                raise InputError(f"the state {key} has {len(values)} values; give {size}")
            if not np.isfinite(values).all():
                raise InputError(f"the state {key} is {values}; every value must be finite")
            state[key] = values
        return state

    def normalize_state(self, state: Mapping[str, np.ndarray], width: int) -> np.ndarray:
        """All keys in the model's order, normalized, and padded to `width` as in training."""
        values = np.concatenate([self.state[key].normalize(state[key]) for key in self.state], -1)
        return np.pad(values, (0, width - len(values)))

    def outside_training(self, state: Mapping[str, np.ndarray]) -> tuple[str, ...]:
        """The state's values that lie beyond the training range, as `key[index]`."""
        return tuple(f"{key}[{i}]" for key in state for i in self.state[key].outside(state[key]))

    def absolute_actions(
        self, normalized: np.ndarray, state: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """De-normalize rows × the model's action width, and add the state to the relative keys."""
        columns = []
        start = 0
        for key, normalizer in self.action.items():
            size = len(normalizer.centre)
            values = normalizer.denormalize(normalized[:, start : start + size])
            columns.append(values + state[key] if key in self.embodiment.relative_keys else values)
            start += size
        return np.concatenate(columns, axis=1)

    def statistics(self) -> np.ndarray:
        """Every centre and spread in one vector. Exported sessions depend on its order."""
        normalizers = (*self.state.values(), *self.action.values())
        return np.hstack([np.r_[each.centre, each.spread] for each in normalizers])


def check_names(kind: str, given: Mapping[str, object], wanted: Collection[str]) -> None:
    """Refuse an observation that lacks a view or a state key, or has an unknown one."""
    problems = [f"lacks the {kind} {name}" for name in wanted if name not in given]
    problems += [f"has the unknown {kind} {name}" for name in given if name not in wanted]
    if problems:
        raise InputError(f"the observation {listing(problems)}; give exactly {listing(wanted)}")
