"""Evaluating one variant: checking its sources first, and then keeping each finished run."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

from dreamzero_ros.data.lerobot.episode import DataSetEpisode
from dreamzero_ros.data.source import Source
from dreamzero_ros.evaluation.batch import Batch, Replay
from dreamzero_ros.evaluation.limiter import Limiter
from dreamzero_ros.evaluation.run import Run
from dreamzero_ros.schema import DreamZeroError

MAX_ILLUSTRATED_EPISODES = 8
"""Plots and videos are for every bag, but only for so many episodes of data sets."""


class Variant:
    """One way to run the model, and what it has finished."""

    def __init__(self, name: str, batch: Batch, commands: Sequence[str]) -> None:
        self.name = name
        self.batch = batch
        self.runs: dict[int, Run] = {}
        """By the index of their source."""
        self._commands = commands
        self._limiter_for = cache(partial(Limiter, batch.binding.profile))
        episodes = [i for i, each in enumerate(batch.sources) if isinstance(each, DataSetEpisode)]
        if commands and len(episodes) == len(batch.sources):
            raise DreamZeroError("a data set has its own actions; leave --commands out")
        self._unillustrated = set(episodes[MAX_ILLUSTRATED_EPISODES:])

    def problems(self) -> Iterator[str]:
        """Say why any source cannot be evaluated, as far as that shows without the model."""
        return self.batch.problems(self._check)

    def evaluate(self) -> None:
        self.batch.run(self._add)

    def _check(self, source: Source) -> None:
        self._limiter(source)
        source.truth(self.batch.binding, self._commands, lambda _: None)

    def _add(self, replay: Replay) -> None:
        limiter = self._limiter(replay.source)
        illustrated = replay.index not in self._unillustrated
        self.runs[replay.index] = Run(replay, self._commands, limiter, illustrated)

    def _limiter(self, source: Source) -> Limiter:
        return self._limiter_for(source.urdf(self.batch.binding.profile))
