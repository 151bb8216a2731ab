"""How an episode moves on by one chunk: encode, prefill, denoise, de-normalize."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dreamzero_ros.model.device import current, to_device, wait_for
from dreamzero_ros.policy.caches import NegativeBranch, WindowCaches, velocities
from dreamzero_ros.policy.frames import FrameEncoder, Views, choose_canvases, same_pixels
from dreamzero_ros.policy.noise import drawn_noise
from dreamzero_ros.policy.predicted_video import KEPT_WINDOWS, PredictedVideo, WindowLatents
from dreamzero_ros.policy.prompt import Instructions, Prompt
from dreamzero_ros.policy.sampler import VideoAndActions, denoise, final_noise_level
from dreamzero_ros.policy.transforms import Transforms
from dreamzero_ros.policy.window import Window
from dreamzero_ros.runtime.batching import ForwardPass
from dreamzero_ros.schema import Chunk, DreamZeroError, Sampling
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION

if TYPE_CHECKING:
    from dreamzero_ros.policy.policy import Policy

Commit = Callable[[], Chunk]
"""Writes a finished chunk into its episode, and returns it."""
Program = Generator[list[ForwardPass], Any, Commit]
"""The computation of a chunk. It yields the passes that it needs, and is sent their results."""


@dataclass(frozen=True)
class History:
    """What an episode has been told, has seen and has predicted. The KV caches follow from it."""

    instructions: Instructions = field(default_factory=Instructions)
    canvases: Sequence[np.ndarray] = ()
    """The newest four, from which a call that gives other than nine frames is filled up."""
    window: Window | None = None
    """None when the next chunk must restart."""
    predicted: tuple[WindowLatents, ...] = ()
    """The predicted video of the last windows, oldest first."""


class _Encoded(NamedTuple):
    """The newest canvases and the window, with an observation's frames in them."""

    canvases: list[np.ndarray]
    window: Window


class _HeadStart(NamedTuple):
    """What was observed ahead of a chunk. It is used only for the same frames and prompt."""

    frames: Sequence[Views]
    prompt: Prompt
    observed: _Encoded

    def is_for(self, frames: Sequence[Views], prompt: Prompt) -> bool:
        alike = prompt == self.prompt and len(frames) == len(self.frames)
        return alike and all(map(same_pixels, self.frames, frames))


class Episode:
    """All that changes in a session. Only the thread that runs the model may use it."""

    def __init__(self, policy: "Policy") -> None:
        self._policy = policy
        self._encoder = FrameEncoder(policy)
        self._head_start: _HeadStart | None = None
        self._closed = False
        self.history = History()
        self.caches = WindowCaches(policy)
        self.turn = 0
        """Only the job that holds the newest turn may touch the caches."""

    def next_turn(self) -> int:
        """Abandon any job that has started, and return the turn of the next."""
        self.turn += 1
        return self.turn

    def instruct(self, prompt: Prompt, after_chunks: int) -> int:
        """Schedule a new instruction, and return its id."""
        instruction_id = self.history.instructions.schedule(prompt, after_chunks)
        if after_chunks == 0:
            self.next_turn()
        return instruction_id

    def forget(self) -> None:
        """Begin anew. The ids of instructions go on rising."""
        self._encoder.clear()
        self.restore(History(Instructions(self.history.instructions.last_id)))

    def restore(self, history: History) -> None:
        self.history = history
        self._head_start = None
        self.next_turn()

    def close(self) -> None:
        self._closed = True

    def predicted_video(self) -> PredictedVideo:
        if not self.history.predicted:
            raise DreamZeroError("there is no video yet; take a step first")
        return PredictedVideo(self._policy.networks, self.history.predicted)

    @torch.no_grad()
    def prepare(
        self, expected: Sequence[Views], negative: NegativeBranch | None, wanted: Callable[[], bool]
    ) -> None:
        """Do now what the next chunk needs, if its observation begins with these frames.

        It stops within one step of `wanted` turning false, and the chunk goes on from there.
        """
        device = self._policy.device
        with current(device):
            for _ in self._preparations(expected, negative) if wanted() else ():
                wait_for(device)  # Or the host would queue all steps ahead of the chunk.
                if not wanted():
                    return

    def compute(
        self,
        frames: Sequence[Views],
        state: Mapping[str, np.ndarray],
        prompt: Prompt | None,
        negative: NegativeBranch | None,
        sampling: Sampling,
        noise: VideoAndActions | None,
    ) -> Program:
        """The next chunk, from checked inputs. Nothing happens until the generator is started.

        `negative` is None without CFG, and `noise` is the caller's own, on the host.
        """
        if self._closed:
            raise DreamZeroError("this session is closed; make a new one")
        policy = self._policy
        instruction = self.history.instructions.choose(prompt)
        self.caches.reserve()
        canvases, window = self._observe(frames, instruction.prompt)
        branches = yield from self.caches.prefill(window, instruction.prompt, negative)

        network = partial(velocities, branches, window, self._state_tensor(state))
        final_noise = final_noise_level(policy.networks.config, sampling)
        start = self._starting_noise(sampling, noise)
        samples = yield from denoise(network, start, sampling, final_noise)
        chunk = _to_chunk(
            policy.transforms, samples, state, sampling, window, canvases[-1], instruction.id
        )

        def commit() -> Chunk:
            self.history.instructions.count_chunk(instruction)
            predicted = self._with_prediction(window, samples[chunk.steps_ran[-1]].video)
            self.history = History(self.history.instructions, canvases, window, predicted)
            return chunk

        return commit

    def _preparations(
        self, expected: Sequence[Views], negative: NegativeBranch | None
    ) -> Iterator[None]:
        """Yield after each step. With all nine frames, only the denoising is left afterwards."""
        followed = self.history.instructions.current
        if self.history.window is None or followed is None:
            return
        window = self._open_window()
        yield from window.finish_conditioning() if window else self.caches.prefetch_for_restart()
        if expected:
            yield from self._encoder.expect(expected, encode=window is not None)
        if len(expected) == FRAMES_PER_OBSERVATION and self.caches.branches:
            observed = self._observe(expected, followed.prompt)
            self._head_start = _HeadStart(expected, followed.prompt, observed)
            for passes in self.caches.prefill(observed.window, followed.prompt, negative):
                self._policy.batcher.run(passes, self._policy.stage)
            observed.window.condition_prediction(self._policy.noise_shapes.video[1])
            yield

    def _observe(self, frames: Sequence[Views], prompt: Prompt) -> _Encoded:
        """Encode these frames, unless that was done ahead."""
        head_start, self._head_start = self._head_start, None
        if head_start and head_start.is_for(frames, prompt):
            return head_start.observed
        del head_start  # Its window may hold a state of the VAE.
        window = self._open_window()
        followed = self.history.instructions.current
        restarting = window is None or followed is None or followed.prompt != prompt
        newest, nine = choose_canvases(
            self._encoder.stitch, self.history.canvases, frames, restarting
        )
        if window is None or restarting:
            # The VAE's state for the old window is freed before that of the new one is made.
            window = None
            self.history = replace(self.history, window=None)
            self._encoder.clear()
            with self.caches.using_prefetched():
                return _Encoded(newest, Window.begin(self._policy, newest[-1]))
        for _ in window.finish_conditioning():
            pass
        latents = self._encoder.latents(nine)
        self._encoder.clear()
        return _Encoded(newest, window.extended(latents))

    def _open_window(self) -> Window | None:
        """The present window, if it has room for another chunk."""
        window = self.history.window
        return window if window and not window.full else None

    def _state_tensor(self, state: Mapping[str, np.ndarray]) -> Tensor:
        """The normalized state on the device, as 1 × the model's state width."""
        policy = self._policy
        values = policy.transforms.normalize_state(state, policy.networks.config.max_state_dim)
        return to_device(torch.from_numpy(values[None]).to(policy.dtype), policy.device)

    def _starting_noise(self, sampling: Sampling, own: VideoAndActions | None) -> VideoAndActions:
        policy = self._policy
        if own:
            return VideoAndActions(*(to_device(part, policy.device) for part in own))
        seed = int(sampling.seed)
        return drawn_noise(seed, sampling.noise_source, policy.noise_shapes, policy.device)

    def _with_prediction(self, window: Window, latents: Tensor) -> tuple[WindowLatents, ...]:
        """The history's predicted video, with one more chunk's latents at its end."""
        windows = self.history.predicted
        if len(window.observed) == 1:
            first_frame = window.observed[0].float()
            return (*windows, (first_frame, latents))[-KEPT_WINDOWS:]
        return (*windows[:-1], (*windows[-1], latents))


def _to_chunk(
    transforms: Transforms,
    samples: Mapping[int, VideoAndActions],
    state: Mapping[str, np.ndarray],
    sampling: Sampling,
    window: Window,
    canvas: np.ndarray,
    instruction_id: int,
) -> Chunk:
    """De-normalize the last of the sampler's results, and add what `sampling` asks for."""
    videos, actions = zip(*samples.values(), strict=True)
    normalized = _to_numpy(actions[-1][0])
    if not np.isfinite(normalized).all():
        raise DreamZeroError("the model's actions are not finite; check its weights and dtype")
    both = sampling.video and sampling.trajectory
    return Chunk(
        absolute=transforms.absolute_actions(normalized, state),
        anchor=transforms.anchor(state),
        normalized=normalized,
        position=window.start_frame(),
        steps_ran=tuple(samples),
        canvas=canvas.copy(),
        outside_training=transforms.outside_training(state),
        video_latents=_to_numpy(videos[-1][0]) if sampling.video else None,
        instruction_id=instruction_id,
        trajectory=_to_numpy(torch.cat(actions)) if sampling.trajectory else None,
        video_trajectory=_to_numpy(torch.cat(videos)) if both else None,
    )


def _to_numpy(tensor: Tensor) -> np.ndarray:
    if tensor.is_meta:  # Work is being counted: there are shapes and no values.
        return np.zeros(tensor.shape, np.float32)
    return tensor.cpu().numpy().copy()
