"""What a checkpoint's statistics say about the data that it was trained on."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class TrainingData:
    """The usual values under each key, in the model's units. A server tells none of this.

    Each range is 2 × the key's size: the 1st percentiles, and the 99th. Keys without statistics
    are left out. The range of a relative action is that of its offsets from the state.
    """

    state: Mapping[str, np.ndarray] = field(default_factory=dict)
    action: Mapping[str, np.ndarray] = field(default_factory=dict)
    rotations: frozenset[str] = frozenset()
    """The keys that metadata.json marks as holding a rotation."""
