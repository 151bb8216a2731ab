"""A session's KV caches, and bringing them up to date with its window."""

import weakref
from collections.abc import Generator, Sequence
from typing import Any

from torch import Tensor

from dreamzero_ros.policy.pipeline import BranchState, Pipeline
from dreamzero_ros.policy.prompt import Prompt
from dreamzero_ros.policy.sampler import VideoAndActions
from dreamzero_ros.policy.window import Window
from dreamzero_ros.runtime.batching import Work
from dreamzero_ros.runtime.runners import AnchorImage, PassInput


class Caches:
    """The instruction's branch and the negative prompt's, each allocated when first needed."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.branches: list[BranchState] = []
        # A session that is dropped without being closed gives its graphs back too.
        weakref.finalize(self, pipeline.take_back, self.branches)

    def release(self) -> None:
        self._pipeline.take_back(self.branches)

    def catch_up(self, window: Window, prompts: Sequence[Prompt]) -> Generator[Any, Any, None]:
        """The prefills that each branch lacks: the newest, or more if its prompt is new."""
        while len(self.branches) < len(prompts):
            self.branches.append(self._pipeline.lend_branch(negative=bool(self.branches)))
        self._begin(window, prompts)
        for index, latents in enumerate(window.observed):
            if behind := [b for b in self.branches[: len(prompts)] if b.known <= index]:
                position = window.position(index)
                given = PassInput(position, (window.conditioned(latents, position),))
                yield [Work(branch.runner, given) for branch in behind]

    def keep(self, window: Window, branches: int) -> None:
        """The chunk was completed, so its prefills need not be repeated."""
        for branch in self.branches[:branches]:
            branch.known = len(window.observed)

    def velocities(
        self,
        window: Window,
        state: Tensor,
        sample: VideoAndActions,
        timesteps: Tensor,
        guided: bool,
    ) -> Generator[Any, Any, list[VideoAndActions]]:
        """Of the instruction's branch, and if `guided` of the negative one."""
        position = window.position()
        video = window.conditioned(sample.video.to(state.dtype), position)
        given = PassInput(position, (video, sample.actions.to(state.dtype), state, timesteps))
        results = yield [Work(branch.runner, given) for branch in self.branches[: 1 + guided]]
        return [VideoAndActions(*(velocity.float() for velocity in result)) for result in results]

    def _begin(self, window: Window, prompts: Sequence[Prompt]) -> None:
        """Let each branch read the text and the image, unless it has."""
        image = AnchorImage(window.image, self._pipeline.networks.transformer)
        for branch, prompt in reversed(list(zip(self.branches, prompts, strict=False))):
            if branch.prompt != prompt or branch.image is not window.image:
                text = None if branch.prompt == prompt else self._pipeline.text(prompt)
                branch.prompt, branch.known = None, 0  # In case reading fails half way.
                branch.runner.begin(text, image)
                branch.prompt = prompt
                branch.image = window.image
