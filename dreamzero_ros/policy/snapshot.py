"""A session as a safetensors file. docs/serving.md describes the format.

It holds what was observed and not the caches, which are a thousand times as large and are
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

from dreamzero_ros.policy.checks import checked_numbers
from dreamzero_ros.policy.episode import Episode
from dreamzero_ros.policy.frames import BUFFERED_FRAMES
from dreamzero_ros.policy.instructions import MAX_DELAY, MAX_EVENTS, Instruction, Instructions
from dreamzero_ros.policy.noise import checked_noise
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.predicted_video import PredictedVideo
from dreamzero_ros.policy.prompt import Prompt
from dreamzero_ros.policy.sampler import VideoAndActions
from dreamzero_ros.policy.window import Window
from dreamzero_ros.runtime.card import current
from dreamzero_ros.schema import InputError, Sampling

FORMAT_VERSION = 1

_KEY = "dreamzero_ros.session"
_CURRENT = -1
"""In place of an event's delay."""
_LATER_SETTINGS = ("guided_steps", "noise_source")
"""Left out at their defaults, so that a release which does not know them can read the file."""


def write(
    pipeline: Pipeline, episode: Episode, sampling: Sampling, noise: VideoAndActions | None
) -> bytes:
    arrays = {"checkpoint": pipeline.fingerprint}
    settings = {field.name: getattr(sampling, field.name) for field in fields(sampling)}
    for name in _LATER_SETTINGS:
        if settings[name] == getattr(Sampling, name):
            del settings[name]
    if not isinstance(sampling.negative_prompt, str | None):
        arrays["negative_prompt"] = np.asarray(settings.pop("negative_prompt"))
    if noise:
        arrays |= {f"noise.{name}": _array(part) for name, part in noise._asdict().items()}
    if episode.buffer:
        arrays["buffer"] = np.stack(episode.buffer)
    if episode.window:
        arrays["anchor"] = episode.window.picture
        arrays["observed"] = _array(torch.cat(episode.window.observed, dim=2))
        arrays["predicted"] = _array(torch.cat(episode.rollout.window, dim=2))
    instructions, ids = episode.instructions, {}
    for delay, instruction in ({_CURRENT: instructions.current} | instructions.events).items():
        if instruction:
            ids[delay] = instruction.id
            arrays[f"prompt.{delay}"] = _prompt_array(instruction.prompt, pipeline)
    header = {
        "version": FORMAT_VERSION,
        "embodiment": pipeline.transforms.embodiment.tag,
        "sampling": settings,
        "instruction_ids": ids,
        "last_id": instructions.last_id,
    }
    text = json.dumps(header, default=lambda number: number.item())
    return save({name: np.ascontiguousarray(x) for name, x in arrays.items()}, {_KEY: text})


@torch.no_grad()
def read(pipeline: Pipeline, data: bytes) -> tuple[Episode, Sampling, VideoAndActions | None]:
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
        return _episode(pipeline, header, arrays), sampling, noise
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"the session is damaged ({error!r}); export it again") from error


def _check_checkpoint(pipeline: Pipeline, tag: str, theirs: np.ndarray) -> None:
    ours = pipeline.fingerprint
    # With a tolerance, because another machine may round a merged adapter differently.
    same = ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-4, atol=1e-6)
    if not same or tag != pipeline.transforms.embodiment.tag:
        raise InputError(
            f"the session comes from another checkpoint, for {tag}; load that one to import it"
        )


def _episode(pipeline: Pipeline, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Episode:
    ids = {int(delay): int(number) for delay, number in header["instruction_ids"].items()}
    if len(ids) > MAX_EVENTS + 1 or not all(_CURRENT <= delay <= MAX_DELAY for delay in ids):
        raise ValueError("instruction_ids")
    events = {
        delay: Instruction(number, pipeline.prompter.instruction(arrays[f"prompt.{delay}"]))
        for delay, number in ids.items()
    }
    instructions = Instructions(int(header["last_id"]), events.pop(_CURRENT, None), events)
    episode = Episode(PredictedVideo(pipeline.networks), instructions)
    episode.buffer = list(arrays.get("buffer", ())[-BUFFERED_FRAMES:])
    anchors = [arrays["anchor"]] if "anchor" in arrays else []
    for picture in (*episode.buffer, *anchors):
        if (picture.dtype, picture.shape) != (np.uint8, (*pipeline.stitcher.canvas_size, 3)):
            raise ValueError("its pictures have another size or layout")
    if anchors:
        observed = [x.to(pipeline.networks.dtype) for x in _latents(pipeline, arrays["observed"])]
        with current(pipeline.networks.device):
            episode.window = replace(Window.begin(pipeline, anchors[0]), observed=tuple(observed))
        anchor, first, *later = _latents(pipeline, arrays["predicted"])
        episode.rollout.add(first, anchor)
        for prediction in later:
            episode.rollout.add(prediction, None)
    return episode


def _latents(pipeline: Pipeline, array: np.ndarray) -> tuple[Tensor, ...]:
    """The anchor's frame, and those of each chunk."""
    backbone = pipeline.networks.config.backbone
    channels, frames, *size = checked_numbers(array, "the session's latents", 1e4).shape
    counts = range(1, backbone.window_frames + 1, backbone.num_frame_per_block)
    if (channels, *size) != (backbone.out_dim, *pipeline.latent_size) or frames not in counts:
        raise ValueError("its latents have another shape")
    latents = torch.tensor(array[None], dtype=torch.float32, device=pipeline.networks.device)
    return latents.tensor_split([count for count in counts if count < frames], dim=2)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor[0].float().cpu().numpy()


def _prompt_array(prompt: Prompt, pipeline: Pipeline) -> np.ndarray:
    if isinstance(prompt, bytes):
        return np.frombuffer(prompt, "<f4").reshape(-1, pipeline.networks.sizes.text.width)
    return np.array(prompt, np.int64)
