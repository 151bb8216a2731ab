"""A session as a safetensors file. docs/serving.md describes the format.

It holds what was observed and not the KV caches, which are a thousand times as large and are
computed again at the next step.
"""

import json
import struct
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load, save
from torch import Tensor

from dreamzero_ros.model.device import device_guard
from dreamzero_ros.policy.frames import BUFFERED_FRAMES
from dreamzero_ros.policy.history import MAX_DELAY, MAX_EVENTS, History, Instruction, Instructions
from dreamzero_ros.policy.noise import checked_noise
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.prompt import Prompt
from dreamzero_ros.policy.sampler import VideoAndActions
from dreamzero_ros.policy.window import Window
from dreamzero_ros.schema import InputError, Sampling
from dreamzero_ros.schema.observation import checked_numbers

FORMAT_VERSION = 1

_KEY = "dreamzero_ros.session"
_CURRENT = -1
"""The delay under which the present instruction is stored, beside those that wait."""
_FIRST_CANVAS = "anchor"
"""The file's name for the first frame of the window."""


def write(
    pipeline: Pipeline, history: History, sampling: Sampling, noise: VideoAndActions | None
) -> bytes:
    """Serialize a session's history, its settings and its own noise, if it has any."""
    arrays = {"checkpoint": pipeline.fingerprint}
    settings = {field.name: getattr(sampling, field.name) for field in fields(sampling)}
    if not isinstance(sampling.negative_prompt, str | None):
        arrays["negative_prompt"] = np.asarray(settings.pop("negative_prompt"))
    if noise:
        arrays |= {f"noise.{name}": _array(part) for name, part in noise._asdict().items()}
    if history.canvases:
        arrays["buffer"] = np.stack(history.canvases)
    if history.window:
        arrays[_FIRST_CANVAS] = history.window.first_canvas
        arrays["observed"] = _array(torch.cat(history.window.observed, dim=2))
        arrays["predicted"] = _array(torch.cat(history.predicted[-1], dim=2))
    instructions = history.instructions
    ids = {}
    for delay, instruction in ({_CURRENT: instructions.current} | instructions.events).items():
        if instruction:
            ids[delay] = instruction.id
            arrays[f"prompt.{delay}"] = _prompt_array(instruction.prompt, pipeline)
    header = {
        "version": FORMAT_VERSION,
        "embodiment": pipeline.embodiment.tag,
        "sampling": settings,
        "instruction_ids": ids,
        "last_id": instructions.last_id,
    }
    text = json.dumps(header, default=lambda number: number.item())
    return save({name: np.ascontiguousarray(x) for name, x in arrays.items()}, {_KEY: text})


@torch.no_grad()
def read(pipeline: Pipeline, data: bytes) -> tuple[History, Sampling, VideoAndActions | None]:
    """The reverse of `write`. A damaged file, or one of another checkpoint, raises InputError."""
    try:
        arrays = load(data)
        (length,) = struct.unpack_from("<Q", data)
        header = json.loads(json.loads(data[8 : 8 + length])["__metadata__"][_KEY])
        version = header["version"]
    except Exception as error:  # Damage surfaces as any error of either parser.
        raise InputError(f"this is no exported session, or it is damaged ({error!r})") from error
    if version != FORMAT_VERSION:
        raise InputError(f"the session has format version {version}; update dreamzero_ros")
    try:
        _check_checkpoint(pipeline, header["embodiment"], arrays["checkpoint"])
        encoded = {name: arrays[name] for name in ("negative_prompt",) if name in arrays}
        sampling = Sampling(**header["sampling"] | encoded)
        pipeline.prompter.negative_prompt(sampling.negative_prompt)
        given = (
            (arrays["noise.video"], arrays["noise.actions"]) if "noise.video" in arrays else None
        )
        noise = checked_noise(given, pipeline.noise_shapes) if given else None
        return _history(pipeline, header, arrays), sampling, noise
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"the session is damaged ({error!r}); export it again") from error


def _check_checkpoint(pipeline: Pipeline, tag: str, theirs: np.ndarray) -> None:
    ours = pipeline.fingerprint
    # With a tolerance, because another machine may round a merged adapter differently.
    same = ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-4, atol=1e-6)
    if not same or tag != pipeline.embodiment.tag:
        raise InputError(
            f"the session comes from another checkpoint, for {tag}; load that one to import it"
        )


def _instructions(
    pipeline: Pipeline, header: dict[str, Any], arrays: dict[str, np.ndarray]
) -> Instructions:
    ids = {int(delay): int(number) for delay, number in header["instruction_ids"].items()}
    if len(ids) > MAX_EVENTS + 1 or not all(_CURRENT <= delay <= MAX_DELAY for delay in ids):
        raise ValueError("instruction_ids")
    events = {
        delay: Instruction(number, pipeline.prompter.instruction(arrays[f"prompt.{delay}"]))
        for delay, number in ids.items()
    }
    followed = events.pop(_CURRENT, None)
    return Instructions(int(header["last_id"]), followed, events)


def _history(pipeline: Pipeline, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> History:
    instructions = _instructions(pipeline, header, arrays)
    canvases = list(arrays.get("buffer", ())[-BUFFERED_FRAMES:])
    first_canvas = arrays.get(_FIRST_CANVAS)
    for canvas in canvases if first_canvas is None else [*canvases, first_canvas]:
        if (canvas.dtype, canvas.shape) != (np.uint8, (*pipeline.stitcher.canvas_size, 3)):
            raise ValueError("its images have another size or layout")
    if first_canvas is None:
        return History(instructions, canvases)
    observed = tuple(x.to(pipeline.dtype) for x in _latents(pipeline, arrays["observed"]))
    with device_guard(pipeline.device):
        window = replace(Window.begin(pipeline, first_canvas), observed=observed)
    predicted = _latents(pipeline, arrays["predicted"])
    if len(predicted) < 2:
        raise ValueError("its window has no prediction")
    return History(instructions, canvases, window, (predicted,))


def _latents(pipeline: Pipeline, array: np.ndarray) -> tuple[Tensor, ...]:
    """Split a window's stored latents into the first frame's and each chunk's, on the device."""
    backbone = pipeline.networks.config.backbone
    channels, frames, *size = checked_numbers(array, "the session's latents", 1e4).shape
    counts = range(1, backbone.window_frames + 1, backbone.num_frame_per_block)
    expected = (backbone.out_dim, *pipeline.noise_shapes.video[2:])
    if (channels, *size) != expected or frames not in counts:
        raise ValueError("its latents have another shape")
    latents = torch.tensor(array[None], dtype=torch.float32, device=pipeline.device)
    return latents.tensor_split([count for count in counts if count < frames], dim=2)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor[0].float().cpu().numpy()


def _prompt_array(prompt: Prompt, pipeline: Pipeline) -> np.ndarray:
    if isinstance(prompt, bytes):
        return np.frombuffer(prompt, "<f4").reshape(-1, pipeline.networks.sizes.text.width)
    return np.array(prompt, np.int64)
