"""How a chunk is sampled."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

from numpy.typing import ArrayLike

from dreamzero_ros.schema.errors import DreamZeroError, check_choice, listing

SOLVER_STEPS = 16
STEP_MASKS = {
    "skip3": (0, 6, 11),  # `skip4`, in which the velocity of step 0 stands for step 1.
    "skip4": (0, 1, 6, 11),  # What `dynamic` runs when it skips as much as it may.
    "mask4": (0, 2, 7, 12),
    "mask5": (0, 1, 2, 7, 12),
    "mask6": (0, 1, 5, 10, 14, 15),
    "mask7": (0, 1, 2, 6, 10, 14, 15),
    "mask8": (0, 1, 2, 6, 10, 13, 14, 15),
    "all": tuple(range(SOLVER_STEPS)),
}
SCHEDULES = (*STEP_MASKS, "dynamic")
QUALITIES = {
    "auto": "mask8",
    "lossless": "mask8",
    "high": "mask5",
    "fast": "mask4",
    "realtime": "skip4",
    "fastest": "skip3",
}
_GUIDANCE_SAVINGS: dict[str, dict[str, Any]] = {
    # The velocity of step 0 hardly moves the sample, so guiding it alone would do nearly nothing.
    "realtime": {"guided_steps": 2},
    "fastest": {"guided_steps": 1, "shared_cache": True},
}
NOISE_SOURCES = ("portable", "reference")
MAX_STEPS = 64
MAX_SIGMA = 0.9999
MAX_GUIDANCE = 100.0
MAX_FINAL_NOISE = 0.99


@dataclass(frozen=True)
class Sampling:
    """How a chunk is denoised. The defaults are those of NVIDIA's code."""

    steps: str | int = "mask8"
    """At which of the 16 solver steps the network runs, or a number of steps that all run it."""
    guidance: float = 5.0
    """Classifier-free guidance (CFG) of the video. 1 turns it off, and halves the work."""
    video_final_noise: float | None = None
    """The noise level at which the video stops. None follows the checkpoint; 0 turns it off."""
    seed: int = 1140
    video: bool = False
    """Whether chunks hold the exact video latents. Guiding their last step costs a pass."""
    sigmas: Sequence[float] | None = None
    """Falling noise levels in place of `steps`. The network runs at each, and a last 0 is added."""
    negative_prompt: str | ArrayLike | None = None
    """What guidance steers away from, in any form of an instruction. None is NVIDIA's."""
    trajectory: bool = False
    """Whether chunks hold the sample after each denoising step."""
    guided_steps: int | None = None
    """Guide only so many of the steps that run the network, the first ones. None guides all."""
    noise_source: str = "portable"
    """`portable` draws the same noise on every device. `reference` draws NVIDIA's, on a GPU."""
    shared_cache: bool = False
    """Whether CFG's negative branch reads the instruction's KV cache, which saves its prefill."""
    unquantized: bool = False
    """Whether a policy that quantizes must refuse these settings. `lossless` sets it."""

    @classmethod
    def for_quality(cls, quality: str, **settings: Any) -> "Sampling":
        """The steps and guidance of one of the `QUALITIES`, plus `settings`."""
        check_choice("quality", quality, QUALITIES)
        if QUALITIES[quality] != cls.steps and settings.keys() & {"steps", "sigmas"}:
            raise DreamZeroError(
                f"quality: {quality} chooses the steps itself; give only one of the two"
            )
        own: dict[str, Any] = {"steps": QUALITIES[quality], "unquantized": quality == "lossless"}
        if settings.get("guidance") != 1:
            own |= _GUIDANCE_SAVINGS.get(quality, {})
        return cls(**own | settings)

    def __post_init__(self) -> None:
        named = isinstance(self.steps, str) and self.steps in SCHEDULES
        if not named and not (type(self.steps) is int and 1 <= self.steps <= MAX_STEPS):
            raise DreamZeroError(
                f"steps is {self.steps!r}; give 1 to {MAX_STEPS}, or one of {listing(SCHEDULES)}"
            )
        if self.sigmas is not None:
            object.__setattr__(self, "sigmas", _checked_sigmas(self.sigmas))
            if self.steps != Sampling.steps:
                raise DreamZeroError("sigmas take the place of steps; give only one of the two")
        _check_range("guidance", self.guidance, MAX_GUIDANCE)
        if self.video_final_noise is not None:
            _check_range("video_final_noise", self.video_final_noise, MAX_FINAL_NOISE)
        if not isinstance(self.seed, Integral) or not 0 <= self.seed < 2**63:
            raise DreamZeroError(f"seed is {self.seed!r}; give an integer from 0 to 2**63 - 1")
        if self.guidance == 1 and self.negative_prompt is not None:
            raise DreamZeroError("a negative_prompt has no effect at guidance 1; leave it out")
        if self.guided_steps is not None:
            if type(self.guided_steps) is not int or not 1 <= self.guided_steps <= MAX_STEPS:
                raise DreamZeroError(
                    f"guided_steps is {self.guided_steps!r}; give 1 to {MAX_STEPS}, "
                    "or set guidance to 1 for none"
                )
            if self.guidance == 1:
                raise DreamZeroError("guided_steps has no effect at guidance 1; leave it out")
        for name in ("shared_cache", "unquantized"):
            if not isinstance(value := getattr(self, name), bool):
                raise DreamZeroError(f"{name} is {value!r}; give true or false")
        if self.shared_cache and self.guidance == 1:
            raise DreamZeroError("shared_cache has no effect at guidance 1; leave it out")
        check_choice("noise_source", self.noise_source, NOISE_SOURCES)


def _checked_sigmas(given: Any) -> tuple[float, ...]:
    try:
        sigmas = tuple(map(float, given)) if 1 <= len(given) <= MAX_STEPS else ()
    except (TypeError, ValueError):
        sigmas = ()
    if not sigmas or sigmas[0] > MAX_SIGMA or not all(a > b for a, b in pairwise((*sigmas, 0))):
        raise DreamZeroError(
            f"sigmas must be 1 to {MAX_STEPS} falling numbers, at most {MAX_SIGMA} and above 0"
        )
    return sigmas


def _check_range(name: str, value: object, most: float) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= most:
        raise DreamZeroError(f"{name} is {value!r}; give a number from 0 to {most:g}")
