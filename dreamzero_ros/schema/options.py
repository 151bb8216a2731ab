"""Every option of the nodes and the commands, declared once.

The ROS parameters, the launch arguments and the flags are made from these fields, and a test holds
config/dreamzero.yaml to them.
"""

# ruff: noqa: RUF009  (`optional` returns a dataclass field.)

from dataclasses import dataclass
from pathlib import Path

from dreamzero_ros.schema.errors import DreamZeroError, check_choice, listing
from dreamzero_ros.schema.parameters import changed, option, optional, parameters_of
from dreamzero_ros.schema.runtime import ATTENTION_KERNELS, COMPILE_MODES, Runtime
from dreamzero_ros.schema.sampling import (
    MAX_FINAL_NOISE,
    MAX_GUIDANCE,
    MAX_STEPS,
    NOISE_SOURCES,
    QUALITIES,
    SCHEDULES,
    Sampling,
)

MODES = ("stop_and_go", "continuous")
MIN_SPEED_SCALE = 0.05
RECORDED_VIDEO = ("none", "pictures", "latents")

_DEMONSTRATE = "Run no model, and record an operator's demonstrations"


@dataclass(frozen=True)
class NodeOptions:
    """What both nodes take."""

    robot: str = option("droid", "A shipped profile's name, or a YAML file")
    autostart: bool = option(True, "Configure and activate without being told to")


@dataclass(frozen=True)
class LoadingOptions:
    """Which weights to load on this computer, onto which device, and how to run them."""

    checkpoint: str | Path | None = optional(
        "A folder or a Hugging Face id; for DROID, the released one"
    )
    revision: str | None = optional("A branch, tag or commit of a Hugging Face checkpoint")
    base: str | Path | None = optional(
        "The Wan folder or DreamZero checkpoint that an adapter was trained on"
    )
    tokenizer: str | Path | None = optional(
        "A folder or a Hugging Face id; by default the checkpoint's or umT5's"
    )
    device: str | None = optional(
        "auto (CUDA if there is a GPU), cpu, cuda:N, or cuda:0,cuda:1", unset="auto"
    )
    dtype: str | None = optional(
        "Of the weights; auto is bfloat16 on a GPU",
        choices=("auto", "float32", "bfloat16"),
        unset="auto",
    )
    memory: str = option(Runtime.memory, "auto, resident, or savings such as offload+int8+cache8")
    compile: str = option(
        Runtime.compile, "What is compiled; auto is graphs on a GPU", choices=COMPILE_MODES
    )
    attention: str = option(Runtime.attention, "The attention kernel", choices=ATTENTION_KERNELS)


@dataclass(frozen=True)
class SamplingOptions:
    """How chunks are sampled. What is left at its default, a server decides for itself."""

    quality: str | None = optional("By default auto, or the server's", choices=tuple(QUALITIES))
    steps: str | None = optional("A step schedule in place of the quality's", choices=SCHEDULES)
    guidance: float = option(Sampling.guidance, "Of the video; 1 turns it off", (0, MAX_GUIDANCE))
    guided_steps: int | None = optional(
        "Guide only so many steps, the first ones; -1 follows the quality",
        (-1, MAX_STEPS),
        unset=-1,
    )
    video_final_noise: float | None = optional(
        "The video's last noise level; negative follows the checkpoint",
        (-1, MAX_FINAL_NOISE),
        unset=-1.0,
    )
    seed: int = option(Sampling.seed, "Of the starting noise", (0, 2**63 - 1))
    noise_source: str = option(
        Sampling.noise_source,
        "Noise that is the same on every device, or NVIDIA's",
        choices=NOISE_SOURCES,
    )

    @property
    def sampling(self) -> Sampling:
        """The settings that these options come to. Raises if they contradict each other."""
        given = changed(self, SamplingOptions)
        return Sampling.for_quality(given.pop("quality", "auto"), **given)

    @property
    def head_start(self) -> bool:
        """Whether the images may be chosen, encoded and prefilled before a chunk is asked for."""
        return self.quality == "fastest"


@dataclass(frozen=True)
class ModelOptions(SamplingOptions, LoadingOptions):
    """All that a model in this process takes."""

    @property
    def runtime(self) -> Runtime:
        realtime = self.quality in ("realtime", "fastest")
        lossless = self.quality == "lossless"
        return Runtime(self.memory, self.compile, self.attention, realtime, lossless)

    def check(self) -> None:
        """Refuse a bad value, or two that contradict each other, before any time is spent."""
        _ = self.sampling
        _ = self.runtime


@dataclass(frozen=True)
class EngineOptions(ModelOptions):
    """Where chunks are computed: by a model in this process, or by a server."""

    server: str | None = optional("ws://HOST:PORT of a server, in place of a checkpoint")
    token_file: str | None = optional("A file that holds the server's token")


@dataclass(frozen=True)
class RecordingOptions:
    """What the policy node records."""

    record: str | None = optional("A folder in which to record the model's calls and the motion")
    record_limit: int = option(0, "MiB at which a recording ends, or 0 for none", (0, 1 << 24))
    record_cameras: bool = option(True, "Record the cameras at the control rate, and not at 5 Hz")
    record_video: str = option("none", "What to record of the prediction", choices=RECORDED_VIDEO)


@dataclass(frozen=True)
class PolicyNodeOptions(RecordingOptions, EngineOptions, NodeOptions):
    """The parameters of the policy node."""

    black_views: str | None = optional("Views that the model sees as black, or all")
    demonstrate: bool = option(False, _DEMONSTRATE)

    def check_demonstration(self) -> None:
        """Refuse what makes no sense without a model."""
        own = changed(self, PolicyNodeOptions)
        about_models = [*parameters_of(EngineOptions), "black_views", "record_video"]
        if self.demonstrate and (idle := [name for name in about_models if name in own]):
            raise DreamZeroError(f"demonstrate runs no model, so {listing(idle)} has no effect")
        if self.demonstrate and not self.record:
            raise DreamZeroError("the demonstrations would be lost; give record a folder")


@dataclass(frozen=True)
class ExecutionOptions:
    """How the motion node executes chunks."""

    mode: str = option(MODES[0], "Whether the arm rests between chunks", choices=MODES)
    speed_scale: float = option(1.0, "Slows all motion, for first trials", (MIN_SPEED_SCALE, 1))
    simulated: bool = option(False, "Whether it may run a test checkpoint, or without a floor")
    demonstrate: bool = option(False, _DEMONSTRATE)
    use_sim_time: bool = False
    """rclpy declares this parameter itself."""

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, MODES)
        if not MIN_SPEED_SCALE <= self.speed_scale <= 1:
            raise DreamZeroError(f"speed_scale is {self.speed_scale}; give {MIN_SPEED_SCALE} to 1")


@dataclass(frozen=True)
class MotionNodeOptions(ExecutionOptions, NodeOptions):
    """The parameters of the motion node."""


POLICY_SETTINGS = (*parameters_of(SamplingOptions), "server", "token_file", "black_views")
"""The policy node's parameters that may change between two episodes."""
MOTION_SETTINGS = ("mode", "speed_scale")
"""The motion node's parameters that may change while it is disarmed."""
