"""The model in this process."""

from collections.abc import Callable

import numpy as np

from dreamzero_ros.policy import Policy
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
    def __init__(self, policy: Policy, sampling: Sampling) -> None:
        self._embodiment, self.session = policy.embodiment, policy.session(sampling)

    @property
    def embodiment(self) -> Embodiment:
        return self._embodiment

    def warm_up(self) -> None:
        """Pay for kernel choice and allocation now, with a restart and an ordinary chunk."""
        for restart in (True, False):
            self.infer(blank_observation(self.embodiment), restart)
        self.session.reset()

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
