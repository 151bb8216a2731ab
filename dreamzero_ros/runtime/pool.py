"""The pool of KV caches: how many sessions may hold one, and the runners that they borrow."""

import weakref
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from dreamzero_ros.model.cache import BranchCache
from dreamzero_ros.model.transformer import Transformer
from dreamzero_ros.runtime.graphs import GraphPool
from dreamzero_ros.runtime.peer import Peer
from dreamzero_ros.runtime.planning import RunPlan
from dreamzero_ros.runtime.runners import GraphRunner, LocalRunner, Runner
from dreamzero_ros.schema.errors import RefusedError

MAX_SESSIONS = 64


class Slots:
    """Counts who holds KV caches. A holder that is garbage-collected frees its slot."""

    def __init__(self, capacity: int) -> None:
        self.capacity = min(capacity, MAX_SESSIONS)
        self._holders = weakref.WeakSet[object]()

    def __len__(self) -> int:
        return len(self._holders)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._holders)

    @property
    def full(self) -> bool:
        return len(self) >= self.capacity

    def try_acquire(self, holder: object) -> bool:
        """Give `holder` a slot if one is free. Returns whether it has one."""
        if not self.full:
            self._holders.add(holder)
        return holder in self._holders

    def acquire(self, holder: object) -> None:
        """Give `holder` a slot, or raise RefusedError."""
        if not self.try_acquire(holder):
            raise RefusedError(
                f"there is room for {self.capacity} sessions, and all are in use; "
                "reset or close one, or try again later"
            )

    def release(self, holder: object) -> None:
        self._holders.discard(holder)


class PooledRunner(NamedTuple):
    """A runner that goes out of the pool or comes back to it."""

    runner: Runner
    prompt: Hashable = None
    """The prompt whose cross-attention keys and values the runner holds, if any."""


class RunnerPool:
    """Lends a runner, with its KV cache, to each CFG branch of a session.

    Recording CUDA graphs takes seconds, so a runner that has some is kept for the next session.
    Any other is freed when it comes back.
    """

    def __init__(
        self, transformer: Transformer, frame_tokens: int, plan: RunPlan, peer: Peer | None = None
    ) -> None:
        self._transformer = transformer
        self._frame_tokens = frame_tokens
        self._plan = plan
        self._graphs = GraphPool()
        self.peer = peer
        """The second GPU's process, which runs the negative branches."""
        self._idle: dict[bool, list[PooledRunner]] = {False: [], True: []}
        """The runners of instructions are kept apart from those of negative prompts."""

    def acquire(self, negative: bool) -> PooledRunner:
        """A runner for an instruction's branch, or for a negative prompt's."""
        if idle := self._idle[negative]:
            return idle.pop()
        return PooledRunner(self.peer.runner() if negative and self.peer else self.new_runner())

    def new_runner(self) -> LocalRunner:
        """A runner in this process, with an empty KV cache."""
        plan = self._plan
        cache = BranchCache(self._transformer.new_cache(self._frame_tokens, plan.memory.cache8))
        if plan.compile == "graphs":
            return GraphRunner(self._transformer, cache, plan.attention, self._graphs)
        return LocalRunner(self._transformer, cache, plan.attention)

    def release(self, pooled: PooledRunner, negative: bool) -> None:
        if self._plan.compile == "graphs":
            self._idle[negative].append(pooled)
