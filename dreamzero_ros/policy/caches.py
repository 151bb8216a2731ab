"""A session's KV caches, which are made from its window, and the passes that use them."""

import weakref
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, cast

from torch import Tensor

from dreamzero_ros.model.offloading import Prefetch, restart_weights
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.policy.prompt import Prompt, TextCache
from dreamzero_ros.policy.sampler import VideoAndActions
from dreamzero_ros.policy.window import Window
from dreamzero_ros.runtime.batching import ForwardPass
from dreamzero_ros.runtime.pool import PooledRunner, RunnerPool
from dreamzero_ros.runtime.runners import ImageFeatures, LocalRunner, PassInput, Stage
from dreamzero_ros.schema import Sampling


class Branch:
    """One CFG branch of a session: its runner, and what that runner's caches hold."""

    def __init__(self, pooled: PooledRunner) -> None:
        self.runner = pooled.runner
        self.prompt = pooled.prompt
        self.prefilled: list[Tensor] = []
        """The observed latents that are in the KV cache, in their order."""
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
            self.prefilled = []
            self.runner.begin(text, image)
        self.prompt = prompt
        self._clip_features = image.features

    def holds(self, index: int, latents: Tensor) -> bool:
        """Whether these very latents are at this place in the KV cache."""
        return index < len(self.prefilled) and self.prefilled[index] is latents


class WindowCaches:
    """A session's KV caches: the instruction's branch, and with CFG the negative prompt's.

    Each is borrowed from the pipeline's pool when it is first needed.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.branches: list[Branch] = []
        """Those with a KV cache of their own."""
        self._shared: Branch | None = None
        """The negative branch on the instruction's cache."""
        self._prefetch: Prefetch | None = None
        self.generation = 0
        # A session that is dropped without being closed gives its CUDA graphs back too.
        weakref.finalize(self, _release_branches, self.branches, pipeline.runners)

    @property
    def prefilled(self) -> int:
        """How many prefills it would take to compute the caches again."""
        return max((len(branch.prefilled) for branch in self.branches), default=0)

    def next_generation(self) -> int:
        """Abandon any job that has started: only one of the newest generation may write."""
        self.generation += 1
        return self.generation

    def reserve(self) -> None:
        """Take a slot, or raise RefusedError. Whoever has a branch holds one already."""
        if not self.branches:
            self._pipeline.slots.acquire(self)

    def release(self) -> None:
        """Give the branches and the slot back. The next chunk prefills all that it needs."""
        self._shared = None
        self._prefetch = None
        _release_branches(self.branches, self._pipeline.runners)
        self._pipeline.slots.release(self)

    @contextmanager
    def preempted(self) -> Iterator[None]:
        """Let another session use the slot for a while."""
        self.release()
        try:
            yield
        finally:
            self.reserve()

    def prefetch_for_restart(self) -> Iterator[None]:
        """Overwrite the caches with the offloaded weights of a restart, and yield after each.

        A restart reads those weights before its first prefill, so this takes no further memory.
        """
        if not (self.branches and self._pipeline.plan.memory.offload):
            return
        if self._prefetch is None:
            for branch in self.branches:
                branch.prefilled = []
            memory = [buffer for branch in self.branches for buffer in branch.runner.buffers()]
            self._prefetch = Prefetch(restart_weights(self._pipeline.networks), memory)
        yield from self._prefetch.copy()

    def using_prefetched(self) -> AbstractContextManager[None]:
        return self._prefetch.in_use() if self._prefetch else nullcontext()

    def prefill(
        self, window: Window, prompt: Prompt, sampling: Sampling
    ) -> Generator[list[ForwardPass], Any, list[Branch]]:
        """Yield the prefills that the caches lack, and return the branches, ready to denoise."""
        with self.using_prefetched():
            branches = self._begin(window, prompt, sampling)
        self._prefetch = None
        owners = [branch for branch in branches if branch is not self._shared]
        for index, latents in enumerate(window.observed):
            if behind := [branch for branch in owners if not branch.holds(index, latents)]:
                for branch in behind:
                    del branch.prefilled[index:]
                start_frame = window.start_frame(index)
                given = PassInput(start_frame, (window.conditioned(latents, start_frame),))
                yield [ForwardPass(branch.runner, given) for branch in behind]
                for branch in behind:
                    branch.prefilled.append(latents)
        return branches

    def _begin(self, window: Window, prompt: Prompt, sampling: Sampling) -> list[Branch]:
        """The branches of a chunk, which have read their prompts and the window's first frame."""
        pipeline = self._pipeline
        guided = sampling.guidance != 1
        negative = pipeline.prompter.negative_prompt(sampling.negative_prompt)
        prompts = [prompt, negative] if guided and not sampling.shared_cache else [prompt]
        while len(self.branches) < len(prompts):
            self.branches.append(Branch(pipeline.runners.acquire(negative=bool(self.branches))))
        branches = self.branches[: len(prompts)]
        image = ImageFeatures(window.clip_features, pipeline.networks.transformer, pipeline.stage)
        # In reverse, so that a second GPU is told first, and works meanwhile.
        for branch, own in reversed(list(zip(branches, prompts, strict=True))):
            branch.begin(own, image, pipeline.texts, pipeline.stage)
        if guided and sampling.shared_cache:
            runner = cast(LocalRunner, branches[0].runner).cache_reader
            self._shared = self._shared or Branch(PooledRunner(runner))
            self._shared.begin(negative, image, pipeline.texts, pipeline.stage)
            branches.append(self._shared)
        return branches


def velocities(
    branches: Sequence[Branch],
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
    results = yield [ForwardPass(branch.runner, given) for branch in branches[: 2 if guided else 1]]
    return [VideoAndActions(video.float(), actions.float()) for video, actions in results]


def _release_branches(branches: list[Branch], pool: RunnerPool) -> None:
    for index, branch in enumerate(branches):
        pool.release(PooledRunner(branch.runner, branch.prompt), negative=index > 0)
    branches.clear()
