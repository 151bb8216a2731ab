"""How a chunk is sampled."""

from dataclasses import dataclass
from numbers import Integral, Real

from dreamzero_ros.schema.errors import DreamZeroError, listing

SOLVER_STEPS = 16
STEP_MASKS = {
    "mask4": (0, 2, 7, 12),
    "mask5": (0, 1, 2, 7, 12),
    "mask6": (0, 1, 5, 10, 14, 15),
    "mask7": (0, 1, 2, 6, 10, 14, 15),
    "mask8": (0, 1, 2, 6, 10, 13, 14, 15),
    "all": tuple(range(SOLVER_STEPS)),
}
SCHEDULES = (*STEP_MASKS, "dynamic")
QUALITIES = {"lossless": "mask8", "high": "mask5", "fast": "mask4"}
MAX_GUIDANCE = 100.0
MAX_FINAL_NOISE = 0.99


@dataclass(frozen=True)
class Sampling:
    """The defaults are those of the reference implementation."""

    steps: str = "mask8"
    """At which of the 16 solver steps the network runs."""
    guidance: float = 5.0
    """Classifier-free guidance of the video. 1 turns it off, and halves the work."""
    video_final_noise: float | None = None
    """The noise level at which the video stops. None follows the checkpoint; 0 turns it off."""
    seed: int = 1140
    video: bool = False
    """Whether chunks hold the exact video latents. Guiding their last step costs a pass."""

    def __post_init__(self) -> None:
        if self.steps not in SCHEDULES:
            raise DreamZeroError(f"steps is {self.steps!r}; choose one of {listing(SCHEDULES)}")
        _check_range("guidance", self.guidance, MAX_GUIDANCE)
        if self.video_final_noise is not None:
            _check_range("video_final_noise", self.video_final_noise, MAX_FINAL_NOISE)
        if not isinstance(self.seed, Integral) or not 0 <= self.seed < 2**63:
            raise DreamZeroError(f"seed is {self.seed!r}; give an integer from 0 to 2**63 - 1")


def _check_range(name: str, value: object, most: float) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= most:
        raise DreamZeroError(f"{name} is {value!r}; give a number from 0 to {most:g}")
