"""A loaded checkpoint."""

from pathlib import Path

import torch
from numpy.typing import ArrayLike

from dreamzero_ros.policy.loading import load_pipeline
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.session import Session
from dreamzero_ros.schema import Embodiment, Sampling
from dreamzero_ros.schema.runtime import Runtime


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
        memory: str = "auto",
        compile: str = "none",
        attention: str = "auto",
    ) -> "Policy":
        """Load a folder or a Hugging Face id.

        Args:
            checkpoint: In the format that DreamZero's training saves.
            device: CUDA by default where there is a GPU. "cuda:0,cuda:1" splits the guidance.
            dtype: float32 or bfloat16; by default the latter on a GPU.
            embodiment: The robot's tag, needed if the checkpoint has several.
            tokenizer: By default the checkpoint's `tokenizer/` folder, or else umT5's.
            base: The Wan folder or DreamZero checkpoint that an adapter was trained on.
            memory: auto, resident, or savings such as offload+int8+cache8.
            compile: none, blocks, or graphs for CUDA graphs on top of compiled blocks.
            attention: auto, flash, cudnn, efficient or math.
        """
        runtime = Runtime(memory, compile, attention)
        return cls(load_pipeline(checkpoint, device, dtype, embodiment, tokenizer, base, runtime))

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
