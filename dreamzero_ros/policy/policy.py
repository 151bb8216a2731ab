"""A checkpoint that is loaded on its device."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from dreamzero_ros.model.loading import choose_devices
from dreamzero_ros.model.networks import Networks
from dreamzero_ros.policy.job import Job, advance
from dreamzero_ros.policy.loading import Checkpoint, check_before_download, read_checkpoint
from dreamzero_ros.policy.noise import Noise, NoiseShapes
from dreamzero_ros.policy.prompt import Prompter, TextCache
from dreamzero_ros.policy.session import Request, Session
from dreamzero_ros.policy.transforms import Transforms
from dreamzero_ros.policy.views import Stitcher
from dreamzero_ros.policy.warmup import meet_every_shape
from dreamzero_ros.runtime.batching import Batcher
from dreamzero_ros.runtime.peer import Assignment, Peer
from dreamzero_ros.runtime.placement import install
from dreamzero_ros.runtime.planning import RunPlan
from dreamzero_ros.runtime.pool import RunnerPool, Slots
from dreamzero_ros.runtime.runners import Stage
from dreamzero_ros.schema import Chunk, DreamZeroError, Embodiment, Sampling
from dreamzero_ros.schema.embodiment import Framing
from dreamzero_ros.schema.options import ModelOptions

_FEW_TOKENS = 256
"""With more tokens in a frame, one CFG branch fills the device, and batching gains nothing."""


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """A loaded model, whose read-only weights any number of sessions share.

    Make one with `from_pretrained`. Of its fields, only the first three are public.
    """

    embodiment: Embodiment
    device: torch.device
    dtype: torch.dtype

    networks: Networks
    transforms: Transforms
    stitcher: Stitcher
    prompter: Prompter
    texts: TextCache
    noise_shapes: NoiseShapes
    fingerprint: np.ndarray
    """Numbers that tell this checkpoint from any other. Exported sessions hold them."""
    digest: str
    """A hash of every weight, and of how inputs and actions are transformed."""
    plan: RunPlan
    batcher: Batcher
    runners: RunnerPool
    slots: Slots
    sampling: Sampling = field(default_factory=Sampling)
    """The settings of sessions that are given none."""
    stage: Stage = nullcontext
    """It wraps each stage of a chunk, and does nothing unless the policy is being measured."""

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
        sampling = Sampling.for_quality(quality)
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
        policy = cls.from_options(options, embodiment, Framing(prompt, layout))
        with policy.session() as session:
            meet_every_shape(session, sampling)
        return policy

    @classmethod
    def from_options(
        cls,
        options: ModelOptions,
        embodiment: str | None = None,
        framing: Framing = Framing(),  # noqa: B008
        branches: int = 2,
    ) -> "Policy":
        """Load without warming up, leaving room for so many CFG branches. It is internal."""
        sampling = options.sampling
        check_before_download(options, embodiment, framing, branches)
        checkpoint = read_checkpoint(options, embodiment, framing)
        devices = choose_devices(options.device)
        plan = checkpoint.plan(options.runtime, devices, branches)
        return cls.from_checkpoint(checkpoint, devices, plan, sampling)

    @classmethod
    def from_checkpoint(
        cls,
        checkpoint: Checkpoint,
        devices: Sequence[torch.device],
        plan: RunPlan,
        sampling: Sampling = Sampling(),  # noqa: B008
    ) -> "Policy":
        """Read a checkpoint's weights onto one device or two, as `plan` says. It is internal."""
        networks = checkpoint.networks
        # The second GPU's process starts first, so that both load at the same time.
        peer = _start_peer(checkpoint, devices[1], plan) if len(devices) > 1 else None
        if devices[0].type != "meta":
            plan.log()
        marks = install(networks, checkpoint.tensors, devices[0], plan)
        if peer:
            peer.connect()
        # Compiled, each size of a batch would be one more graph to make while the arm moves.
        batched = not peer and plan.compile == "none" and checkpoint.frame_tokens <= _FEW_TOKENS
        config = networks.config
        latent_frames = (config.backbone.out_dim, config.backbone.num_frame_per_block)
        return cls(
            embodiment=checkpoint.transforms.embodiment,
            device=networks.device,
            dtype=networks.dtype,
            networks=networks,
            transforms=checkpoint.transforms,
            stitcher=checkpoint.stitcher,
            prompter=checkpoint.prompter,
            texts=TextCache(networks),
            noise_shapes=NoiseShapes(
                video=(*latent_frames, *checkpoint.latent_size),
                actions=(config.action_horizon, config.action_dim),
            ),
            fingerprint=np.hstack([marks.samples.numpy(), checkpoint.transforms.statistics()]),
            digest=checkpoint.digest(marks.checksums),
            plan=plan,
            batcher=Batcher(networks.transformer, plan.attention, batched),
            runners=RunnerPool(networks.transformer, checkpoint.frame_tokens, plan, peer),
            slots=Slots(plan.sessions),
            sampling=sampling,
        )

    def session(self, sampling: Sampling | None = None, *, noise: Noise | None = None) -> Session:
        """Begin an episode, with a KV cache of its own.

        `noise`, for the video and for the actions, replaces the noise that is drawn from the seed.
        """
        return Session(self, sampling or self.sampling, noise)

    def import_session(self, data: bytes) -> Session:
        """Go on where `Session.export` left off. The checkpoint must be the same."""
        session = self.session()
        session.restore(data)
        return session

    def step_many(self, requests: Sequence[Request]) -> list[Chunk | Exception]:
        """Compute a chunk for each request, batched where that pays.

        A request that fails gives its exception in place of a chunk, and harms no other.
        """
        sessions = {request.session for request in requests if request.session.policy is self}
        if len(sessions) != len(requests):
            raise DreamZeroError("give each request a session of its own, made by this policy")
        jobs = [_try_to_start(request) for request in requests]
        while running := [job for job in jobs if isinstance(job, Job) and not job.ended]:
            advance(self, running[: self.batcher.max_jobs])
        return [_try_to_finish(job) if isinstance(job, Job) else job for job in jobs]


def _start_peer(checkpoint: Checkpoint, device: torch.device, plan: RunPlan) -> Peer:
    assignment = Assignment(
        folder=str(checkpoint.folder),
        base=checkpoint.base,
        device=str(device),
        dtype=str(checkpoint.networks.dtype),
        frame_tokens=checkpoint.frame_tokens,
        plan=plan,
    )
    return Peer(assignment)


def _try_to_start(request: Request) -> Job | Exception:
    try:
        return request.session.job(request.observation, request.sampling, request.noise)
    except Exception as error:
        return error


def _try_to_finish(job: Job) -> Chunk | Exception:
    try:
        return job.finish()
    except Exception as error:
        return error
