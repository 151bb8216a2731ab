"""What a checkpoint needs from a robot, and what it was trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Embodiment:
    """One robot that a checkpoint can drive. Views and keys are in the model's order."""

    tag: str
    views: tuple[str, ...]
    resolutions: Mapping[str, tuple[int, int]]
    """Width and height of each view in the training data."""
    state_keys: Mapping[str, int]
    """Number of values under each key."""
    action_keys: Mapping[str, int]
    relative_keys: tuple[str, ...]
    """Action keys that the model predicts as offsets from the state of the same name."""
    horizon: int
    """Rows in a chunk."""
    rate: float
    """Rows a second in the training data."""
    hardware_allowed: bool
    """False for a checkpoint made for tests or the demo."""

    def anchor(self, state: Mapping[str, ArrayLike]) -> np.ndarray:
        """The state under each action column, or 0 for a column that has no state."""
        parts = []
        for key, size in self.action_keys.items():
            has_state = self.state_keys.get(key) == size
            parts.append(np.ravel(state[key]) if has_state else np.zeros(size))
        return np.concatenate(parts, dtype=float)


BLACK = "black"
"""In place of a camera or a view: a black image."""


@dataclass(frozen=True)
class Framing:
    """How training showed a robot to the model. No checkpoint stores it; None follows the tag."""

    prompt: str | None = None
    """A template with `{instruction}` in it."""
    layout: Sequence[Sequence[str]] | None = None
    """Rows of views. One that is repeated within a row is stretched over those cells."""


@dataclass(frozen=True)
class TrainingData:
    """The usual values under each key, in the model's units, and what else training had.

    Each range is 2 × the key's size: the 1st percentiles, and the 99th. Keys without statistics
    are left out. The range of a relative action is that of its offsets from the state.
    """

    state: Mapping[str, np.ndarray] = field(default_factory=dict)
    action: Mapping[str, np.ndarray] = field(default_factory=dict)
    rotations: Mapping[str, str] = field(default_factory=dict)
    """The `rotation_type` that metadata.json gives to any key, as in `state.eef_rotation`."""
    steps: frozenset[str] = frozenset()
    """The action keys that it marks as not absolute."""
    language: tuple[str, ...] = ()
    """The annotations of a data set from which training took the instruction."""

    def holds_rotation(self, key: str) -> bool:
        return f"state.{key}" in self.rotations or f"action.{key}" in self.rotations

    def as_data(self) -> dict[str, object]:
        """Its fields as JSON can hold them."""
        ranges = {
            kind: {key: ends.tolist() for key, ends in own.items()}
            for kind, own in (("state", self.state), ("action", self.action))
        }
        marks = {"rotations": dict(self.rotations), "steps": sorted(self.steps)}
        return {**ranges, **marks, "language": list(self.language)}
