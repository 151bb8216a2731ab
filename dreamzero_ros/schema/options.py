"""Typed options."""

from dataclasses import dataclass

from dreamzero_ros.schema.errors import DreamZeroError, listing
from dreamzero_ros.schema.parameters import MIN_SPEED_SCALE, MODES


@dataclass(frozen=True)
class ExecutionOptions:
    mode: str = "stop_and_go"
    speed_scale: float = 1.0
    simulated: bool = False
    use_sim_time: bool = False

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise DreamZeroError(f"mode is {self.mode!r}; choose one of {listing(MODES)}")
        if not MIN_SPEED_SCALE <= self.speed_scale <= 1:
            raise DreamZeroError(f"speed_scale is {self.speed_scale}; give {MIN_SPEED_SCALE} to 1")
