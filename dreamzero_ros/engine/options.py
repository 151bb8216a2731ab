"""Which model to run, and how: the settings that the node and the commands share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from dreamzero_ros.engine import Engine
from dreamzero_ros.schema import DreamZeroError, Embodiment, Sampling
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.runtime import Runtime
from dreamzero_ros.schema.sampling import QUALITIES

if TYPE_CHECKING:
    from dreamzero_ros.policy.pipeline import Pipeline


@dataclass(frozen=True)
class EngineOptions:
    checkpoint: str
    embodiment: str | None = None
    base: str | None = None
    tokenizer: str | None = None
    device: str | None = None
    dtype: str | None = None
    sampling: Sampling = field(default_factory=Sampling)
    runtime: Runtime = field(default_factory=Runtime)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], embodiment: str | None) -> "EngineOptions":
        """From ROS parameters or command-line options, which have the same names."""
        if not settings["checkpoint"]:
            raise DreamZeroError("no checkpoint was given; set it to a folder or a Hugging Face id")
        given = {f.name: settings[f.name] for f in fields(cls) if settings.get(f.name)}
        return cls(
            **given,
            embodiment=embodiment,
            sampling=sampling_from(settings),
            runtime=runtime_from(settings),
        )

    def describe(self) -> Embodiment:
        """Quick, so that a profile that does not fit is refused before the weights are read."""
        from dreamzero_ros.policy.loading import read_embodiment

        return read_embodiment(self.checkpoint, self.embodiment)

    def load(self) -> "Pipeline":
        from dreamzero_ros.policy.loading import load_pipeline

        names = (self.embodiment, self.tokenizer, self.base)
        branches = 1 if self.sampling.guidance == 1 else 2
        return load_pipeline(
            self.checkpoint, self.device, self.dtype, *names, self.runtime, branches
        )

    def open(self) -> Engine:
        from dreamzero_ros.engine.local import LocalEngine

        return LocalEngine(self.load(), self.sampling)


def sampling_from(settings: Mapping[str, Any]) -> Sampling:
    quality, steps, noise = settings["quality"], settings["steps"], settings["video_final_noise"]
    if quality not in QUALITIES:
        raise DreamZeroError(f"quality is {quality!r}; choose one of {listing(QUALITIES)}")
    if quality != "lossless" and steps:
        raise DreamZeroError(
            f"quality: {quality} chooses the steps itself; give only one of the two"
        )
    return Sampling(
        steps or QUALITIES[quality],
        settings["guidance"],
        None if noise < 0 else noise,
        settings["seed"],
    )


def runtime_from(settings: Mapping[str, Any]) -> Runtime:
    return Runtime(**{f.name: settings[f.name] for f in fields(Runtime)})
