"""Which model to run, and how: the settings that the node and the commands share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from dreamzero_ros.engine import Engine
from dreamzero_ros.schema import DreamZeroError, Embodiment, Sampling


@dataclass(frozen=True)
class EngineOptions:
    checkpoint: str
    embodiment: str | None = None
    base: str | None = None
    tokenizer: str | None = None
    device: str | None = None
    dtype: str | None = None
    sampling: Sampling = field(default_factory=Sampling)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], embodiment: str | None) -> "EngineOptions":
        """From ROS parameters or command-line options, which have the same names."""
        if not settings["checkpoint"]:
            raise DreamZeroError("no checkpoint was given; set it to a folder or a Hugging Face id")
        noise = settings["video_final_noise"]
        sampling = Sampling(
            settings["steps"], settings["guidance"], None if noise < 0 else noise, settings["seed"]
        )
        given = {f.name: settings[f.name] for f in fields(cls) if settings.get(f.name)}
        return cls(**given, embodiment=embodiment, sampling=sampling)

    @property
    def source(self) -> str:
        return self.checkpoint

    def describe(self) -> Embodiment:
        """Quick, so that a profile that does not fit is refused before the weights are read."""
        from dreamzero_ros.policy.policy import read_embodiment

        return read_embodiment(self.checkpoint, self.embodiment)

    def open(self, warm_up: bool = True) -> Engine:
        from dreamzero_ros.engine.local import LocalEngine
        from dreamzero_ros.policy import Policy

        names = {"embodiment": self.embodiment, "tokenizer": self.tokenizer, "base": self.base}
        policy = Policy.from_pretrained(self.checkpoint, self.device, self.dtype, **names)
        engine = LocalEngine(policy, self.sampling)
        if warm_up:
            engine.warm_up()
        return engine
