"""The model in this process."""

from collections.abc import Callable, Sequence

import numpy as np

from dreamzero_ros.policy import Session
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.schema import Chunk, Embodiment, Observation, Sampling
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION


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
        self._pipeline, self.session = pipeline, Session(pipeline, sampling, None)

    @property
    def embodiment(self) -> Embodiment:
        return self._pipeline.recipe.embodiment

    def warm_up(self, instructions: Sequence[str] = ()) -> None:
        networks = self._pipeline.networks
        shapes_matter = networks.device.type == "cuda" or self._pipeline.runtime.compile != "none"
        for index in range(networks.config.backbone.window_chunks if shapes_matter else 1):
            self.infer(blank_observation(self.embodiment), restart=index == 0)
        self.session.reset()
        for instruction in instructions:
            self._pipeline.text(self._pipeline.prompter.token_ids(instruction))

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
