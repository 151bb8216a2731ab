"""The model in this process."""

import logging
import time
from collections.abc import Callable, Sequence

import numpy as np

from dreamzero_ros.policy import Session
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.schema import Chunk, Embodiment, Observation, Sampling
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION

# With more tokens a frame one branch fills the device, and batching is not even tried.
_FEW_TOKENS = 256
_WORTH_BATCHING = 0.9

_log = logging.getLogger("dreamzero_ros")


def blank_observation(embodiment: Embodiment, instruction: str = "warm up") -> Observation:
    """For warming up and for timing. Its chunk is never executed."""
    images = {
        view: np.full((FRAMES_PER_OBSERVATION, height, width, 3), 128, np.uint8)
        for view, (width, height) in embodiment.resolutions.items()
    }
    state = {key: np.zeros(size) for key, size in embodiment.state_keys.items()}
    return Observation(images, state, instruction)


class LocalEngine:
    def __init__(self, pipeline: Pipeline, sampling: Sampling) -> None:
        self._pipeline, self._sampling = pipeline, sampling
        self.session = Session(pipeline, sampling, None)

    @property
    def embodiment(self) -> Embodiment:
        return self._pipeline.recipe.embodiment

    def warm_up(self, instructions: Sequence[str] = ()) -> None:
        pipeline = self._pipeline
        alone = pipeline.peer is None and pipeline.runtime.compile != "graphs"
        if alone and self._sampling.guidance != 1 and pipeline.frame_tokens <= _FEW_TOKENS:
            apart, together = (self._seconds_a_step(batched) for batched in (False, True))
            if together > _WORTH_BATCHING * apart:
                self._start_session(batched=False)
            _log.info(
                f"batched guidance takes {together / apart:.0%} of the time; in use: "
                f"{pipeline.batched}"
            )
        else:
            self._start_session(batched=False)
        for instruction in instructions:
            self._pipeline.text(self._pipeline.prompter.token_ids(instruction))

    def _start_session(self, batched: bool) -> None:
        del self.session  # One cache at a time.
        pipeline = self._pipeline
        pipeline.batched = batched
        self.session = Session(pipeline, self._sampling, None)
        shapes_matter = (
            pipeline.networks.device.type == "cuda" or pipeline.runtime.compile != "none"
        )
        for _ in range(pipeline.networks.config.backbone.window_chunks if shapes_matter else 1):
            self.infer(blank_observation(self.embodiment), restart=False)
        self.session.reset()

    def _seconds_a_step(self, batched: bool) -> float:
        self._start_session(batched)
        times = [
            time.perf_counter() for _ in self.session.steps(blank_observation(self.embodiment))
        ]
        self.session.reset()
        return (times[-1] - times[0]) / len(times)

    def prepare(self) -> None:
        self.session._prepare()

    def infer(
        self, observation: Observation, restart: bool, wanted: Callable[[], bool] = lambda: True
    ) -> Chunk | None:
        if restart:
            self.session.reset()
        steps = self.session.steps(observation)
        while wanted():
            if (chunk := next(steps)) is not None:
                return chunk
        return None

    def video_decoder(self) -> Callable[[], np.ndarray] | None:
        return self.session._video_decoder()

    def close(self) -> None:
        self.session.reset()
