"""The plain data that every layer shares."""

from dreamzero_ros.schema.chunk import Chunk
from dreamzero_ros.schema.embodiment import Embodiment, TrainingData
from dreamzero_ros.schema.errors import CheckpointError, DreamZeroError, InputError, ProfileError
from dreamzero_ros.schema.observation import Observation
from dreamzero_ros.schema.sampling import Sampling

__all__ = [
    "CheckpointError",
    "Chunk",
    "DreamZeroError",
    "Embodiment",
    "InputError",
    "Observation",
    "ProfileError",
    "Sampling",
    "TrainingData",
]
