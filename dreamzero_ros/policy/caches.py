"""A session's keys and values, and bringing them up to date with its window."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from dreamzero_ros.policy.batching import Work
from dreamzero_ros.policy.branches import Runner
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.prompt import Prompt
from dreamzero_ros.policy.sampler import Pair
from dreamzero_ros.policy.window import Window


@dataclass
class _Branch:
    runner: Runner
    prompt: Prompt | None = None
    image: Tensor | None = None
    """That of the window which it has read."""
    known: int = 0
    """How many of that window's observations are in its cache for good."""


class Caches:
    """The instruction's branch and the negative prompt's, each allocated when first needed."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self.branches = pipeline, list[_Branch]()

    def release(self) -> None:
        self._pipeline.take_back([branch.runner for branch in self.branches])
        self.branches = []

    def catch_up(self, window: Window, prompts: Sequence[Prompt]) -> Generator[Any, Any, None]:
        """The cache passes that each branch lacks: the newest, or more if its prompt is new."""
        while len(self.branches) < len(prompts):
            self.branches.append(_Branch(self._pipeline.runner(negative=bool(self.branches))))
        branches = self.branches[: len(prompts)]
        for branch, prompt in reversed(list(zip(branches, prompts, strict=True))):
            if branch.prompt != prompt or branch.image is not window.image:
                text = None if branch.prompt == prompt else self._pipeline.text(prompt)
                branch.prompt, branch.known = None, 0  # In case reading fails half way.
                branch.runner.begin(text, window.image)
                branch.prompt, branch.image = prompt, window.image
        for index, latents in enumerate(window.observed):
            if behind := [branch for branch in branches if branch.known <= index]:
                position = window.position(index)
                video = window.conditioned(latents, position)
                yield [Work(branch.runner, position, (video,)) for branch in behind]

    def keep(self, window: Window, branches: int) -> None:
        """The chunk was completed, so its cache passes need not be repeated."""
        for branch in self.branches[:branches]:
            branch.known = len(window.observed)

    def velocities(
        self, window: Window, state: Tensor, sample: Pair, timesteps: Tensor, guided: bool
    ) -> Generator[Any, Any, list[Pair]]:
        """Of the instruction's branch, and if `guided` of the negative one."""
        position = window.position()
        video = window.conditioned(sample.video.to(state.dtype), position)
        inputs = video, sample.actions.to(state.dtype), state, timesteps
        results = yield [Work(b.runner, position, inputs) for b in self.branches[: 1 + guided]]
        return [Pair(*(velocity.float() for velocity in result)) for result in results]
