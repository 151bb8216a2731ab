"""Models of a given size with random weights, made on their device."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor

from dreamzero_ros.model.config import Config
from dreamzero_ros.model.image_encoder import ImageSizes
from dreamzero_ros.model.loading import stored_shapes
from dreamzero_ros.model.networks import Networks, Sizes
from dreamzero_ros.model.shards import LazyTensor
from dreamzero_ros.model.text_encoder import TextSizes
from dreamzero_ros.model.vae import WAN22_VAE, VaeSizes
from dreamzero_ros.policy.loading import Checkpoint
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.transforms import Normalizer, Transforms
from dreamzero_ros.runtime.planning import RunPlan
from dreamzero_ros.schema import Embodiment
from dreamzero_ros.schema.runtime import Runtime

_TOY = Sizes(TextSizes(64, 32, 2, 16, 64, 1), ImageSizes(16, 2), VaeSizes(2, 2), robot_dim=64)
_WAN22 = Sizes(vae=WAN22_VAE)
_THIN = Sizes(TextSizes(vocabulary=64, layers=1), ImageSizes(layers=2))
# Width, heads, layers and feed-forward of the transformer; the other networks; one view.
_SIZES = {
    "tiny": ((48, 3, 3, 112), _TOY, (32, 64)),
    "small": ((1024, 8, 2, 2752), _TOY, (176, 320)),
    "5b-slice": ((3072, 24, 1, 14336), replace(_TOY, vae=VaeSizes(2, 2, 48)), (160, 320)),
    "5b": ((3072, 24, 30, 14336), _WAN22, (160, 320)),
    "14b-slice": ((5120, 40, 2, 13824), _THIN, (176, 320)),
    "14b": ((5120, 40, 40, 13824), Sizes(), (176, 320)),
}
_VIEWS = ("exterior_1", "exterior_2", "wrist")
_KEYS = {"joint_position": 7, "gripper_position": 1}


def skeleton(size: str, dtype: torch.dtype) -> Checkpoint:
    """A checkpoint of this size for DROID, without any weights."""
    numbers, sizes, view = _SIZES[size]
    wan22 = sizes.vae.wan22
    channels = sizes.vae.channels
    # `small` encodes no grey frames, so that its transformer dominates on a CPU too.
    conditioned = size in ("tiny", "14b-slice", "14b")
    backbone = dict(zip(("dim", "num_heads", "num_layers", "ffn_dim"), numbers, strict=True))
    backbone |= {"in_dim": 36 if conditioned else channels, "out_dim": channels}
    head: dict[str, object] = {
        "diffusion_model_cfg": backbone | {"concat_first_frame_latent": conditioned}
    }
    if wan22:
        head |= {"target_video_height": view[0], "target_video_width": view[1]}
    config = Config.model_validate({"action_head_cfg": {"config": head}})
    resolutions = dict.fromkeys(_VIEWS, (320, 180))
    embodiment = Embodiment("oxe_droid", _VIEWS, resolutions, _KEYS, _KEYS, (), 24, 15, False)
    units = {key: Normalizer("q99", np.zeros(n), np.ones(n)) for key, n in _KEYS.items()}
    # A token for each word and each mark, which is about what umT5's tokenizer gives.
    tokenizer = Tokenizer(models.WordLevel({"<pad>": 0, "</s>": 1, "?": 2}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transforms = Transforms(embodiment, 0.95, view, units, units)
    return Checkpoint(Networks.skeleton(config, sizes, dtype), transforms, tokenizer)


def random_pipeline(
    size: str, device: torch.device, dtype: torch.dtype, runtime: Runtime
) -> Pipeline:
    """A pipeline of this size with random weights, planned for `device`."""
    checkpoint = skeleton(size, dtype)
    return load_random(checkpoint, device, checkpoint.plan(runtime, [device]))


def load_random(checkpoint: Checkpoint, device: torch.device, plan: RunPlan) -> Pipeline:
    """Load a `skeleton` with weights that are drawn on the device."""
    draw = partial(_weight, device=device, dtype=checkpoint.networks.dtype)
    shapes = stored_shapes(checkpoint.networks).items()
    tensors = {
        key: LazyTensor(shape, Path("random"), partial(draw, shape)) for key, shape in shapes
    }
    return Pipeline.from_checkpoint(replace(checkpoint, tensors=tensors), [device], plan)


def _weight(shape: tuple[int, ...], device: torch.device, dtype: torch.dtype) -> Tensor:
    """A random tensor, scaled so that activations are neither infinite nor subnormal."""
    inputs = np.prod(shape[1:]) if len(shape) > 1 else 4
    return torch.randn(shape, device=device, dtype=dtype).mul_(inputs**-0.5)
