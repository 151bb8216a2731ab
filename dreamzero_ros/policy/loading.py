"""From a checkpoint to a pipeline on its device."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from dreamzero_ros.model.adapter import complete_tensors
from dreamzero_ros.model.config import Config
from dreamzero_ros.model.files import DESCRIPTION_FILES, WEIGHT_FILES, locate
from dreamzero_ros.model.loading import choose_devices, choose_dtype, fitting_skeleton, list_shapes
from dreamzero_ros.model.networks import Networks, Sizes
from dreamzero_ros.model.shards import Stored
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.prompt import DEFAULT_TOKENIZER, load_tokenizer
from dreamzero_ros.policy.slots import Slots
from dreamzero_ros.policy.transforms import Transforms
from dreamzero_ros.policy.views import Stitcher
from dreamzero_ros.runtime.peer import Assignment, Peer
from dreamzero_ros.runtime.placement import install
from dreamzero_ros.runtime.planning import RunPlan, check_runtime, make_plan
from dreamzero_ros.schema import Embodiment
from dreamzero_ros.schema.embodiment import Framing
from dreamzero_ros.schema.runtime import Runtime

# With more tokens a frame one branch fills the device, and batching gains nothing.
_FEW_TOKENS = 256


def read_embodiment(
    checkpoint: str | Path, tag: str | None, revision: str | None = None
) -> Embodiment:
    """What a checkpoint needs from a robot, without fetching its weights."""
    folder = locate(checkpoint, DESCRIPTION_FILES, revision)
    return Transforms.read(folder, Config.read(folder), tag).embodiment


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
    revision: str | None = None,
    weights: bool = True,
) -> Pipeline:
    """Whatever can be refused cheaply is checked before the weights are fetched and read.

    `branches` is the number of CFG branches that must fit. Without `weights` the result is a
    skeleton that has its plan, and only the files' headers are read.
    """
    devices = choose_devices(device)
    dtype = choose_dtype(dtype, devices[0])
    check_runtime(runtime, devices[0])
    folder = locate(checkpoint, DESCRIPTION_FILES, revision)
    config = Config.read(folder)
    transforms = Transforms.read(folder, config, embodiment)
    picture = Stitcher(transforms, config.target_size, framing.layout).network_size
    on_hub = folder != Path(checkpoint).expanduser()
    if on_hub and config.full_size:
        usual = Networks.skeleton(config, Sizes.usual(config), dtype)
        make_plan(runtime, usual, picture, devices, branches)  # Raises if nothing would fit.
    bundled = folder / "tokenizer"
    vocabulary = load_tokenizer(tokenizer or (bundled if bundled.is_dir() else DEFAULT_TOKENIZER))
    if on_hub:  # The folder is named after its commit, which a branch may have left meanwhile.
        folder = locate(checkpoint, (*DESCRIPTION_FILES, *WEIGHT_FILES), revision=folder.name)
    tensors = complete_tensors(folder, config, base, transforms.trained_from)
    networks = fitting_skeleton(config, list_shapes(tensors), dtype)
    pipeline = Pipeline(networks, transforms, vocabulary, framing)
    plan = make_plan(runtime, networks, picture, devices, branches)
    if not weights:
        pipeline.plan = plan
        return pipeline
    for second in devices[1:]:
        source = str(folder), None if base is None else str(base)
        pipeline.peer = Peer(
            Assignment(*source, str(second), str(dtype), pipeline.frame_tokens, plan)
        )
    place(pipeline, tensors, devices[0], plan)
    if pipeline.peer:
        pipeline.peer.connect()
    return pipeline


def place(
    pipeline: Pipeline, tensors: Mapping[str, Stored], device: torch.device, plan: RunPlan
) -> None:
    """Give a pipeline of skeletons its weights."""
    if device.type != "meta":
        plan.log()
        pipeline.slots = Slots(plan.sessions)
    samples = install(pipeline.networks, tensors, device, plan).numpy()
    units = (*pipeline.transforms.state.values(), *pipeline.transforms.action.values())
    pipeline.fingerprint = np.hstack([samples, *(np.r_[u.centre, u.spread] for u in units)])
    pipeline.plan = plan
    # Compiled, each size of a batch would be one more graph to make while the arm moves.
    plain = pipeline.peer is None and plan.compile == "none"
    pipeline.batched = plain and pipeline.frame_tokens <= _FEW_TOKENS
