"""Each node's parameters, declared once with a default, a description and a range."""

from typing import Any, NamedTuple

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.exceptions import ParameterException
from rclpy.node import Node

from dreamzero_ros.motion.execution import MIN_SPEED_SCALE, MODES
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


class Parameter(NamedTuple):
    default: str | float | bool
    description: str
    range: tuple[float, float] | None = None


_BOTH = {
    "robot": Parameter("droid", "A shipped profile's name, or a YAML file"),
    "autostart": Parameter(True, "Configure and activate without being told to"),
}
POLICY = _BOTH | {
    "checkpoint": Parameter("", "A folder or a Hugging Face id; for DROID, the released one"),
    "revision": Parameter("", "A branch, tag or commit of a Hugging Face checkpoint"),
    "server": Parameter("", "ws://HOST:PORT of a server, in place of a checkpoint"),
    "token_file": Parameter("", "A file that holds the server's token"),
    "record": Parameter("", "A folder in which to record the model's calls and the motion"),
    "record_limit": Parameter(4096, "MiB at which a recording ends", (1, 1 << 24)),
    "base": Parameter("", "The Wan folder or DreamZero checkpoint that an adapter was trained on"),
    "tokenizer": Parameter(
        "", "A folder or a Hugging Face id; by default the checkpoint's or umT5's"
    ),
    "device": Parameter("auto", "auto, cpu, cuda, cuda:N, or two as in cuda:0,cuda:1"),
    "dtype": Parameter("auto", "auto, float32 or bfloat16"),
    "memory": Parameter("auto", "auto, resident, or savings such as offload+int8+cache8"),
    "compile": Parameter("auto", f"{listing(COMPILE_MODES)}; auto is graphs on a GPU"),
    "attention": Parameter("auto", listing(ATTENTION_KERNELS)),
    "quality": Parameter("", f"{listing(QUALITIES)}; by default the first, or the server's"),
    "steps": Parameter("", f"A step schedule in place of the quality's: {listing(SCHEDULES)}"),
    "guidance": Parameter(Sampling.guidance, "Of the video; 1 turns it off", (0, MAX_GUIDANCE)),
    "guided_steps": Parameter(
        -1, "Guide only so many steps, the first ones; -1 follows the quality", (-1, MAX_STEPS)
    ),
    "video_final_noise": Parameter(
        -1.0, "The video's last noise level; negative follows the checkpoint", (-1, MAX_FINAL_NOISE)
    ),
    "seed": Parameter(Sampling.seed, "Of the starting noise", (0, 2**63 - 1)),
    "noise_source": Parameter(Sampling.noise_source, listing(NOISE_SOURCES)),
}
MOTION = _BOTH | {
    "mode": Parameter(MODES[0], listing(MODES)),
    "speed_scale": Parameter(1.0, "Slows all motion, for first trials", (MIN_SPEED_SCALE, 1)),
    "simulated": Parameter(False, "Whether a test or demo checkpoint may move this robot"),
}
_FROM_ROS = ("use_sim_time", "start_type_description_service", "qos_overrides.")


def declare(node: Node, parameters: dict[str, Parameter]) -> None:
    # The other node's names are let through, because one file may address both as /**.
    given = node._parameter_overrides
    if unknown := [n for n in given if n not in POLICY | MOTION and not n.startswith(_FROM_ROS)]:
        raise DreamZeroError(
            f"unknown parameter {listing(unknown)}; valid: {listing(parameters, 30)}"
        )
    for name, (default, description, limits) in parameters.items():
        descriptor = ParameterDescriptor(description=description)
        if limits and isinstance(default, float):
            ends = {"from_value": float(limits[0]), "to_value": float(limits[1])}
            descriptor.floating_point_range = [FloatingPointRange(**ends)]
            if name in given and type(given[name].value) is int:  # Users write 1 for 1.0.
                given[name] = type(given[name])(name, value=float(given[name].value))
        elif limits:
            descriptor.integer_range = [
                IntegerRange(from_value=limits[0], to_value=limits[1], step=1)
            ]
        try:
            node.declare_parameter(name, default, descriptor)
        except ParameterException as error:
            raise DreamZeroError(f"{error} ({description})") from error


def values(node: Node, parameters: dict[str, Parameter]) -> dict[str, Any]:
    return {name: node.get_parameter(name).value for name in (*parameters, "use_sim_time")}
