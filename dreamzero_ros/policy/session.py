"""One robot's episode: everything that changes from call to call."""

from collections.abc import Generator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dreamzero_ros.policy import snapshot
from dreamzero_ros.policy.caches import Caches
from dreamzero_ros.policy.checks import checked_frames, checked_state
from dreamzero_ros.policy.episode import Episode
from dreamzero_ros.policy.frames import HeadStart, Views, choose_pictures
from dreamzero_ros.policy.instructions import Instructions
from dreamzero_ros.policy.job import Job, Program, Turns, Video, advance
from dreamzero_ros.policy.noise import Noise, check_source, checked_noise, starting_noise
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.predicted_video import PredictedVideo
from dreamzero_ros.policy.prompt import Prompt
from dreamzero_ros.policy.sampler import VideoAndActions, denoise, noise_levels
from dreamzero_ros.policy.window import Window
from dreamzero_ros.runtime.card import current
from dreamzero_ros.schema import Chunk, DreamZeroError, Observation, Sampling


class _Checked(NamedTuple):
    frames: list[dict[str, np.ndarray]]
    state: dict[str, np.ndarray]
    prompt: Prompt | None
    negative: list[Prompt]
    """Empty without guidance."""
    sampling: Sampling
    noise: VideoAndActions | None
    """The caller's own, on the host."""


class Session:
    """Made by `Policy.session`. The model assumes one chunk of motion between two steps.

    It holds a cache from its first step until it is reset or closed.
    """

    def __init__(self, pipeline: Pipeline, sampling: Sampling, noise: Noise | None) -> None:
        if pipeline.peer and sampling.guidance == 1:
            raise DreamZeroError("a second device has nothing to do at guidance 1; give only one")
        pipeline.prompter.negative_prompt(sampling.negative_prompt)
        check_source(sampling, pipeline.networks.device)
        self._pipeline = pipeline
        self._sampling = sampling
        self._caches = Caches(pipeline)
        self._noise = None if noise is None else checked_noise(noise, pipeline.noise_shapes)
        self._head_start = HeadStart(pipeline)
        self._episode = Episode(PredictedVideo(pipeline.networks), Instructions())
        self._turns = Turns()
        self._closed = False

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def reset(self) -> None:
        """Start a new episode, and give the cache's memory back."""
        self._new_episode()
        self._caches.release()
        self._pipeline.slots.give_back(self)

    def close(self) -> None:
        self.reset()
        self._closed = True

    def instruct(self, instruction: str | ArrayLike, after_chunks: int = 0) -> int:
        """Change the instruction at once, or after so many more chunks.

        Returns the `instruction_id` of the chunks that follow it. Their observations must have
        no instruction of their own.
        """
        prompt = self._pipeline.prompter.instruction(instruction)
        event = self._episode.instructions.schedule(prompt, after_chunks)
        if after_chunks == 0:
            self._turns.next()
        return event

    def step(
        self, observation: Observation, sampling: Sampling | None = None, noise: Noise | None = None
    ) -> Chunk:
        """Compute the next chunk. `sampling` and `noise` replace the session's for this one."""
        *_, chunk = self.steps(observation, sampling, noise)
        assert chunk is not None
        return chunk

    def steps(
        self, observation: Observation, sampling: Sampling | None = None, noise: Noise | None = None
    ) -> Generator[Chunk | None, None, None]:
        """`step` in pieces: yields None after each pass, and at last the chunk.

        Stopping early leaves the session as it was, or needing a restart if this was one.
        """
        job = self._job(observation, sampling, noise)
        while not job.ended:
            advance(self._pipeline, [job])
            if not job.error:
                yield None
        yield job.finish()

    def decode_video(self, *, whole_rollout: bool = False) -> np.ndarray:
        """The last chunk's predicted pictures, as T×H×W×3 uint8 RGB.

        The whole rollout is each anchor followed by its predictions, for the last 16 windows.
        """
        return self._episode.rollout.decoder(whole_rollout)()

    def export(self) -> bytes:
        """A safetensors file for `Policy.import_session`. It holds camera pictures."""
        return snapshot.write(self._pipeline, self._episode, self._sampling, self._noise)

    def _import(self, data: bytes) -> None:
        """A file that is refused leaves the session as it was."""
        self._episode, self._sampling, self._noise = snapshot.read(self._pipeline, data)
        self._turns.next()

    def _new_episode(self) -> None:
        """`reset`, but keeping the memory and the texts that were read into it."""
        instructions = Instructions(self._episode.instructions.last_id)
        self._head_start.clear()
        self._episode = Episode(PredictedVideo(self._pipeline.networks), instructions)
        self._turns.next()

    def _job(
        self, observation: Observation, sampling: Sampling | None = None, noise: Noise | None = None
    ) -> Job:
        """Checks the request at once, and looks at the episode only when the job starts."""
        pipeline, sampling = self._pipeline, sampling or self._sampling
        embodiment, prompter, text = (
            pipeline.transforms.embodiment,
            pipeline.prompter,
            observation.instruction,
        )
        noise_levels(pipeline.final_noise(sampling), sampling)
        check_source(sampling, pipeline.networks.device)
        own = self._noise if sampling.seed == self._sampling.seed else None
        request = _Checked(
            checked_frames(observation, embodiment),
            checked_state(observation, embodiment),
            None if text is None else prompter.instruction(text),
            [prompter.negative_prompt(sampling.negative_prompt)] if sampling.guidance != 1 else [],
            sampling,
            own if noise is None else checked_noise(noise, pipeline.noise_shapes),
        )
        return Job(self._turns, self._compute(request))

    def _compute(self, request: _Checked) -> Program:
        if self._closed:
            raise DreamZeroError("this session is closed; make a new one")
        pipeline, episode, caches = self._pipeline, self._episode, self._caches
        instruction = episode.instructions.choose(request.prompt)
        pipeline.slots.take(self)
        buffer, window = self._observe(request, instruction.prompt)
        prompts = [instruction.prompt, *request.negative]
        yield from caches.catch_up(window, prompts)
        network = partial(caches.velocities, window, pipeline.state(request.state))
        final_noise = pipeline.final_noise(request.sampling)
        device = pipeline.networks.device
        noise = starting_noise(request.sampling, request.noise, pipeline.noise_shapes, device)
        samples = yield from denoise(network, noise, request.sampling, final_noise)
        chunk = _chunk(pipeline, request, samples, window.position(), buffer[-1], instruction.id)

        def commit() -> tuple[Chunk, Video]:
            episode.buffer = buffer
            episode.window = window
            episode.instructions.count_chunk(instruction)
            caches.keep(window, len(prompts))
            anchor = window.observed[0] if chunk.restarted else None
            episode.rollout.add(samples[chunk.steps_ran[-1]].video, anchor)
            return chunk, episode.rollout.decoder(whole=False)

        return commit

    def _observe(self, request: _Checked, prompt: Prompt) -> tuple[list[np.ndarray], Window]:
        """The frame buffer and the window with this observation in them."""
        pipeline, episode = self._pipeline, self._episode
        window, followed = self._open_window(), episode.instructions.current
        restarting = window is None or followed is None or followed.prompt != prompt
        buffer, pictures = choose_pictures(
            self._head_start.stitch, episode.buffer, request.frames, restarting
        )
        if window is None or restarting:
            # The encoder's state for the old window goes before that for the new one is made.
            episode.window = window = None
            self._head_start.clear()
            return buffer, Window.begin(pipeline, buffer[-1])
        window.finish_conditioning()
        latents = self._head_start.latents(pictures)
        self._head_start.clear()
        return buffer, window.extended(latents)

    def _open_window(self) -> Window | None:
        window, backbone = self._episode.window, self._pipeline.networks.config.backbone
        return window if window and len(window.observed) < backbone.window_chunks else None

    @torch.no_grad()
    def _prepare(self, expected: Sequence[Views] = ()) -> None:
        """Do now what the next step needs, if its observation will begin with these frames."""
        window = self._open_window()
        with current(self._pipeline.networks.device):
            if window:
                window.finish_conditioning()
            self._head_start.expect(expected, encode=window is not None)


def _chunk(
    pipeline: Pipeline,
    request: _Checked,
    samples: dict[int, VideoAndActions],
    position: int,
    picture: np.ndarray,
    instruction_id: int,
) -> Chunk:
    transforms, state, sampling = pipeline.transforms, request.state, request.sampling
    videos, actions = zip(*samples.values(), strict=True)
    normalized = _to_numpy(actions[-1][0])
    if not np.isfinite(normalized).all():
        raise DreamZeroError("the model's actions are not finite; check its weights and dtype")
    both = sampling.video and sampling.trajectory
    return Chunk(
        absolute=transforms.absolute_actions(normalized, state),
        anchor=transforms.anchor(state),
        normalized=normalized,
        position=position,
        steps_ran=tuple(samples),
        picture=picture.copy(),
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
