"""One robot's episode: everything that changes from call to call."""

from collections.abc import Callable, Generator
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dreamzero_ros.policy.checks import checked_frames, checked_instruction, checked_state
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.prompt import TokenIds
from dreamzero_ros.policy.rollout import Rollout
from dreamzero_ros.policy.sampler import Pair, denoise
from dreamzero_ros.policy.window import Window, encode_anchor
from dreamzero_ros.schema import Chunk, DreamZeroError, Observation, Sampling
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION

_BUFFERED_FRAMES = 4
_NINE_FROM_FOUR = (0, 0, 0, 1, 1, 2, 2, 3, 3)


class Session:
    """Made by `Policy.session`. The model assumes one chunk of motion between two steps."""

    def __init__(
        self, pipeline: Pipeline, sampling: Sampling, noise: tuple[ArrayLike, ArrayLike] | None
    ) -> None:
        self._pipeline, self._networks, self._sampling = pipeline, pipeline.networks, sampling
        self._noise = pipeline.starting_noise(sampling.seed, noise)
        self._runners = pipeline.runners(sampling)
        self._prompts: list[TokenIds | None] = [None] * len(self._runners)
        """What each runner has read."""
        self._calls = 0
        self.reset()

    def reset(self) -> None:
        """Start a new episode."""
        self._buffer: list[np.ndarray] = []
        self._token_ids: TokenIds = ()
        self._window: Window | None = None
        self._position = 0
        self._rollout = Rollout(self._networks)
        self._calls += 1

    def step(self, observation: Observation) -> Chunk:
        """Compute the next chunk."""
        steps = self.steps(observation)
        while (chunk := next(steps)) is None:
            pass
        return chunk

    @torch.no_grad()
    def steps(self, observation: Observation) -> Generator[Chunk | None, None, None]:
        """`step` in pieces: yields None after each denoising step, and at last the chunk.

        Stopping early leaves the session as it was, or needing a restart if this was one.
        """
        recipe = self._pipeline.recipe
        frames = checked_frames(observation, recipe.embodiment)
        state = checked_state(observation, recipe.embodiment)
        token_ids = self._pipeline.prompter.token_ids(checked_instruction(observation))
        self._calls += 1
        call = self._calls

        window, position, anchor = self._window, self._position, None
        full = position >= self._networks.config.backbone.window_frames
        if window is None or full or token_ids != self._token_ids:
            self._window = window = None  # Its cache is about to be overwritten.
            buffer, _ = self._choose_pictures(frames, restarting=True)
            window, anchor = self._restart(token_ids, buffer[-1])
            position = 1
        else:
            buffer, pictures = self._choose_pictures(frames, restarting=False)
            observed = self._networks.vae.encode(self._pipeline.video(pictures))[:, :, 1:]
            window.remember(observed, position - observed.shape[2])
            self._prepare()

        network = partial(window.velocity, state=self._pipeline.state(state), position=position)
        final_noise = self._pipeline.final_noise(self._sampling)
        ran = []
        for step, sample in denoise(network, self._noise, self._sampling, final_noise):  # noqa: B007
            ran.append(step)
            self._pipeline.wait_for_device()
            yield None
            if call != self._calls:
                raise DreamZeroError("this chunk was abandoned by a later step or reset")

        chunk = self._chunk(sample, state, position, tuple(ran), buffer[-1])
        self._buffer, self._token_ids, self._window = buffer, token_ids, window
        self._position = position + sample.video.shape[2]
        self._rollout.add(sample.video, anchor)
        yield chunk

    def decode_video(self, *, whole_rollout: bool = False) -> np.ndarray:
        """The last chunk's predicted pictures, as T×H×W×3 uint8 RGB.

        The whole rollout is each anchor followed by its predictions, for the last 16 windows.
        """
        return self._rollout.decoder(whole_rollout)()

    def _video_decoder(self) -> Callable[[], np.ndarray]:
        return self._rollout.decoder(whole=False)

    def _choose_pictures(
        self, frames: list[dict[str, np.ndarray]], restarting: bool
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The frame buffer after this call, and the nine pictures to encode."""
        as_given = len(frames) == FRAMES_PER_OBSERVATION and not restarting
        if not as_given:
            frames = frames[-_BUFFERED_FRAMES:] if self._buffer else frames[-1:]
        canvases = [self._pipeline.stitcher.stitch(frame) for frame in frames]
        buffer = [*self._buffer, *canvases][-_BUFFERED_FRAMES:]
        four = [buffer[0]] * (_BUFFERED_FRAMES - len(buffer)) + buffer
        return buffer, canvases if as_given else [four[index] for index in _NINE_FROM_FOUR]

    def _restart(self, token_ids: TokenIds, picture: np.ndarray) -> tuple[Window, Tensor]:
        video = self._pipeline.video([picture])
        image = self._networks.image_encoder(video[:, :, 0])
        prompts = (token_ids, self._pipeline.prompter.negative)
        for index in reversed(range(len(self._runners))):
            known, self._prompts[index] = self._prompts[index] == prompts[index], None
            self._runners[index].begin(
                None if known else self._pipeline.text(prompts[index]), image
            )
            self._prompts[index] = prompts[index]
        anchor, conditioning = encode_anchor(self._networks, video)
        window = Window(self._runners, conditioning)
        window.remember(anchor, 0)
        return window, anchor

    @torch.no_grad()
    def _prepare(self) -> None:
        """Do now what the next step needs and no observation affects."""
        backbone, window = self._networks.config.backbone, self._window
        if window and window.conditioning and self._position < backbone.window_frames:
            self._window = None  # A failure in the encoder would leave its state unusable.
            window.conditioning.frames(self._position, backbone.num_frame_per_block)
            self._window = window

    def _chunk(
        self,
        sample: Pair,
        state: dict[str, np.ndarray],
        position: int,
        steps_ran: tuple[int, ...],
        picture: np.ndarray,
    ) -> Chunk:
        recipe, normalized = self._pipeline.recipe, _to_numpy(sample.actions[0])
        if not np.isfinite(normalized).all():
            self._window = None
            raise DreamZeroError("the model's actions are not finite; check its weights and dtype")
        return Chunk(
            absolute=recipe.absolute_actions(normalized, state),
            anchor=recipe.anchor(state),
            normalized=normalized,
            position=position,
            steps_ran=steps_ran,
            picture=picture.copy(),
            outside_training=recipe.outside_training(state),
            video_latents=_to_numpy(sample.video[0]) if self._sampling.video else None,
        )


def _to_numpy(tensor: Tensor) -> np.ndarray:
    if tensor.is_meta:  # Work is being counted: there are shapes and no values.
        return np.zeros(tensor.shape, np.float32)
    return tensor.cpu().numpy().copy()
