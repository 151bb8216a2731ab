"""Which model to run, and how: the settings that the node and the commands share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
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

_LOCAL = ("checkpoint", "base", "tokenizer", "device", "dtype", "revision")
_RUNTIME = ("memory", "compile", "attention")
SAMPLING = ("guidance", "seed", "video_final_noise", "guided_steps", "noise_source")
"""The sampling settings, apart from the two that choose the steps."""

RELEASED_CHECKPOINT = "GEAR-Dreams/DreamZero-DROID"
_RELEASED_EMBODIMENT = "oxe_droid"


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
    revision: str | None = None

    @classmethod
    def from_settings(
        cls, settings: Mapping[str, Any], profile: Profile | None = None
    ) -> "EngineOptions":
        """From ROS parameters or command-line options, which have the same names."""
        embodiment = profile.embodiment if profile else settings.get("embodiment")
        given = {name: settings[name] for name in _LOCAL if settings[name]}
        if "checkpoint" not in given:
            # With no profile, the robot is the default one.
            robot = embodiment if profile else embodiment or _RELEASED_EMBODIMENT
            given["checkpoint"] = _released_checkpoint(settings, robot)
        return cls(
            **given,
            embodiment=embodiment,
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

        return read_embodiment(self.checkpoint, self.embodiment, self.revision)

    def load(self, branches: int = 2, weights: bool = True) -> "Pipeline":
        from dreamzero_ros.policy.loading import load_pipeline

        names = (self.checkpoint, self.device, self.dtype, self.embodiment, self.tokenizer)
        return load_pipeline(
            *names, self.base, self.runtime, branches, self.framing, self.revision, weights
        )

    @property
    def branches(self) -> int:
        return 1 if self.sampling.guidance == 1 else 2

    def open(self) -> Engine:
        from dreamzero_ros.engine.local import LocalEngine

        return LocalEngine(self.load(self.branches), self.sampling)


def choose_engine(settings: Mapping[str, Any], profile: Profile) -> EngineOptions | RemoteOptions:
    url, token_file = settings["server"], settings["token_file"]
    if not url:
        if token_file:
            raise DreamZeroError("token_file is for a server; give one, or leave it out")
        return EngineOptions.from_settings(settings, profile)
    _check_url(url)
    local = [name for name in _LOCAL if settings[name] not in (None, "", "auto")]
    local += [name for name in _RUNTIME if settings[name] not in ("auto", "none")]
    if local:
        raise DreamZeroError(f"with a server, {listing(local)} cannot take effect; set it there")
    sampling_from(settings)
    token, timeouts = read_token(token_file) if token_file else None, profile.timeouts
    sampling = given_sampling(settings)
    return RemoteOptions(
        url, token, timeouts.chunk, sampling, profile.framing, timeouts.chunk_follows
    )


def _released_checkpoint(settings: Mapping[str, Any], embodiment: str | None) -> str:
    """For when none was given. It is 46 GB, so it is fetched only where it can run."""
    from dreamzero_ros.model.loading import choose_devices

    if embodiment != _RELEASED_EMBODIMENT or settings["base"]:
        raise DreamZeroError("no checkpoint was given; set it to a folder or a Hugging Face id")
    if choose_devices(settings["device"])[0].type != "cuda":
        raise DreamZeroError(
            f"no checkpoint was given, and the default, {RELEASED_CHECKPOINT}, needs a CUDA GPU. "
            "Without one, try `dreamzero demo` or `ros2 launch dreamzero_ros demo.launch.py`, "
            "or set server to a computer that has one"
        )
    return RELEASED_CHECKPOINT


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
    # A ROS parameter cannot be None, so each has a value that stands for "not set".
    unset = {name: getattr(Sampling, name) for name in SAMPLING} | {"guided_steps": -1}
    given = {
        name: settings[name]
        for name in ("quality", "steps", *SAMPLING)
        if settings[name] not in (None, "", unset.get(name))
    }
    if given.get("video_final_noise", 0) < 0:
        del given["video_final_noise"]
    return given


def sampling_from(settings: Mapping[str, Any]) -> Sampling:
    return Sampling.for_quality(**{"quality": "lossless"} | given_sampling(settings))


def runtime_from(settings: Mapping[str, Any]) -> Runtime:
    realtime = settings["quality"] == "realtime"
    return Runtime(**{name: settings[name] for name in _RUNTIME}, realtime=realtime)
