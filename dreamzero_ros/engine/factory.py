"""Choosing an engine from the options: a model in this process, or a server."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from dreamzero_ros.engine import Engine
from dreamzero_ros.engine.remote import RemoteModel
from dreamzero_ros.engine.tokens import read_token
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.profile.timeouts import Timeouts
from dreamzero_ros.schema import DreamZeroError, Embodiment, TrainingData
from dreamzero_ros.schema.embodiment import Framing
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.options import (
    EngineOptions,
    LoadingOptions,
    ModelOptions,
    SamplingOptions,
)
from dreamzero_ros.schema.parameters import changed

if TYPE_CHECKING:
    from dreamzero_ros.policy.loading import Checkpoint
    from dreamzero_ros.policy.transforms import Transforms
    from dreamzero_ros.runtime.planning import RunPlan

RELEASED_CHECKPOINT = "GEAR-Dreams/DreamZero-DROID"

_RELEASED_EMBODIMENT = "oxe_droid"


@dataclass(frozen=True)
class LocalModel:
    """A model that this process can load. torch is imported only when a method needs it."""

    options: ModelOptions
    embodiment: str | None = None
    framing: Framing = field(default_factory=Framing)

    @classmethod
    def of(
        cls, options: ModelOptions, profile: Profile | None = None, embodiment: str | None = None
    ) -> "LocalModel":
        """The model for a profile's robot, or else for the tag `embodiment`.

        Without a checkpoint in `options`, that is the released one where it can be used.
        """
        if profile:
            embodiment = profile.embodiment
        if options.checkpoint is None:
            # With neither a profile nor a tag, the robot is the default one.
            robot = embodiment if profile or embodiment else _RELEASED_EMBODIMENT
            options = replace(options, checkpoint=_released_checkpoint(options, robot))
        options.check()
        return cls(options, embodiment, profile.framing if profile else Framing())

    @property
    def source(self) -> str:
        """The checkpoint's name, for messages."""
        return str(self.options.checkpoint)

    @property
    def branches(self) -> int:
        """How many CFG branches a robot with these options needs."""
        return 1 if self.options.guidance == 1 else 2

    def check_change(self, options: ModelOptions) -> None:
        """Refuse sampling for which this model would have been loaded otherwise on a GPU."""
        from dreamzero_ros.model.loading import choose_devices

        loaded = self.options
        if choose_devices(loaded.device)[0].type != "cuda":
            return
        if self.branches == 1 and options.guidance != 1:
            raise DreamZeroError(
                "the GPU's memory was planned without guidance; start with it, and turn it off"
            )
        left_open = "auto" in (loaded.memory, loaded.attention)
        if left_open and options.runtime.realtime != loaded.runtime.realtime:
            raise DreamZeroError(
                "realtime and fastest also choose the weights' format and the attention kernel, "
                "on loading; start with memory and attention set, or use a second server"
            )

    def describe(self) -> Embodiment:
        """What the model needs from a robot. It reads no weights, so a misfit is found early."""
        return self._transforms.embodiment

    def training_data(self) -> TrainingData:
        return self._transforms.data

    def lacks_prompt(self) -> bool:
        """Whether training's sentence around an instruction is neither given nor known."""
        from dreamzero_ros.policy.prompt import has_known_prompt

        return self.framing.prompt is None and not has_known_prompt(self.describe().tag)

    def with_prompt(self, prompt: str) -> "LocalModel":
        return replace(self, framing=replace(self.framing, prompt=prompt))

    @cached_property
    def _transforms(self) -> "Transforms":
        from dreamzero_ros.policy.loading import read_transforms

        return read_transforms(self.source, self.embodiment, self.options.revision)

    def expected_plan(self, branches: int = 2) -> "RunPlan | None":
        """Refuse what could not run, before any download. See `check_before_download`."""
        from dreamzero_ros.policy.loading import check_before_download

        return check_before_download(self.options, self.embodiment, self.framing, branches)

    def read(self, branches: int = 2, fetch: bool = True) -> "Checkpoint":
        """The checkpoint, checked but not loaded."""
        from dreamzero_ros.policy.loading import read_checkpoint

        if fetch:
            self.expected_plan(branches)
        return read_checkpoint(self.options, self.embodiment, self.framing, fetch)

    def open(self) -> Engine:
        """Load the weights."""
        from dreamzero_ros.engine.local import LocalEngine
        from dreamzero_ros.policy.pipeline import Pipeline

        pipeline = Pipeline.from_options(self.options, self.embodiment, self.framing, self.branches)
        return LocalEngine(pipeline)


def choose_model(
    options: EngineOptions, profile: Profile | None, embodiment: str | None = None
) -> LocalModel | RemoteModel:
    """The model that `options` name, for a profile's robot or else for the tag `embodiment`.

    An option that cannot take effect there is refused.
    """
    if options.server is None:
        if options.token_file:
            raise DreamZeroError("token_file is for a server; give one, or leave it out")
        return LocalModel.of(options, profile, embodiment)
    _check_url(options.server)
    local = changed(options, LoadingOptions)
    if embodiment:
        local["embodiment"] = embodiment
    if local:
        raise DreamZeroError(f"with a server, {listing(local)} cannot take effect; set it there")
    options.check()
    timeouts = profile.timeouts if profile else Timeouts()
    return RemoteModel(
        url=options.server,
        token=read_token(options.token_file) if options.token_file else None,
        timeout=timeouts.chunk,
        sampling=changed(options, SamplingOptions),
        framing=profile.framing if profile else Framing(),
        timeout_follows=timeouts.chunk_follows,
    )


def _released_checkpoint(options: ModelOptions, embodiment: str | None) -> str:
    """The checkpoint for when none was given. It is 46 GB, so it is only for where it can run."""
    from dreamzero_ros.model.driver import why_no_gpu
    from dreamzero_ros.model.loading import choose_devices

    if embodiment != _RELEASED_EMBODIMENT or options.base:
        raise DreamZeroError("no checkpoint was given; set it to a folder or a Hugging Face id")
    if choose_devices(options.device)[0].type != "cuda":
        cause = f"device is {options.device}" if options.device else why_no_gpu()
        raise DreamZeroError(
            f"no checkpoint was given, and the default, {RELEASED_CHECKPOINT}, needs a CUDA GPU, "
            f"but {cause}. Without one, try `dreamzero demo` or `ros2 launch dreamzero_ros "
            "demo.launch.py`, or set server to a computer that has one"
        )
    return RELEASED_CHECKPOINT


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("ws", "wss") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or "@" in url or "#" in url:
        raise DreamZeroError("server must look like ws://HOST:PORT or wss://HOST:PORT/ROUTE")
