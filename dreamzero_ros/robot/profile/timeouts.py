"""A profile's time-outs, and how the one for a chunk follows the model's speed."""

import math
from typing import Annotated

from pydantic import Field

from dreamzero_ros.robot.profile.fields import Number, Section
from dreamzero_ros.schema.errors import ProfileError

MAX_CHUNK_TIMEOUT = 600
"""The most seconds that a chunk is ever waited for."""


def timeout_for(chunk_seconds: float) -> int:
    """The `timeouts.chunk` that suits a model whose slowest chunk takes so long."""
    return math.ceil(min(2 * max(chunk_seconds, 0), MAX_CHUNK_TIMEOUT))


class Timeouts(Section):
    """The longest that each input may stay away, in seconds."""

    sensing: Annotated[Number, Field(ge=0.05, le=10)] = 1.0
    joint_states: Annotated[Number, Field(ge=0.02, le=2)] = 0.25
    policy: Annotated[Number, Field(ge=0.2, le=5)] = 0.5
    operator: Annotated[Number, Field(ge=0.05, le=1)] = 0.25
    chunk: Annotated[Number, Field(ge=0.1, le=MAX_CHUNK_TIMEOUT)] = 10.0

    @property
    def chunk_follows(self) -> bool:
        """Whether the profile leaves `chunk` to the model's warm-up."""
        return "chunk" not in self.model_fields_set

    def chunk_after(self, warm_up: float) -> float:
        """The time-out for a model whose slowest chunk took `warm_up` seconds."""
        if self.chunk_follows:
            return max(self.chunk, timeout_for(warm_up))
        return self.chunk

    def check_chunk(self, warm_up: float) -> None:
        """Raise ProfileError if the profile sets a time-out below the warm-up's slowest chunk."""
        if self.chunk < warm_up and not self.chunk_follows:
            raise ProfileError(
                f"timeouts.chunk is {self.chunk:g} s, but a chunk took {warm_up:.1f} s in the "
                f"warm-up; set it to {timeout_for(warm_up)} in the profile, or leave it out"
            )
