"""The window of latent frames that the DiT attends to, and the KV caches that are made from it.

A window begins at a restart with one picture, its first frame. Each later chunk adds two latent
frames, until the window is full and the next restart is due.
"""

import weakref
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from dreamzero_ros.model.networks import Networks
from dreamzero_ros.model.vae import PICTURES_PER_LATENT, VideoEncoder
from dreamzero_ros.policy.prompt import Prompt, TextCache
from dreamzero_ros.policy.sampler import VideoAndActions
from dreamzero_ros.runtime.batching import ForwardPass
from dreamzero_ros.runtime.pool import Loan, RunnerPool
from dreamzero_ros.runtime.runners import ImageFeatures, PassInput, Stage

if TYPE_CHECKING:
    from dreamzero_ros.policy.policy import Policy

_MASK_CHANNELS = 4


class Conditioning:
    """Wan's image-to-video conditioning: the latents of the first frame followed by grey pictures.

    Each latent frame is encoded when it is first needed.
    """

    def __init__(self, latents: Iterator[Tensor], length: int) -> None:
        self._latents: Iterator[Tensor] | None = latents
        self._length = length
        self._frames: list[Tensor] = []

    def frames(self, start_frame: int, count: int) -> Tensor:
        """So many latent frames, behind four mask channels that mark the first frame as known."""
        start = min(start_frame, self._length - count)
        while self._latents and len(self._frames) < start + count:
            latent = next(self._latents)
            mask = torch.full_like(latent[:, :_MASK_CHANNELS], float(not self._frames))
            self._frames.append(torch.cat([mask, latent], dim=1))
        if len(self._frames) == self._length:
            self._latents = None  # Frees the VAE's state.
        return torch.cat(self._frames[start : start + count], dim=2)

    def finish(self) -> None:
        """Encode all that is left. The VAE's state, which is large, is then freed."""
        self.frames(self._length - 1, 1)

    def attach(self, latents: Tensor, start_frame: int) -> Tensor:
        """Append the conditioning's channels to batch × channels × frames × height × width."""
        return torch.cat([latents, self.frames(start_frame, latents.shape[2])], dim=1)


def encode_first_frame(
    networks: Networks, picture: Tensor, stage: Stage = nullcontext
) -> tuple[Tensor, Conditioning | None]:
    """The latent of a window's first frame, and its conditioning, which the 5B model lacks."""
    encoder = VideoEncoder(networks.vae)

    def encode(pictures: Tensor) -> Tensor:
        with stage("video encoder"):
            return encoder.push(pictures)

    first = encode(picture)
    config = networks.config
    if not config.backbone.concat_first_frame_latent:
        return first, None
    grey = picture.new_zeros(*picture.shape[:2], PICTURES_PER_LATENT, *picture.shape[3:])
    trained_length = 1 + (config.num_frames - 1) // PICTURES_PER_LATENT
    length = min(trained_length, config.backbone.window_frames)
    # Unlike a generator, `map` can be asked again after an error, such as a lack of memory.
    return first, Conditioning(chain([first], map(encode, repeat(grey))), length)


@dataclass(frozen=True)
class Window:
    """What was observed since the last restart. The far larger KV caches follow from it."""

    first_canvas: np.ndarray
    clip_features: Tensor
    """Those of the first frame: 1 × 257 × width."""
    conditioning: Conditioning | None
    observed: tuple[Tensor, ...]
    """Latents, as 1 × channels × frames × height × width: the first frame's, then each chunk's."""
    max_chunks: int

    @classmethod
    def begin(cls, policy: "Policy", canvas: np.ndarray) -> "Window":
        """Encode the first frame of a new window."""
        networks = policy.networks
        video = policy.stitcher.network_input([canvas], policy.device, policy.dtype)
        with policy.stage("image"):
            clip_features = networks.image_encoder(video[:, :, 0])
        latent, conditioning = encode_first_frame(networks, video, policy.stage)
        max_chunks = networks.config.backbone.window_chunks
        return cls(canvas, clip_features, conditioning, (latent,), max_chunks)

    @property
    def full(self) -> bool:
        return len(self.observed) >= self.max_chunks

    def extended(self, latents: Tensor) -> "Window":
        return replace(self, observed=(*self.observed, latents))

    def finish_conditioning(self) -> None:
        """Call this before more is observed, so that a session holds only one state of the VAE."""
        if self.conditioning:
            self.conditioning.finish()

    def start_frame(self, index: int | None = None) -> int:
        """The latent frame at which `observed[index]` begins, or by default the prediction."""
        return sum(latents.shape[2] for latents in self.observed[:index])

    def conditioned(self, latents: Tensor, start_frame: int) -> Tensor:
        """The DiT's video input for these latents."""
        return self.conditioning.attach(latents, start_frame) if self.conditioning else latents


class Branch:
    """One CFG branch of a session: its runner, and what that runner's caches hold."""

    def __init__(self, loan: Loan) -> None:
        self.runner = loan.runner
        self.prompt = loan.prompt
        self.prefilled = 0
        """How many of the window's `observed` latents are in the KV cache for good."""
        self._clip_features: Tensor | None = None

    def begin(self, prompt: Prompt, image: ImageFeatures, texts: TextCache, stage: Stage) -> None:
        """Read the prompt and the window's first frame, unless both have been read."""
        new_prompt = self.prompt != prompt
        if not new_prompt and self._clip_features is image.features:
            return
        with stage("text" if new_prompt else "image"):
            text = texts.encode(prompt) if new_prompt else None
            # The caches count as empty meanwhile, in case reading fails half way.
            self.prompt = None
            self.prefilled = 0
            self.runner.begin(text, image)
        self.prompt = prompt
        self._clip_features = image.features

    def keep(self, window: Window) -> None:
        self.prefilled = len(window.observed)


class WindowCaches:
    """A session's KV caches: the instruction's branch, and with CFG the negative prompt's.

    Each is borrowed from the policy's pool when it is first needed.
    """

    def __init__(self, policy: "Policy") -> None:
        self._policy = policy
        self.branches: list[Branch] = []
        # A session that is dropped without being closed gives its CUDA graphs back too.
        weakref.finalize(self, _give_back, self.branches, policy.runners)

    @property
    def prefilled(self) -> int:
        """How many prefills it would take to compute the caches again."""
        return max((branch.prefilled for branch in self.branches), default=0)

    def reserve(self) -> None:
        """Take a slot, or raise RefusedError. Whoever has a branch holds one already."""
        if not self.branches:
            self._policy.slots.take(self)

    def release(self) -> None:
        """Give the branches and the slot back. The next chunk prefills all that it needs."""
        _give_back(self.branches, self._policy.runners)
        self._policy.slots.give_back(self)

    @contextmanager
    def lent_out(self) -> Iterator[None]:
        """Let another session use the slot for a while."""
        self.release()
        try:
            yield
        finally:
            self.reserve()

    def prefill(self, window: Window, prompts: Sequence[Prompt]) -> Generator[Any, Any, None]:
        """Yield the prefills that each prompt's branch lacks. Usually that is only the newest."""
        policy = self._policy
        while len(self.branches) < len(prompts):
            self.branches.append(Branch(policy.runners.lend(negative=bool(self.branches))))
        branches = self.branches[: len(prompts)]
        self._begin(window, branches, prompts)
        for index, latents in enumerate(window.observed):
            if behind := [branch for branch in branches if branch.prefilled <= index]:
                start_frame = window.start_frame(index)
                given = PassInput(start_frame, (window.conditioned(latents, start_frame),))
                yield [ForwardPass(branch.runner, given) for branch in behind]

    def velocities(
        self,
        window: Window,
        state: Tensor,
        sample: VideoAndActions,
        timesteps: Tensor,
        guided: bool,
    ) -> Generator[Any, Any, list[VideoAndActions]]:
        """Yield a denoising pass of the instruction's branch, and if `guided` of the other too."""
        start_frame = window.start_frame()
        video = window.conditioned(sample.video.to(state.dtype), start_frame)
        given = PassInput(start_frame, (video, sample.actions.to(state.dtype), state, timesteps))
        branches = self.branches[: 2 if guided else 1]
        results = yield [ForwardPass(branch.runner, given) for branch in branches]
        return [VideoAndActions(video.float(), actions.float()) for video, actions in results]

    def keep(self, window: Window, branches: int) -> None:
        """Note that a chunk was completed, so that its prefills are not repeated."""
        for branch in self.branches[:branches]:
            branch.keep(window)

    def _begin(self, window: Window, branches: Sequence[Branch], prompts: Sequence[Prompt]) -> None:
        policy = self._policy
        image = ImageFeatures(window.clip_features, policy.networks.transformer, policy.stage)
        # In reverse, so that a second GPU is told first, and works meanwhile.
        for branch, prompt in reversed(list(zip(branches, prompts, strict=True))):
            branch.begin(prompt, image, policy.texts, policy.stage)


def _give_back(branches: list[Branch], pool: RunnerPool) -> None:
    for index, branch in enumerate(branches):
        pool.take_back(Loan(branch.runner, branch.prompt), negative=index > 0)
    branches.clear()
