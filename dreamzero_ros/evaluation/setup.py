"""The profile and the model for a bag. A recording of ours brings its own settings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dreamzero_ros.engine.options import SAMPLING, EngineOptions, choose_engine
from dreamzero_ros.engine.remote import RemoteOptions
from dreamzero_ros.episodes.bag import Bag
from dreamzero_ros.episodes.recording import read_settings
from dreamzero_ros.robot.loading import load_profile
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import Sampling
from dreamzero_ros.schema.runtime import MemoryPlan


class Setup(NamedTuple):
    profile: Profile
    options: EngineOptions | RemoteOptions

    @property
    def weights(self) -> tuple[str | None, ...]:
        """What tells one model from another."""
        options = self.options
        if isinstance(options, RemoteOptions):
            return (options.url,)
        return options.checkpoint, options.revision, options.base

    @property
    def lossless(self) -> bool:
        """Whether no approximation was asked for. A small GPU or a server may still make one."""
        options = self.options
        if isinstance(options, RemoteOptions):
            return options.sampling.get("quality") == "lossless" and len(options.sampling) == 1
        sampling = options.sampling
        exact = Sampling(seed=sampling.seed, noise_source=sampling.noise_source)
        memory, attention = options.runtime.memory, options.runtime.attention
        rounds = attention == "sage" or (memory != "auto" and MemoryPlan.parse(memory).lossy)
        return not rounds and sampling == exact

    @classmethod
    def of(cls, bag: Bag, given: Mapping[str, Any]) -> "Setup":
        """What is given wins. A checkpoint or a server is never taken from a file."""
        recorded, settings = read_settings(bag), dict(given)
        own = recorded and not given["robot"]
        profile = recorded.profile if recorded and own else load_profile(given["robot"] or "droid")
        schedule = () if given["quality"] or given["steps"] else ("quality", "steps")
        for name in (*schedule, *SAMPLING):
            if recorded and settings[name] is None:
                settings[name] = recorded.sampling.get(name)
        return cls(profile, choose_engine(settings, profile))
