"""How a session moves on by one chunk: encode, prefill, denoise, de-normalize."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dreamzero_ros.model.device import device_guard, synchronize, to_device
from dreamzero_ros.policy import export
from dreamzero_ros.policy.caches import WindowCaches, velocities
from dreamzero_ros.policy.frames import FrameEncoder, Views, checked_frames, same_pixels
from dreamzero_ros.policy.history import History, Instructions
from dreamzero_ros.policy.job import ChunkCoroutine, Job, advance
from dreamzero_ros.policy.noise import Noise, checked_noise, drawn_noise
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.predicted_video import PredictedVideo
from dreamzero_ros.policy.prompt import Prompt
from dreamzero_ros.policy.sampler import VideoAndActions, denoise, final_noise_level
from dreamzero_ros.policy.surprise import surprise
from dreamzero_ros.policy.transforms import Transforms
from dreamzero_ros.policy.window import Window
from dreamzero_ros.schema import Chunk, DreamZeroError, Observation, Sampling
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION


class _Encoded(NamedTuple):
    """An observation's frames and prompt, and the newest canvases and window that they lead to."""

    frames: Sequence[Views]
    prompt: Prompt
    canvases: list[np.ndarray]
    window: Window

    def is_for(self, frames: Sequence[Views], prompt: Prompt) -> bool:
        alike = prompt == self.prompt and len(frames) == len(self.frames)
        return alike and all(map(same_pixels, self.frames, frames))


class InferenceSession:
    """All that changes while a pipeline drives one robot. The public `Session` wraps one.

    Only the thread that runs the model may call its methods, apart from `job`.
    """

    def __init__(
        self, pipeline: Pipeline, sampling: Sampling | None = None, noise: Noise | None = None
    ) -> None:
        self.pipeline = pipeline
        self.sampling = sampling or pipeline.sampling
        if pipeline.runners.peer and self.sampling.guidance == 1:
            raise DreamZeroError("a second device has nothing to do at guidance 1; give only one")
        pipeline.check_sampling(self.sampling)
        self.history = History()
        self.caches = WindowCaches(pipeline)
        self._noise = None if noise is None else checked_noise(noise, pipeline.noise_shapes)
        self._encoder = FrameEncoder(pipeline)
        self._head_start: _Encoded | None = None
        self._closed = False

    def job(
        self, observation: Observation, sampling: Sampling | None = None, noise: Noise | None = None
    ) -> Job:
        """Check the inputs of a chunk, and return the job that computes it.

        Any thread may call this. It uses no GPU, and the history is not read until the job starts.
        """
        pipeline = self.pipeline
        sampling = sampling or self.sampling
        pipeline.check_sampling(sampling)
        frames = checked_frames(observation, pipeline.embodiment)
        state = pipeline.transforms.checked_state(observation.state)
        text = observation.instruction
        prompt = None if text is None else pipeline.prompter.instruction(text)
        # The session's own noise stands for its seed, so a step with another seed draws anew.
        own_noise = self._noise if sampling.seed == self.sampling.seed else None
        if noise is not None:
            own_noise = checked_noise(noise, pipeline.noise_shapes)
        return Job(self._compute(frames, state, prompt, sampling, own_noise), self.caches)

    def steps(
        self, observation: Observation, sampling: Sampling | None = None, noise: Noise | None = None
    ) -> Generator[Chunk | None, None, None]:
        """Drive a job in this thread: yield None after each pass, and at last the chunk."""
        job = self.job(observation, sampling, noise)
        while not job.ended:
            advance(self.pipeline, [job])
            if not job.error:
                yield None
        yield job.finish()

    def step(
        self, observation: Observation, sampling: Sampling | None = None, noise: Noise | None = None
    ) -> Chunk:
        *_, chunk = self.steps(observation, sampling, noise)
        assert chunk is not None
        return chunk

    @torch.no_grad()
    def prepare(
        self, expected: Sequence[Views] = (), wanted: Callable[[], bool] = lambda: True
    ) -> None:
        """Do now what the next chunk needs, if its observation begins with these frames.

        It stops within one step of `wanted` turning false, and the chunk goes on from there.
        """
        device = self.pipeline.device
        with device_guard(device):
            for _ in self._preparations(expected) if wanted() else ():
                synchronize(device)  # Or the host would queue all steps ahead of the chunk.
                if not wanted():
                    return

    def instruct(self, instruction: object, after_chunks: int = 0) -> int:
        """Schedule a new instruction, and return its id."""
        prompt = self.pipeline.prompter.instruction(instruction)
        instruction_id = self.history.instructions.schedule(prompt, after_chunks)
        if after_chunks == 0:
            self.caches.next_generation()
        return instruction_id

    def predicted_video(self) -> PredictedVideo:
        if not self.history.predicted:
            raise DreamZeroError("there is no video yet; take a step first")
        return PredictedVideo(self.pipeline.networks, self.history.predicted)

    def export(self) -> bytes:
        return export.write(self.pipeline, self.history, self.sampling, self._noise)

    def restore(self, data: bytes) -> None:
        """Go on from an `export`. A file that is refused leaves the session as it was."""
        history, self.sampling, self._noise = export.read(self.pipeline, data)
        self._replace_history(history)

    def new_episode(self) -> None:
        """Forget the history. The KV caches stay allocated, and instruction ids go on rising."""
        self._encoder.clear()
        self._replace_history(History(Instructions(self.history.instructions.last_id)))

    def reset(self) -> None:
        self.new_episode()
        self.caches.release()

    def close(self) -> None:
        self.reset()
        self._closed = True

    def _compute(
        self,
        frames: Sequence[Views],
        state: Mapping[str, np.ndarray],
        prompt: Prompt | None,
        sampling: Sampling,
        noise: VideoAndActions | None,
    ) -> ChunkCoroutine:
        """The next chunk, from checked inputs. Nothing happens until the generator is started.

        `noise` is the caller's own, on the host.
        """
        if self._closed:
            raise DreamZeroError("this session is closed; make a new one")
        pipeline = self.pipeline
        instruction = self.history.instructions.choose(prompt)
        self.caches.reserve()
        *_, canvases, window = self._encode(frames, instruction.prompt)
        branches = yield from self.caches.prefill(window, instruction.prompt, sampling)

        network = partial(velocities, branches, window, _state_tensor(pipeline, state))
        final_noise = final_noise_level(pipeline.networks.config, sampling)
        start = _starting_noise(pipeline, sampling, noise)
        samples = yield from denoise(network, start, sampling, final_noise)
        distance = None
        if len(window.observed) > 1:
            distance = surprise(self.history.predicted[-1][-1], window.observed[-1])
        chunk = _to_chunk(
            pipeline.transforms,
            samples,
            state,
            sampling,
            window,
            canvases[-1],
            instruction.id,
            distance,
        )

        def commit() -> tuple[Chunk, PredictedVideo]:
            self.history.instructions.count_chunk(instruction)
            video = samples[chunk.steps_ran[-1]].video
            self.history = self.history.extended(canvases, window, video)
            return chunk, self.predicted_video()

        return commit

    def _preparations(self, expected: Sequence[Views]) -> Iterator[None]:
        """Yield after each step. With all nine frames, only the denoising is left afterwards."""
        followed = self.history.instructions.current
        if self.history.window is None or followed is None:
            return
        window = self._open_window()
        yield from window.finish_conditioning() if window else self.caches.prefetch_for_restart()
        if expected:
            yield from self._encoder.expect(expected, encode=window is not None)
        if len(expected) == FRAMES_PER_OBSERVATION and self.caches.branches:
            self._head_start = encoded = self._encode(expected, followed.prompt)
            for passes in self.caches.prefill(encoded.window, followed.prompt, self.sampling):
                self.pipeline.batcher.run(passes, self.pipeline.stage)
            encoded.window.condition_prediction(self.pipeline.noise_shapes.video[1])
            yield

    def _encode(self, frames: Sequence[Views], prompt: Prompt) -> _Encoded:
        """Encode these frames, unless that was done ahead."""
        head_start, self._head_start = self._head_start, None
        if head_start and head_start.is_for(frames, prompt):
            return head_start
        del head_start  # Its window may hold a state of the VAE.
        window = self._open_window()
        followed = self.history.instructions.current
        restarting = window is None or followed is None or followed.prompt != prompt
        newest, nine = self._encoder.choose_canvases(self.history.canvases, frames, restarting)
        if window is None or restarting:
            # The VAE's state for the old window is freed before that of the new one is made.
            window = None
            self.history = replace(self.history, window=None)
            self._encoder.clear()
            with self.caches.using_prefetched():
                return _Encoded(frames, prompt, newest, Window.begin(self.pipeline, newest[-1]))
        for _ in window.finish_conditioning():
            pass
        latents = self._encoder.latents(nine)
        self._encoder.clear()
        return _Encoded(frames, prompt, newest, window.extended(latents))

    def _open_window(self) -> Window | None:
        """The present window, if it has room for another chunk."""
        window = self.history.window
        return window if window and not window.full else None

    def _replace_history(self, history: History) -> None:
        self.history = history
        self._head_start = None
        self.caches.next_generation()


def _state_tensor(pipeline: Pipeline, state: Mapping[str, np.ndarray]) -> Tensor:
    """The normalized state on the device, as 1 × the model's state width."""
    values = pipeline.transforms.normalize_state(state, pipeline.networks.config.max_state_dim)
    return to_device(torch.from_numpy(values[None]).to(pipeline.dtype), pipeline.device)


def _starting_noise(
    pipeline: Pipeline, sampling: Sampling, own: VideoAndActions | None
) -> VideoAndActions:
    if own:
        return VideoAndActions(*(to_device(part, pipeline.device) for part in own))
    seed = int(sampling.seed)
    return drawn_noise(seed, sampling.noise_source, pipeline.noise_shapes, pipeline.device)


def _to_chunk(
    transforms: Transforms,
    samples: Mapping[int, VideoAndActions],
    state: Mapping[str, np.ndarray],
    sampling: Sampling,
    window: Window,
    canvas: np.ndarray,
    instruction_id: int,
    distance: Tensor | None,
) -> Chunk:
    """De-normalize the last of the sampler's results, and add what `sampling` asks for."""
    videos, actions = zip(*samples.values(), strict=True)
    normalized, surprised = _read_together(actions[-1][0], distance)
    if not np.isfinite(normalized).all():
        raise DreamZeroError("the model's actions are not finite; check its weights and dtype")
    both = sampling.video and sampling.trajectory
    return Chunk(
        absolute=transforms.absolute_actions(normalized, state),
        anchor=transforms.embodiment.anchor(state),
        restarted=len(window.observed) == 1,
        normalized=normalized,
        position=window.start_frame(),
        steps_ran=tuple(samples),
        canvas=canvas.copy(),
        surprise=surprised,
        outside_training=transforms.outside_training(state),
        video_latents=_to_numpy(videos[-1][0]) if sampling.video else None,
        instruction_id=instruction_id,
        trajectory=_to_numpy(torch.cat(actions)) if sampling.trajectory else None,
        video_trajectory=_to_numpy(torch.cat(videos)) if both else None,
    )


def _read_together(actions: Tensor, distance: Tensor | None) -> tuple[np.ndarray, float | None]:
    """In one copy, since each copy makes the host wait for the device."""
    if distance is None:
        return _to_numpy(actions), None
    values = _to_numpy(torch.cat([actions.flatten(), distance[None]]))
    return values[:-1].reshape(actions.shape), float(values[-1])


def _to_numpy(tensor: Tensor) -> np.ndarray:
    if tensor.is_meta:  # Work is being counted: there are shapes and no values.
        return np.zeros(tensor.shape, np.float32)
    return tensor.cpu().numpy().copy()
