"""Every setting of the nodes, declared once.

The ROS parameters, the launch arguments and the command-line flags are all made from these tables,
and a test holds config/dreamzero.yaml to them.
"""

from typing import NamedTuple

from dreamzero_ros.schema.errors import DreamZeroError, listing
from dreamzero_ros.schema.runtime import ATTENTION_KERNELS, COMPILE_MODES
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

Value = str | int | float | bool

_TRUTHS = {"true": True, "false": False}


class Parameter(NamedTuple):
    """One setting. Its type is that of its default."""

    default: Value
    description: str
    range: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()

    @property
    def help(self) -> str:
        """The description, with the choices."""
        return f"{self.description}: {listing(self.choices)}" if self.choices else self.description

    def parse(self, name: str, text: str) -> Value:
        """The value that `text` spells, if this parameter can take it."""
        if isinstance(self.default, bool):
            if text.lower() not in _TRUTHS:
                raise DreamZeroError(f"{name} is {text!r}; give true or false")
            return _TRUTHS[text.lower()]
        if isinstance(self.default, str):
            if self.choices and text not in self.choices:
                raise DreamZeroError(f"{name} is {text!r}; choose one of {listing(self.choices)}")
            return text
        assert self.range, "each number is declared with a range"
        lowest, highest = self.range
        try:
            if lowest <= (number := type(self.default)(text)) <= highest:
                return number
        except ValueError:
            pass
        kind = "an integer" if isinstance(self.default, int) else "a number"
        raise DreamZeroError(f"{name} is {text!r}; give {kind} from {lowest} to {highest}")


ROBOT = Parameter("droid", "A shipped profile's name, or a YAML file")
BOTH = {
    "robot": ROBOT,
    "autostart": Parameter(True, "Configure and activate without being told to"),
}
MODEL = {
    "checkpoint": Parameter("", "A folder or a Hugging Face id; for DROID, the released one"),
    "revision": Parameter("", "A branch, tag or commit of a Hugging Face checkpoint"),
    "base": Parameter("", "The Wan folder or DreamZero checkpoint that an adapter was trained on"),
    "tokenizer": Parameter(
        "", "A folder or a Hugging Face id; by default the checkpoint's or umT5's"
    ),
    "device": Parameter("auto", "auto (CUDA if there is a GPU), cpu, cuda:N, or cuda:0,cuda:1"),
    "dtype": Parameter(
        "auto", "Of the weights; auto is bfloat16 on a GPU", choices=("auto", "float32", "bfloat16")
    ),
    "memory": Parameter("auto", "auto, resident, or savings such as offload+int8+cache8"),
    "compile": Parameter(
        "auto", "What is compiled; auto is graphs on a GPU", choices=COMPILE_MODES
    ),
    "attention": Parameter("auto", "The attention kernel", choices=ATTENTION_KERNELS),
    "quality": Parameter(
        "", "By default the first, or the server's; the last is fastest", choices=tuple(QUALITIES)
    ),
    "steps": Parameter("", "A step schedule in place of the quality's", choices=SCHEDULES),
    "guidance": Parameter(Sampling.guidance, "Of the video; 1 turns it off", (0, MAX_GUIDANCE)),
    "guided_steps": Parameter(
        -1, "Guide only so many steps, the first ones; -1 follows the quality", (-1, MAX_STEPS)
    ),
    "video_final_noise": Parameter(
        -1.0, "The video's last noise level; negative follows the checkpoint", (-1, MAX_FINAL_NOISE)
    ),
    "seed": Parameter(Sampling.seed, "Of the starting noise", (0, 2**63 - 1)),
    "noise_source": Parameter(
        Sampling.noise_source,
        "Noise that is the same on every device, or NVIDIA's",
        choices=NOISE_SOURCES,
    ),
}
SERVER = {
    "server": Parameter("", "ws://HOST:PORT of a server, in place of a checkpoint"),
    "token_file": Parameter("", "A file that holds the server's token"),
}
RECORDING = {
    "record": Parameter("", "A folder in which to record the model's calls and the motion"),
    "record_limit": Parameter(4096, "MiB at which a recording ends", (1, 1 << 24)),
}
EXECUTION = {
    "mode": Parameter(MODES[0], "Whether the arm rests between chunks", choices=MODES),
    "speed_scale": Parameter(1.0, "Slows all motion, for first trials", (MIN_SPEED_SCALE, 1)),
    "simulated": Parameter(False, "Whether a test or demo checkpoint may move this robot"),
}

POLICY = BOTH | MODEL | SERVER | RECORDING
MOTION = BOTH | EXECUTION
