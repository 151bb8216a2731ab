"""Reading and checking a checkpoint, up to the point where its weights would be loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import torch
from tokenizers import Tokenizer

from dreamzero_ros.model.config import Config
from dreamzero_ros.model.files import DESCRIPTION_FILES, WEIGHT_FILES, locate
from dreamzero_ros.model.heads import PATCH
from dreamzero_ros.model.loading import choose_devices, choose_dtype, fitting_skeleton, list_shapes
from dreamzero_ros.model.lora import complete_tensors
from dreamzero_ros.model.networks import Networks, Sizes
from dreamzero_ros.model.shards import Stored
from dreamzero_ros.policy.experiment import read_transforms
from dreamzero_ros.policy.prompt import DEFAULT_TOKENIZER, Prompter, load_tokenizer
from dreamzero_ros.policy.transforms import Transforms
from dreamzero_ros.policy.views import Stitcher
from dreamzero_ros.runtime.planning import RunPlan, check_runtime, make_plan
from dreamzero_ros.schema import CheckpointError, Embodiment
from dreamzero_ros.schema.embodiment import Framing
from dreamzero_ros.schema.options import ModelOptions
from dreamzero_ros.schema.runtime import Runtime


@dataclass(frozen=True)
class Checkpoint:
    """All that a checkpoint says, with its networks still a skeleton on the meta device.

    That is enough to check it and to plan its memory. `Policy.from_checkpoint` loads it, once.
    """

    networks: Networks
    transforms: Transforms
    tokenizer: Tokenizer
    framing: Framing = field(default_factory=Framing)
    tensors: Mapping[str, Stored] = field(default_factory=dict)
    """The weights, not yet read, under the keys of a full checkpoint."""
    folder: Path | None = None
    """Where a second GPU's process finds the same weights."""
    base: str | None = None

    def __post_init__(self) -> None:
        height, width = self.stitcher.network_size
        token_side = self.networks.sizes.vae.stride * PATCH
        _ = self.prompter  # Building it checks the template and the tokenizer.
        if height % token_side or width % token_side:
            raise CheckpointError(f"the {width}×{height} picture is no multiple of {token_side}")
        declared = self.networks.config.backbone.frame_seqlen
        if declared and declared < self.frame_tokens:
            # NVIDIA's code would cut its attention short, in a way that nothing here can check.
            raise CheckpointError(
                f"frame_seqlen is {declared} in config.json, but a frame has {self.frame_tokens} "
                "tokens"
            )

    @cached_property
    def stitcher(self) -> Stitcher:
        return Stitcher(self.transforms, self.networks.config.target_size, self.framing.layout)

    @cached_property
    def prompter(self) -> Prompter:
        tag = self.transforms.embodiment.tag
        return Prompter(tag, self.framing.prompt, self.tokenizer, self.networks.sizes.text)

    @property
    def latent_size(self) -> tuple[int, int]:
        """Height and width of a latent frame."""
        height, width = self.stitcher.network_size
        stride = self.networks.sizes.vae.stride
        return height // stride, width // stride

    @property
    def frame_tokens(self) -> int:
        """How many of the DiT's tokens a latent frame takes."""
        height, width = self.latent_size
        return height * width // PATCH**2

    def plan(self, runtime: Runtime, devices: Sequence[torch.device], branches: int = 2) -> RunPlan:
        """How to hold and run it on `devices`, with so many CFG branches. Raises if none fits."""
        return make_plan(runtime, self.networks, self.stitcher.network_size, devices, branches)


def read_embodiment(
    checkpoint: str | Path, tag: str | None, revision: str | None = None
) -> Embodiment:
    """What a checkpoint needs from a robot. Its weights are not fetched."""
    folder = locate(checkpoint, DESCRIPTION_FILES, revision)
    return read_transforms(folder, Config.read(folder), tag).embodiment


def read_checkpoint(
    options: ModelOptions,
    embodiment: str | None = None,
    framing: Framing = Framing(),  # noqa: B008
    branches: int = 2,
) -> Checkpoint:
    """Fetch a checkpoint if need be, and read its description and the headers of its weights.

    Whatever can be refused cheaply is checked before the weights are downloaded. That includes
    whether so many CFG `branches` would fit the device.
    """
    runtime = options.runtime
    devices = choose_devices(options.device)
    dtype = choose_dtype(options.dtype, devices[0])
    check_runtime(runtime, devices[0])
    source = options.checkpoint or ""
    folder = locate(source, DESCRIPTION_FILES, options.revision)
    config = Config.read(folder)
    transforms = read_transforms(folder, config, embodiment)
    canvas_size = Stitcher(transforms, config.target_size, framing.layout).network_size
    on_hub = folder != Path(source).expanduser()
    if on_hub and config.full_size:
        usual = Networks.skeleton(config, Sizes.usual(config), dtype)
        make_plan(runtime, usual, canvas_size, devices, branches)  # Raises if nothing would fit.
    bundled = folder / "tokenizer"
    default_tokenizer = bundled if bundled.is_dir() else DEFAULT_TOKENIZER
    tokenizer = load_tokenizer(options.tokenizer or default_tokenizer)
    if on_hub:  # The folder is named after its commit, which a branch may have left meanwhile.
        folder = locate(source, (*DESCRIPTION_FILES, *WEIGHT_FILES), revision=folder.name)
    tensors = complete_tensors(folder, config, options.base, transforms.trained_from)
    networks = fitting_skeleton(config, list_shapes(tensors), dtype)
    base = None if options.base is None else str(options.base)
    return Checkpoint(networks, transforms, tokenizer, framing, tensors, folder, base)
