"""A loaded checkpoint."""

from pathlib import Path

import torch
from numpy.typing import ArrayLike

from dreamzero_ros.model.adapter import complete_tensors
from dreamzero_ros.model.config import Config
from dreamzero_ros.model.files import DESCRIPTION_FILES, WEIGHT_FILES, locate
from dreamzero_ros.model.loading import (
    choose_device,
    choose_dtype,
    fill,
    fitting_skeleton,
    list_shapes,
)
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.prompt import DEFAULT_TOKENIZER, load_tokenizer
from dreamzero_ros.policy.recipe import Recipe
from dreamzero_ros.policy.session import Session
from dreamzero_ros.schema import Embodiment, Sampling


class Policy:
    """Read-only weights, which any number of sessions share."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    @classmethod
    def from_pretrained(
        cls,
        checkpoint: str | Path,
        device: str | torch.device | None = None,
        dtype: str | torch.dtype | None = None,
        *,
        embodiment: str | None = None,
        tokenizer: str | Path | None = None,
        base: str | Path | None = None,
    ) -> "Policy":
        """Load a folder or a Hugging Face id.

        Args:
            checkpoint: In the format that DreamZero's training saves.
            device: CUDA by default where there is a GPU.
            dtype: float32 or bfloat16; by default the latter on a GPU.
            embodiment: The robot's tag, needed if the checkpoint has several.
            tokenizer: By default the checkpoint's `tokenizer/` folder, or else umT5's.
            base: The Wan folder or DreamZero checkpoint that an adapter was trained on.
        """
        return cls(load_pipeline(checkpoint, device, dtype, embodiment, tokenizer, base))

    @property
    def embodiment(self) -> Embodiment:
        return self._pipeline.recipe.embodiment

    @property
    def device(self) -> torch.device:
        return self._pipeline.networks.device

    @property
    def dtype(self) -> torch.dtype:
        return self._pipeline.networks.dtype

    def session(
        self, sampling: Sampling | None = None, *, noise: tuple[ArrayLike, ArrayLike] | None = None
    ) -> Session:
        """A new episode with a cache of its own.

        `noise`, for the video and for the actions, replaces that drawn from the seed.
        """
        return Session(self._pipeline, sampling or Sampling(), noise)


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
) -> Pipeline:
    """Whatever can be refused cheaply is checked before the weights are fetched and read."""
    device = choose_device(device)
    dtype = choose_dtype(dtype, device)
    folder = locate(checkpoint, DESCRIPTION_FILES)
    config = Config.read(folder)
    recipe = Recipe.read(folder, config, embodiment)
    bundled = folder / "tokenizer"
    vocabulary = load_tokenizer(tokenizer or (bundled if bundled.is_dir() else DEFAULT_TOKENIZER))
    folder = locate(checkpoint, (*DESCRIPTION_FILES, *WEIGHT_FILES))
    tensors = complete_tensors(folder, config, base, recipe.trained_from)
    pipeline = Pipeline(fitting_skeleton(config, list_shapes(tensors), dtype), recipe, vocabulary)
    fill(pipeline.networks, tensors, device)
    return pipeline
