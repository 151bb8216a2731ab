"""Reading and checking a checkpoint, up to the point where its weights would be loaded."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

import torch
from tokenizers import Tokenizer

from dreamzero_ros.model.config import Config
from dreamzero_ros.model.driver import why_no_gpu
from dreamzero_ros.model.files import (
    DESCRIPTION_FILES,
    WEIGHT_FILES,
    is_folder,
    locate,
    newest_step,
)
from dreamzero_ros.model.heads import PATCH
from dreamzero_ros.model.loading import checked_skeleton, choose_devices, choose_dtype, list_shapes
from dreamzero_ros.model.lora import BASE_TOKENIZERS, complete_tensors, is_adapter, locate_base
from dreamzero_ros.model.networks import Networks, Sizes
from dreamzero_ros.model.shards import LazyTensor
from dreamzero_ros.policy.experiment import Experiment
from dreamzero_ros.policy.prompt import DEFAULT_TOKENIZER, Prompter, load_tokenizer
from dreamzero_ros.policy.sampler import check_sampling
from dreamzero_ros.policy.transforms import Transforms
from dreamzero_ros.policy.views import Stitcher
from dreamzero_ros.runtime.planning import RunPlan, check_runtime, make_plan
from dreamzero_ros.schema import CheckpointError, DreamZeroError
from dreamzero_ros.schema.embodiment import Framing
from dreamzero_ros.schema.fingerprints import digest
from dreamzero_ros.schema.options import ModelOptions
from dreamzero_ros.schema.runtime import Runtime

_log = logging.getLogger("dreamzero_ros")


@dataclass(frozen=True)
class Checkpoint:
    """All that a checkpoint says, with its networks still a skeleton on the meta device.

    That is enough to check it and to plan its memory. `Pipeline.from_checkpoint` loads it, once.
    """

    networks: Networks
    transforms: Transforms
    tokenizer: Tokenizer
    framing: Framing = field(default_factory=Framing)
    tensors: Mapping[str, LazyTensor] = field(default_factory=dict)
    """The weights, not yet read, under the keys of a full checkpoint."""
    folder: Path | None = None
    """Where a second GPU's process finds the same weights."""
    base: str | None = None

    def __post_init__(self) -> None:
        height, width = self.stitcher.network_size
        token_side = self.networks.sizes.vae.stride * PATCH
        _ = self.prompter  # Building it checks the template and the tokenizer.
        if height % token_side or width % token_side:
            raise CheckpointError(f"the {width}×{height} image is no multiple of {token_side}")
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

    def digest(self, checksums: Mapping[str, list[int]]) -> str:
        """A hash of all in it that decides a chunk, given the checksums of its tensors."""
        transforms = self.transforms
        normalizers = (*transforms.state.values(), *transforms.action.values())
        return digest(
            sorted(checksums.items()),
            self.networks.config.model_dump(exclude_defaults=True),
            asdict(transforms.embodiment),
            [transforms.statistics().tolist(), [each.kind for each in normalizers]],
            [transforms.crop_scale, transforms.view_size, self.stitcher.layout],
            # The tokenizer shows in what it makes of the long negative prompt.
            [self.prompter.template, self.prompter.negative],
        )

    def plan(self, runtime: Runtime, devices: Sequence[torch.device], branches: int = 2) -> RunPlan:
        """How to hold and run it on `devices`, with so many CFG branches. Raises if none fits."""
        return make_plan(runtime, self.networks, self.stitcher.network_size, devices, branches)


def read_transforms(
    checkpoint: str | Path, tag: str | None, revision: str | None = None
) -> Transforms:
    """What a checkpoint needs from a robot, and its statistics. Its weights are not fetched."""
    folder = newest_step(locate(checkpoint, DESCRIPTION_FILES, revision))
    config = Config.read(folder)
    return Experiment(folder).transforms(config, tag)


def check_before_download(
    options: ModelOptions, embodiment: str | None, framing: Framing, branches: int
) -> RunPlan | None:
    """Refuse options that could not run with so many CFG branches, without fetching a weight.

    Returns the plan that a full-size model on Hugging Face is expected to get. Any other can be
    planned from its own tensors.
    """
    devices = choose_devices(options.device)
    check_runtime(options.runtime, devices[0])
    check_sampling(options.sampling, devices[0], two_devices=len(devices) > 1)
    sources = [options.checkpoint or "", *filter(None, [options.base])]
    if all(map(is_folder, sources)):
        return None
    folder = newest_step(locate(sources[0], DESCRIPTION_FILES, options.revision))
    config = Config.read(folder)
    if not config.full_size:
        return None
    if devices[0].type == "cpu" and options.device in (None, "auto"):
        raise DreamZeroError(f"{sources[0]} needs a CUDA GPU, but {why_no_gpu()}")
    transforms = Experiment(folder).transforms(config, embodiment)
    canvas_size = Stitcher(transforms, config.target_size, framing.layout).network_size
    skeleton = Networks.skeleton(
        config, Sizes.default_for(config), choose_dtype(options.dtype, devices[0])
    )
    return make_plan(options.runtime, skeleton, canvas_size, devices, branches)


def read_checkpoint(
    options: ModelOptions,
    embodiment: str | None = None,
    framing: Framing = Framing(),  # noqa: B008
    fetch: bool = True,
) -> Checkpoint:
    """Read a checkpoint's description, and the headers of its weights.

    Those are downloaded last, and without `fetch` they raise `NotDownloadedError` instead.
    """
    dtype = choose_dtype(options.dtype, choose_devices(options.device)[0])
    source = options.checkpoint or ""
    given = locate(source, DESCRIPTION_FILES, options.revision)
    folder = newest_step(given)
    if folder != given:
        _log.info(f"using {folder}, the run's last complete checkpoint")
    config = Config.read(folder)
    experiment = Experiment(folder)
    transforms = experiment.transforms(config, embodiment)
    Stitcher(transforms, config.target_size, framing.layout)  # It may refuse the layout.
    tokenizer = load_tokenizer(options.tokenizer) if options.tokenizer else None
    if not is_folder(source):
        # The folder is named after its commit, which a branch may have left meanwhile.
        folder = locate(source, (*DESCRIPTION_FILES, *WEIGHT_FILES), folder.name, fetch)
    base = options.base
    if base is None and is_adapter(folder) and (base := experiment.base_folder()):
        _log.info(f"using {base} as base, which conf.yaml says that training started from")
    if base is not None and not fetch and is_adapter(folder):
        base = locate_base(base, fetch)
    tensors = complete_tensors(folder, config, base, experiment.trained_from)
    tokenizer = tokenizer or load_tokenizer(_find_tokenizer(folder, experiment, base))
    networks = checked_skeleton(config, list_shapes(tensors), dtype)
    base = None if base is None else str(base)
    return Checkpoint(networks, transforms, tokenizer, framing, tensors, folder, base)


def _find_tokenizer(folder: Path, experiment: Experiment, base: str | Path | None) -> str | Path:
    """The checkpoint's own tokenizer, or training's, or the base's, or else umT5's on the Hub."""
    if (folder / "tokenizer").is_dir():
        return folder / "tokenizer"
    places = [experiment.tokenizer_folder()]
    if base is not None:
        places += [locate_base(base) / name for name in BASE_TOKENIZERS]
    usable = (place for place in places if place and (place / "tokenizer.json").is_file())
    return next(usable, DEFAULT_TOKENIZER)
