"""Which model to run, and how: the settings that the node and the commands share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from dreamzero_ros.engine import Engine
from dreamzero_ros.engine.remote import RemoteOptions
from dreamzero_ros.engine.tokens import read_token
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import DreamZeroError, Embodiment, Sampling
from dreamzero_ros.schema.embodiment import Framing
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.runtime import Runtime

if TYPE_CHECKING:
    from dreamzero_ros.policy.pipeline import Pipeline

_LOCAL = ("checkpoint", "base", "tokenizer", "device", "dtype")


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
    framing: Framing = field(default_factory=Framing)

    @classmethod
    def from_settings(
        cls, settings: Mapping[str, Any], profile: Profile | None = None
    ) -> "EngineOptions":
        """From ROS parameters or command-line options, which have the same names."""
        if not settings["checkpoint"]:
            raise DreamZeroError("no checkpoint was given; set it to a folder or a Hugging Face id")
        return cls(
            **{name: settings[name] for name in _LOCAL if settings[name]},
            embodiment=profile.embodiment if profile else settings.get("embodiment"),
            sampling=sampling_from(settings),
            runtime=runtime_from(settings),
            framing=profile.framing if profile else Framing(),
        )

    @property
    def source(self) -> str:
        return self.checkpoint

    def describe(self) -> Embodiment:
        """Quick, so that a profile that does not fit is refused before the weights are read."""
        from dreamzero_ros.policy.loading import read_embodiment

        return read_embodiment(self.checkpoint, self.embodiment)

    def load(self, branches: int = 2) -> "Pipeline":
        from dreamzero_ros.policy.loading import load_pipeline

        names = (self.checkpoint, self.device, self.dtype, self.embodiment, self.tokenizer)
        return load_pipeline(*names, self.base, self.runtime, branches, self.framing)

    def open(self) -> Engine:
        from dreamzero_ros.engine.local import LocalEngine

        return LocalEngine(self.load(1 if self.sampling.guidance == 1 else 2), self.sampling)


def choose_engine(settings: Mapping[str, Any], profile: Profile) -> EngineOptions | RemoteOptions:
    url, token_file = settings["server"], settings["token_file"]
    if not url:
        if token_file:
            raise DreamZeroError("token_file is for a server; give one, or leave it out")
        return EngineOptions.from_settings(settings, profile)
    _check_url(url)
    local = [name for name in _LOCAL if settings[name] not in (None, "", "auto")]
    local += [f.name for f in fields(Runtime) if settings[f.name] != f.default]
    if local:
        raise DreamZeroError(f"with a server, {listing(local)} cannot take effect; set it there")
    sampling_from(settings)
    token, timeout = read_token(token_file) if token_file else None, profile.timeouts.chunk
    return RemoteOptions(url, token, timeout, given_sampling(settings), profile.framing)


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("ws", "wss") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or "@" in url or "#" in url:
        raise DreamZeroError("server must look like ws://HOST:PORT or wss://HOST:PORT/ROUTE")


def given_sampling(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The sampling settings that are not at their defaults."""
    names = ("quality", "steps", "guidance", "seed", "video_final_noise")
    given = {name: settings[name] for name in names if settings[name] not in (None, "")}
    if given.get("video_final_noise", 0) < 0:
        del given["video_final_noise"]
    return {
        n: x for n, x in given.items() if n not in ("guidance", "seed") or x != getattr(Sampling, n)
    }


def sampling_from(settings: Mapping[str, Any]) -> Sampling:
    return Sampling.for_quality(**{"quality": "lossless"} | given_sampling(settings))


def runtime_from(settings: Mapping[str, Any]) -> Runtime:
    return Runtime(**{f.name: settings[f.name] for f in fields(Runtime)})
