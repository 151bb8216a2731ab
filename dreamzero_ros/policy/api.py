"""The public Python interface. The package itself uses `Pipeline` and `InferenceSession`."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike

from dreamzero_ros.policy.job import Job, advance
from dreamzero_ros.policy.noise import Noise
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.session import InferenceSession
from dreamzero_ros.policy.warmup import warm_up_shapes
from dreamzero_ros.schema import Chunk, DreamZeroError, Embodiment, Observation, Sampling
from dreamzero_ros.schema.embodiment import Framing
from dreamzero_ros.schema.options import ModelOptions

T = TypeVar("T")


class Session:
    """A sequence of chunks for one robot. `Policy.session` makes one.

    The model assumes one chunk of motion between two steps. A session holds a KV cache from its
    first step until it is reset or closed.
    """

    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def step(
        self, observation: Observation, sampling: Sampling | None = None, noise: Noise | None = None
    ) -> Chunk:
        """Compute the next chunk. `sampling` and `noise` replace the session's for this one."""
        return self._session.step(observation, sampling, noise)

    def steps(
        self, observation: Observation, sampling: Sampling | None = None, noise: Noise | None = None
    ) -> Generator[Chunk | None, None, None]:
        """`step` in pieces: yields None after each pass of the DiT, and at last the chunk.

        Stopping early leaves the session as it was, or needing a restart if this step was one.
        """
        return self._session.steps(observation, sampling, noise)

    def instruct(self, instruction: str | ArrayLike, after_chunks: int = 0) -> int:
        """Change the instruction at once, or after so many more chunks.

        Returns the `instruction_id` of the chunks that follow it. Their observations must have
        no instruction of their own.
        """
        return self._session.instruct(instruction, after_chunks)

    def decode_video(self, *, whole_rollout: bool = False) -> np.ndarray:
        """The last chunk's predicted images, as T×H×W×3 uint8 RGB.

        The whole rollout is the last 16 windows: each one's first frame, then its predictions.
        """
        video = self._session.predicted_video()
        return video.decode_all() if whole_rollout else video.decode_last_chunk()

    def export(self) -> bytes:
        """The session as a safetensors file, for `Policy.import_session`. It holds images."""
        return self._session.export()

    def reset(self) -> None:
        """Start a new episode, and give the KV cache's memory back."""
        self._session.reset()

    def close(self) -> None:
        """Give the memory back for good. Any later step is an error."""
        self._session.close()


class Request(NamedTuple):
    """A session and the arguments of its `step`."""

    session: Session
    observation: Observation
    sampling: Sampling | None = None
    noise: Noise | None = None


class Policy:
    """A model that `from_pretrained` loads. Any number of sessions share its read-only weights."""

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
        compile: str = "auto",
        attention: str = "auto",
        prompt: str | None = None,
        layout: Sequence[Sequence[str]] | None = None,
        quality: str = "auto",
        revision: str | None = None,
    ) -> "Policy":
        """Load a folder or a Hugging Face id. On a GPU it also compiles and warms up.

        Args:
            checkpoint: In the format that DreamZero's training saves.
            device: CUDA by default where there is a GPU. "cuda:0,cuda:1" gives each a CFG branch.
            dtype: float32 or bfloat16; by default the latter on a GPU.
            embodiment: The robot's tag, needed if the checkpoint has several.
            tokenizer: By default the checkpoint's `tokenizer/` folder, or else umT5's.
            base: The Wan folder or DreamZero checkpoint that a LoRA adapter was trained on.
            memory: auto, resident, or savings such as offload+int8+cache8.
            compile: none, blocks, or graphs for CUDA graphs too. auto is graphs on a GPU.
            attention: auto, flash, cudnn, efficient, math or sage.
            prompt: The template of training, with `{instruction}`, for a tag that we do not know.
            layout: The rows of views on the canvas, if training changed them.
            quality: For sessions without a `Sampling`. lossless also forbids quantizing, and
                realtime and fastest pick the fastest kernels.
            revision: A branch, tag or commit of a Hugging Face id.
        """
        options = ModelOptions(
            checkpoint=checkpoint,
            revision=revision,
            base=base,
            tokenizer=tokenizer,
            device=None if device is None else str(device),
            dtype=None if dtype is None else str(dtype),
            memory=memory,
            compile=compile,
            attention=attention,
            quality=quality,
        )
        pipeline = Pipeline.from_options(options, embodiment, Framing(prompt, layout))
        with closing(InferenceSession(pipeline)) as session:
            warm_up_shapes(session)
        return cls(pipeline)

    @property
    def embodiment(self) -> Embodiment:
        """What the model needs from a robot: its views, its state and its actions."""
        return self._pipeline.embodiment

    def session(self, sampling: Sampling | None = None, *, noise: Noise | None = None) -> Session:
        """Begin an episode, with a KV cache of its own.

        `noise`, for the video and for the actions, replaces the noise that is drawn from the seed.
        """
        return Session(InferenceSession(self._pipeline, sampling, noise))

    def import_session(self, data: bytes) -> Session:
        """Go on where `Session.export` left off. The checkpoint must be the same."""
        session = InferenceSession(self._pipeline)
        session.restore(data)
        return Session(session)

    def step_many(self, requests: Sequence[Request]) -> list[Chunk | Exception]:
        """Compute a chunk for each request, batched where that pays.

        A request that fails gives its exception in place of a chunk, and harms no other.
        """
        pipeline = self._pipeline
        sessions = [request.session._session for request in requests]  # noqa: SLF001
        if len({session for session in sessions if session.pipeline is pipeline}) != len(requests):
            raise DreamZeroError("give each request a session of its own, made by this policy")
        jobs = [
            _attempt(session.job, request.observation, request.sampling, request.noise)
            for session, request in zip(sessions, requests, strict=True)
        ]
        while running := [job for job in jobs if isinstance(job, Job) and not job.ended]:
            advance(pipeline, running[: pipeline.batcher.max_jobs])
        return [_attempt(job.finish) if isinstance(job, Job) else job for job in jobs]


def _attempt(function: Callable[..., T], *arguments: Any) -> T | Exception:
    try:
        return function(*arguments)
    except Exception as error:
        return error
