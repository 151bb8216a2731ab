"""A session's KV caches, which are made from its window, and the passes that use them."""

import weakref
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from torch import Tensor

from dreamzero_ros.model.offloading import Prefetch, restart_weights
from dreamzero_ros.policy.prompt import Prompt, TextCache
from dreamzero_ros.policy.sampler import VideoAndActions
from dreamzero_ros.policy.window import Window
from dreamzero_ros.runtime.batching import ForwardPass
from dreamzero_ros.runtime.pool import Loan, RunnerPool
from dreamzero_ros.runtime.runners import ImageFeatures, LocalRunner, PassInput, Stage

if TYPE_CHECKING:
    from dreamzero_ros.policy.policy import Policy


class NegativeBranch(NamedTuple):
    """What CFG steers away from."""

    prompt: Prompt
    shared_cache: bool
    """Whether it attends to the instruction's KV cache, and has none of its own."""


class Branch:
    """One CFG branch of a session: its runner, and what that runner's caches hold."""

    def __init__(self, loan: Loan) -> None:
        self.runner = loan.runner
        self.prompt = loan.prompt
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

    Each is borrowed from the policy's pool when it is first needed.
    """

    def __init__(self, policy: "Policy") -> None:
        self._policy = policy
        self.branches: list[Branch] = []
        """Those with a KV cache of their own."""
        self._twin: Branch | None = None
        """The negative branch on the instruction's cache."""
        self._prefetch: Prefetch | None = None
        # A session that is dropped without being closed gives its CUDA graphs back too.
        weakref.finalize(self, _give_back, self.branches, policy.runners)

    @property
    def prefilled(self) -> int:
        """How many prefills it would take to compute the caches again."""
        return max((len(branch.prefilled) for branch in self.branches), default=0)

    def reserve(self) -> None:
        """Take a slot, or raise RefusedError. Whoever has a branch holds one already."""
        if not self.branches:
            self._policy.slots.take(self)

    def release(self) -> None:
        """Give the branches and the slot back. The next chunk prefills all that it needs."""
        self._twin = None
        self._prefetch = None
        _give_back(self.branches, self._policy.runners)
        self._policy.slots.give_back(self)

    @contextmanager
    def lent_out(self) -> Iterator[None]:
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
        if not (self.branches and self._policy.plan.memory.offload):
            return
        if self._prefetch is None:
            for branch in self.branches:
                branch.prefilled = []
            memory = [buffer for branch in self.branches for buffer in branch.runner.buffers()]
            self._prefetch = Prefetch(restart_weights(self._policy.networks), memory)
        yield from self._prefetch.copy()

    def using_prefetched(self) -> AbstractContextManager[None]:
        return self._prefetch.in_use() if self._prefetch else nullcontext()

    def prefill(
        self, window: Window, prompt: Prompt, negative: NegativeBranch | None
    ) -> Generator[list[ForwardPass], Any, list[Branch]]:
        """Yield the prefills that the caches lack, and return the branches, ready to denoise."""
        with self.using_prefetched():
            branches = self._begin(window, prompt, negative)
        self._prefetch = None
        owners = [branch for branch in branches if branch is not self._twin]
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

    def _begin(
        self, window: Window, prompt: Prompt, negative: NegativeBranch | None
    ) -> list[Branch]:
        """The branches of a chunk, which have read their prompts and the window's first frame."""
        policy = self._policy
        prompts = [prompt, negative.prompt] if negative and not negative.shared_cache else [prompt]
        while len(self.branches) < len(prompts):
            self.branches.append(Branch(policy.runners.lend(negative=bool(self.branches))))
        branches = self.branches[: len(prompts)]
        image = ImageFeatures(window.clip_features, policy.networks.transformer, policy.stage)
        # In reverse, so that a second GPU is told first, and works meanwhile.
        for branch, own in reversed(list(zip(branches, prompts, strict=True))):
            branch.begin(own, image, policy.texts, policy.stage)
        if negative and negative.shared_cache:
            self._twin = self._twin or Branch(Loan(cast(LocalRunner, branches[0].runner).twin))
            self._twin.begin(negative.prompt, image, policy.texts, policy.stage)
            branches.append(self._twin)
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


def _give_back(branches: list[Branch], pool: RunnerPool) -> None:
    for index, branch in enumerate(branches):
        pool.take_back(Loan(branch.runner, branch.prompt), negative=index > 0)
    branches.clear()
