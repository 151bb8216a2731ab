"""LoRA adapters, which are merged into their base while it is read."""

import pickle
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from dreamzero_ros.model.config import Config
from dreamzero_ros.model.files import WEIGHT_FILES, check_file, locate, newest_step
from dreamzero_ros.model.networks import CLIP, TEXT, TRANSFORMER, VAE
from dreamzero_ros.model.shards import LazyTensor, list_tensors
from dreamzero_ros.schema.errors import CheckpointError

BASE_TOKENIZERS = ("tokenizer", "google/umt5-xxl")
"""Where a DreamZero checkpoint keeps its tokenizer, and where a Wan model does."""

_ADAPTED = TRANSFORMER + "base_model.model."
_DOWN = ".lora_A.default.weight"
_UP = ".lora_B.default.weight"
_WAN_TRANSFORMER = "diffusion_pytorch_model"
_WAN_PARTS = {TEXT: "models_t5_*.pth", CLIP: "models_clip_*.pth", VAE: "Wan2.*_VAE.pth"}


def is_adapter(folder: Path) -> bool:
    """Whether a checkpoint holds only what LoRA training changed, and so needs a base."""
    keys = list_tensors(folder)
    adapted = any(key.endswith(_DOWN) for key in keys)
    return adapted and not any(key.startswith((TEXT, VAE)) for key in keys)


def locate_base(base: str | Path, fetch: bool = True) -> Path:
    """The folder of a DreamZero checkpoint or a Wan model, with its tokenizer if it has one."""
    tokenizers = [f"{name}/tokenizer.json" for name in BASE_TOKENIZERS]
    files = (*WEIGHT_FILES, f"{_WAN_TRANSFORMER}*", *_WAN_PARTS.values(), *tokenizers)
    return newest_step(locate(base, files, fetch=fetch))


def complete_tensors(
    folder: Path, config: Config, base: str | Path | None, trained_from: str | None
) -> dict[str, LazyTensor]:
    """A checkpoint's tensors under the keys of a full one, whichever way it was saved.

    `trained_from` is the DreamZero checkpoint that training started from, if it was not Wan.
    """
    tensors = {
        key.replace(_ADAPTED, TRANSFORMER).replace(".base_layer.", "."): stored
        for key, stored in list_tensors(folder).items()
    }
    if is_adapter(folder):
        tensors = _base_tensors(folder, base, trained_from) | tensors
    elif base is not None:
        raise CheckpointError(f"{folder} holds all its weights, so it takes no base; remove it")
    for key in [key for key in tensors if key.endswith(_DOWN)]:
        _merge(tensors, key.removesuffix(_DOWN), config)
    return tensors


def _base_tensors(
    adapter: Path, base: str | Path | None, trained_from: str | None
) -> dict[str, LazyTensor]:
    """List the tensors of an adapter's base: a DreamZero checkpoint, or a Wan model's folder."""
    origin = f"the DreamZero checkpoint {trained_from}" if trained_from else "a Wan model"
    if base is None:
        raise CheckpointError(f"{adapter} is an adapter trained on {origin}; give that as base")
    folder = locate_base(base)
    if not any(folder.glob(f"{_WAN_TRANSFORMER}*")):
        return list_tensors(folder)
    if trained_from:
        raise CheckpointError(
            f"{adapter} was trained on {origin}, but {base} is a Wan model; give the former as base"
        )
    tensors = {TRANSFORMER + k: v for k, v in list_tensors(folder, _WAN_TRANSFORMER).items()}
    if not any(".k_img." in key for key in tensors):
        # The trainer starts these layers at random, keeps them frozen, and does not save them.
        raise CheckpointError(
            f"{base} has no image attention, as with Wan2.2's 5B model, and {adapter} does not "
            "hold those layers either; train with save_lora_only=false, or give as base the "
            "DreamZero checkpoint that has them"
        )
    for prefix, pattern in _WAN_PARTS.items():
        part = _list_pth(next(folder.glob(pattern), folder / pattern))
        tensors |= {prefix + k: v for k, v in part.items() if not k.startswith("textual.")}
    return tensors


def _list_pth(path: Path) -> dict[str, LazyTensor]:
    check_file(path)
    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        return {key: LazyTensor(tuple(x.shape), path, x.detach) for key, x in tensors.items()}
    except (RuntimeError, OSError, AttributeError, pickle.UnpicklingError) as error:
        raise CheckpointError(f"{path} is damaged, or holds more than tensors: {error}") from error


def _merge(tensors: dict[str, LazyTensor], layer: str, config: Config) -> None:
    """Replace a layer's weight and its two LoRA matrices by one tensor that is merged when read."""
    if config.lora_rank is None or config.lora_alpha is None:
        raise CheckpointError("the checkpoint has an adapter, but no lora_rank and lora_alpha")
    for key in (layer + _UP, layer + ".weight"):
        if key not in tensors:
            raise CheckpointError(f"the adapter's {layer + _DOWN} needs {key}, which is missing")
    down = tensors.pop(layer + _DOWN)
    up = tensors.pop(layer + _UP)
    weight = tensors[layer + ".weight"]
    rank = config.lora_rank
    if (up.shape, down.shape) != ((*weight.shape[:1], rank), (rank, *weight.shape[1:])):
        raise CheckpointError(
            f"the adapter of {layer} is {list(up.shape)} × {list(down.shape)}, which does not fit "
            f"rank {rank} and the base's {list(weight.shape)}; give the base it was trained on"
        )
    read = partial(_merged, weight, up, down, config.lora_alpha / rank)
    tensors[layer + ".weight"] = LazyTensor(weight.shape, weight.file, read, (weight, up, down))


def _merged(weight: LazyTensor, up: LazyTensor, down: LazyTensor, scale: float) -> Tensor:
    return torch.addmm(weight.read().float(), up.read().float(), down.read().float(), alpha=scale)
