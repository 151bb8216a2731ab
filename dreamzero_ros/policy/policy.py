"""A loaded checkpoint."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch

from dreamzero_ros.policy.job import Job, advance
from dreamzero_ros.policy.loading import load_pipeline
from dreamzero_ros.policy.noise import Noise
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.session import Session
from dreamzero_ros.policy.warmup import meet_every_shape
from dreamzero_ros.schema import Chunk, DreamZeroError, Embodiment, Observation, Sampling
from dreamzero_ros.schema.embodiment import Framing
from dreamzero_ros.schema.runtime import Runtime

T = TypeVar("T")


class Request(NamedTuple):
    """A session and the arguments of its `step`."""

    session: Session
    observation: Observation
    sampling: Sampling | None = None
    noise: Noise | None = None


class Policy:
    """Read-only weights, which any number of sessions share."""

    def __init__(self, pipeline: Pipeline, sampling: Sampling | None = None) -> None:
        self._pipeline = pipeline
        self._sampling = sampling or Sampling()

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
        compile: str = "auto",
        attention: str = "auto",
        prompt: str | None = None,
        layout: Sequence[Sequence[str]] | None = None,
        quality: str = "lossless",
        revision: str | None = None,
    ) -> "Policy":
        """Load a folder or a Hugging Face id. On a GPU it also compiles and warms up.

        Args:
            checkpoint: In the format that DreamZero's training saves.
            device: CUDA by default where there is a GPU. "cuda:0,cuda:1" splits the guidance.
            dtype: float32 or bfloat16; by default the latter on a GPU.
            embodiment: The robot's tag, needed if the checkpoint has several.
            tokenizer: By default the checkpoint's `tokenizer/` folder, or else umT5's.
            base: The Wan folder or DreamZero checkpoint that an adapter was trained on.
            memory: auto, resident, or savings such as offload+int8+cache8.
            compile: none, blocks, or graphs for CUDA graphs too. auto is graphs on a GPU.
            attention: auto, flash, cudnn, efficient, math or sage.
            prompt: The template of training, with `{instruction}`, for a tag that we do not know.
            layout: The rows of views on the stitched picture, if training changed them.
            quality: That of sessions without a `Sampling`. realtime also picks the fastest kernels.
            revision: A branch, tag or commit of a Hugging Face id.
        """
        names = (checkpoint, device, dtype, embodiment, tokenizer, base)
        sampling = Sampling.for_quality(quality)
        runtime = Runtime(memory, compile, attention, realtime=quality == "realtime")
        framing = Framing(prompt, layout)
        pipeline = load_pipeline(*names, runtime, framing=framing, revision=revision)
        policy = cls(pipeline, sampling)
        with policy.session() as session:
            meet_every_shape(pipeline, session, sampling)
        return policy

    @property
    def embodiment(self) -> Embodiment:
        return self._pipeline.transforms.embodiment

    @property
    def device(self) -> torch.device:
        return self._pipeline.networks.device

    @property
    def dtype(self) -> torch.dtype:
        return self._pipeline.networks.dtype

    def session(self, sampling: Sampling | None = None, *, noise: Noise | None = None) -> Session:
        """A new episode with a cache of its own.

        `noise`, for the video and for the actions, replaces that drawn from the seed.
        """
        return Session(self._pipeline, sampling or self._sampling, noise)

    def import_session(self, data: bytes) -> Session:
        """Go on where `Session.export` left off, with the same checkpoint."""
        session = self.session()
        session._import(data)
        return session

    def step_many(self, requests: Sequence[Request]) -> list[Chunk | Exception]:
        """A step of each session, batched where that pays.

        A request that fails gives its exception in place of a chunk, and harms no other.
        """
        sessions = {r.session for r in requests if r.session._pipeline is self._pipeline}
        if len(sessions) != len(requests):
            raise DreamZeroError("give each request a session of its own, made by this policy")
        jobs = [_attempt(request.session._job, *request[1:]) for request in requests]
        while running := [job for job in jobs if isinstance(job, Job) and not job.ended]:
            advance(self._pipeline, running[: self._pipeline.batch_size])
        return [_attempt(job.finish) if isinstance(job, Job) else job for job in jobs]


def _attempt(work: Callable[..., T], *arguments: object) -> T | Exception:
    try:
        return work(*arguments)
    except Exception as error:
        return error
