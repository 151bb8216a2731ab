"""The profile and the model for some sources. A recording of ours brings its own settings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from dreamzero_ros.data.recording import RecordedSettings
from dreamzero_ros.data.source import Source
from dreamzero_ros.engine.factory import LocalModel, choose_model
from dreamzero_ros.engine.remote import RemoteModel
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.schema import DreamZeroError, Sampling
from dreamzero_ros.schema.options import EngineOptions, ModelOptions, NodeOptions, SamplingOptions
from dreamzero_ros.schema.parameters import changed, from_values, parameters_of

_PLACEHOLDER = "{instruction}"


class Setup(NamedTuple):
    """The robot and the model with which sources are replayed."""

    profile: Profile
    model: LocalModel | RemoteModel
    sampling_flags: Mapping[str, Any] | None = None
    """If a recording's sampling varies, the flags that take the place of each call's."""

    def binding(self) -> Binding:
        return Binding(self.profile, self.model.describe(), self.model.training_data())

    def sampling_for(self, recorded: Mapping[str, Any]) -> SamplingOptions:
        """How to sample a call that was recorded with these settings."""
        return from_values(SamplingOptions, _or_recorded(self.sampling_flags or {}, recorded))

    @property
    def settings(self) -> dict[str, Any]:
        """How the model is run, for a reader. A server decides what is not named."""
        if isinstance(self.model, RemoteModel):
            return {"server": self.model.url, **self.model.sampling}
        options = self.model.options
        sampling = options.sampling
        usual = {"steps": sampling.steps, "guidance": sampling.guidance, "seed": sampling.seed}
        others = {"guided_steps": sampling.guided_steps, "prompt": self.model.framing.prompt}
        given = changed(options, ModelOptions) | usual | others
        return {name: value for name, value in given.items() if value is not None}

    @property
    def weights(self) -> tuple[object, ...]:
        """What tells one model from another."""
        if isinstance(self.model, RemoteModel):
            return (self.model.url,)
        options = self.model.options
        return options.checkpoint, options.revision, options.base

    @property
    def samples_exactly(self) -> bool:
        """Whether it takes all of the reference's steps. The model's plan may still quantize."""
        if self.sampling_flags:
            return False
        if isinstance(self.model, RemoteModel):
            return self.model.sampling in ({"quality": "lossless"}, {"quality": "auto"})
        options = self.model.options
        exact = Sampling(seed=options.seed, noise_source=options.noise_source)
        return replace(options.sampling, unquantized=False) == exact

    @classmethod
    def of(cls, sources: Sequence[Source], flags: Mapping[str, Any]) -> "Setup":
        """The set-up from a command's flags, and from recordings for those that were left out.

        A checkpoint or a server is never taken from a file.
        """
        if flags["prompt"] is not None and _PLACEHOLDER not in flags["prompt"]:
            raise DreamZeroError(f"--prompt must have {_PLACEHOLDER} where the instruction goes")
        if all(source.profile_for for source in sources) and not flags["robot"]:
            return cls._of_data_set(sources[0], flags)
        kinds = {repr(source.settings): source.settings for source in sources}
        first, *others = (cls._of_robot(recorded, flags) for recorded in kinds.values())
        if any(other != first for other in others):
            raise DreamZeroError(
                "the sources were recorded with different settings; give each alone"
            )
        if any(source.sampling_varies() for source in sources):
            return first._replace(sampling_flags=_sampling_flags(flags))
        return first

    @classmethod
    def _of_robot(cls, recorded: RecordedSettings | None, flags: Mapping[str, Any]) -> "Setup":
        if recorded and not flags["robot"]:
            profile = recorded.profile
        else:
            profile = load_profile(flags["robot"] or NodeOptions.robot)
        given = {name: flags[name] for name in ("embodiment", "prompt") if flags[name]}
        profile = profile.model_copy(update=given)
        sampling = _or_recorded(_sampling_flags(flags), recorded.sampling if recorded else {})
        options = from_values(EngineOptions, {**flags, **sampling})
        return cls(profile, choose_model(options, profile))

    @classmethod
    def _of_data_set(cls, source: Source, flags: Mapping[str, Any]) -> "Setup":
        model = choose_model(from_values(EngineOptions, flags), None, flags["embodiment"])
        if flags["prompt"]:
            model = model.with_prompt(flags["prompt"])
        elif model.lacks_prompt():
            raise DreamZeroError(
                f"no prompt is known for {model.describe().tag}, and no checkpoint stores it; copy "
                f'the sentence from your training code, as in --prompt "A robot {_PLACEHOLDER}"'
            )
        assert source.profile_for
        return cls(source.profile_for(model.describe(), model.training_data()), model)


def _sampling_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name: flags[name] for name in parameters_of(SamplingOptions)}


def _or_recorded(flags: Mapping[str, Any], recorded: Mapping[str, Any]) -> dict[str, Any]:
    """The sampling flags, with a recording's settings for those that were left out."""
    names = set(parameters_of(SamplingOptions))
    if flags.get("quality") or flags.get("steps"):  # Either one replaces the whole schedule.
        names -= {"quality", "steps"}
    given = {name: value for name, value in flags.items() if value is not None}
    return {name: recorded[name] for name in names & recorded.keys()} | given
