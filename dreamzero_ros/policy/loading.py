"""From a checkpoint to a pipeline on its device."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from dreamzero_ros.model.adapter import complete_tensors
from dreamzero_ros.model.config import Config
from dreamzero_ros.model.files import DESCRIPTION_FILES, WEIGHT_FILES, locate
from dreamzero_ros.model.kernels import check_runtime, compile_blocks
from dreamzero_ros.model.loading import (
    choose_device,
    choose_dtype,
    fill,
    fitting_skeleton,
    list_shapes,
)
from dreamzero_ros.model.memory import branch_bytes, check_plan, choose_plan, needed_bytes
from dreamzero_ros.model.shards import Stored
from dreamzero_ros.policy.peer import Peer
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.prompt import DEFAULT_TOKENIZER, load_tokenizer
from dreamzero_ros.policy.recipe import Recipe
from dreamzero_ros.policy.slots import Slots
from dreamzero_ros.schema import DreamZeroError, Embodiment
from dreamzero_ros.schema.embodiment import Framing
from dreamzero_ros.schema.runtime import Runtime

# With more tokens a frame one branch fills the device, and batching gains nothing.
_FEW_TOKENS = 256


def read_embodiment(checkpoint: str | Path, tag: str | None) -> Embodiment:
    """What a checkpoint needs from a robot, without fetching its weights."""
    folder = locate(checkpoint, DESCRIPTION_FILES)
    return Recipe.read(folder, Config.read(folder), tag).embodiment


def load_pipeline(
    checkpoint: str | Path,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    embodiment: str | None = None,
    tokenizer: str | Path | None = None,
    base: str | Path | None = None,
    runtime: Runtime = Runtime(),  # noqa: B008
    branches: int = 2,
    framing: Framing = Framing(),  # noqa: B008
) -> Pipeline:
    """Whatever can be refused cheaply is checked before the weights are fetched and read.

    `branches` is the number of guidance branches that must fit.
    """
    device, *second = [choose_device(part.strip()) for part in str(device or "auto").split(",")]
    dtype = choose_dtype(dtype, device)
    check_runtime(runtime, device)
    if second[1:] or any(other.type != device.type or other.type == "meta" for other in second):
        raise DreamZeroError("give one device, or two of a kind as in cuda:0,cuda:1")
    folder = locate(checkpoint, DESCRIPTION_FILES)
    config = Config.read(folder)
    recipe = Recipe.read(folder, config, embodiment)
    bundled = folder / "tokenizer"
    vocabulary = load_tokenizer(tokenizer or (bundled if bundled.is_dir() else DEFAULT_TOKENIZER))
    folder = locate(checkpoint, (*DESCRIPTION_FILES, *WEIGHT_FILES))
    tensors = complete_tensors(folder, config, base, recipe.trained_from)
    networks = fitting_skeleton(config, list_shapes(tensors), dtype)
    pipeline = Pipeline(networks, recipe, vocabulary, framing)
    if second:
        names = {"checkpoint": folder, "device": second[0], "dtype": dtype}
        given = names | {"embodiment": embodiment, "tokenizer": tokenizer, "base": base}
        sections = {"runtime": asdict(runtime), "framing": asdict(framing)}
        pipeline.peer = Peer({k: str(v) for k, v in given.items() if v} | sections)
    place(pipeline, tensors, device, runtime, 1 if second else branches)
    if pipeline.peer:
        pipeline.peer.connect()
    return pipeline


def place(
    pipeline: Pipeline,
    tensors: Mapping[str, Stored],
    device: torch.device,
    runtime: Runtime,
    branches: int,
) -> None:
    """Give a pipeline of skeletons its weights."""
    networks, picture, free = pipeline.networks, pipeline.stitcher.network_size, free_bytes(device)
    plan = choose_plan(runtime.memory, networks, picture, branches, free)
    check_plan(plan, device, networks.dtype)
    samples = fill(networks, tensors, device, plan).numpy()
    units = (*pipeline.recipe.state.values(), *pipeline.recipe.action.values())
    pipeline.fingerprint = np.hstack([samples, *(np.r_[u.centre, u.spread] for u in units)])
    if runtime.compile != "none":
        compile_blocks(networks.transformer)
    pipeline.plan, pipeline.runtime = plan, runtime
    # Compiled, each size of a batch would be one more graph to make while the arm moves.
    plain = pipeline.peer is None and runtime.compile == "none"
    pipeline.batched = plain and pipeline.frame_tokens <= _FEW_TOKENS
    if device.type != "meta":
        budget = (free or _host_memory() // 2) - needed_bytes(networks, plan, picture, 0)
        pipeline.slots = Slots(max(1, budget // session_bytes(pipeline)))


def free_bytes(device: torch.device) -> int | None:
    """None unless the device has a memory of its own."""
    if device.type != "cuda":
        return None
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


def session_bytes(pipeline: Pipeline) -> int:
    """On each device, with guidance."""
    branch = branch_bytes(pipeline.networks, pipeline.plan, pipeline.stitcher.network_size)
    return branch if pipeline.peer else 2 * branch


def _host_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
