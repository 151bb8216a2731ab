"""The profile and the model for a bag. A recording of ours brings its own settings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dreamzero_ros.engine.choosing import LocalModel, choose_model
from dreamzero_ros.engine.remote import RemoteModel
from dreamzero_ros.episodes.bag import Bag
from dreamzero_ros.episodes.recording import read_settings
from dreamzero_ros.robot.loading import load_profile
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import Sampling
from dreamzero_ros.schema.options import EngineOptions, NodeOptions, SamplingOptions
from dreamzero_ros.schema.parameters import from_values, parameters_of
from dreamzero_ros.schema.runtime import MemoryPlan


class Setup(NamedTuple):
    """The robot and the model with which a bag is replayed."""

    profile: Profile
    model: LocalModel | RemoteModel

    @property
    def weights(self) -> tuple[object, ...]:
        """What tells one model from another."""
        if isinstance(self.model, RemoteModel):
            return (self.model.url,)
        options = self.model.options
        return options.checkpoint, options.revision, options.base

    @property
    def lossless(self) -> bool:
        """Whether no approximation was asked for. A small GPU or a server may still make one."""
        if isinstance(self.model, RemoteModel):
            return self.model.sampling == {"quality": "lossless"}
        options = self.model.options
        exact = Sampling(seed=options.seed, noise_source=options.noise_source)
        quantized = options.memory != "auto" and MemoryPlan.parse(options.memory).lossy
        return not quantized and options.attention != "sage" and options.sampling == exact

    @classmethod
    def of(cls, bag: Bag, flags: Mapping[str, Any]) -> "Setup":
        """The set-up from a command's flags, and from a recording for those that were left out.

        A checkpoint or a server is never taken from a file.
        """
        recorded = read_settings(bag)
        if recorded and not flags["robot"]:
            profile = recorded.profile
        else:
            profile = load_profile(flags["robot"] or NodeOptions.robot)
        values = dict(flags)
        names = set(parameters_of(SamplingOptions))
        if flags["quality"] or flags["steps"]:  # Either one replaces the whole schedule.
            names -= {"quality", "steps"}
        for name in names:
            if recorded and values[name] is None:
                values[name] = recorded.sampling.get(name)
        return cls(profile, choose_model(from_values(EngineOptions, values), profile))
