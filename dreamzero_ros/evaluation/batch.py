"""Running many sources through a model, so that one that fails costs only its own result."""

import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from tqdm import tqdm

from dreamzero_ros.data.source import Source
from dreamzero_ros.engine import Engine
from dreamzero_ros.evaluation.setup import Setup
from dreamzero_ros.schema import Chunk, DreamZeroError, InputError, Observation
from dreamzero_ros.schema.chunk import RemoteChunk
from dreamzero_ros.schema.runtime import PlanSummary
from dreamzero_ros.sensing.capture import Capture

_MAX_PROBLEMS = 12
_BAR = "{l_bar}{bar}| {n:.1f}/{total:.1f} s [{elapsed}<{remaining}]"


class Answered(NamedTuple):
    """One call of the model."""

    capture: Capture
    observation: Observation
    chunk: Chunk | RemoteChunk


class Failure(NamedTuple):
    """A source that was begun and not finished."""

    source: str
    why: str


class Replay:
    """One source on its way through a model."""

    def __init__(self, batch: "Batch", index: int, engine: Engine, progress: tqdm) -> None:
        self.index = index
        """The source's place among those of the batch."""
        self.source = batch.sources[index]
        self.binding = batch.binding
        self.engine = engine
        self.notices: list[str] = []
        self._batch = batch
        self._progress = progress

    def notify(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)
            self._batch.warn(text)

    def calls(self) -> Iterator[Answered]:
        period = self.binding.embodiment.horizon / self.binding.profile.control_rate
        end = self._progress.n + self.source.seconds
        with closing(
            self.source.calls(self.binding, self._batch.instruction, self.notify)
        ) as calls:
            for capture, observation in calls:
                if capture.restart and self._batch.setup.sampling_flags:
                    self._sample_as_recorded(capture)
                chunk = self.engine.infer(observation, capture.restart)
                assert chunk is not None
                yield Answered(capture, observation, chunk)
                self._progress.update(min(period, end - self._progress.n))

    def _sample_as_recorded(self, capture: Capture) -> None:
        """A recording's settings may change between episodes. Version 1 has only the first."""
        first = self.source.settings.sampling if self.source.settings else {}
        recorded = first if capture.settings is None else capture.settings
        self.engine.set_sampling(self._batch.setup.sampling_for(recorded))
        if self.source.sampling_varies:
            self.notify("the sampling settings changed during the recording, and are followed")


class Batch:
    """Some sources and one set-up. Nothing is loaded until it runs."""

    def __init__(self, sources: Sequence[Source], setup: Setup, instruction: str | None) -> None:
        self.sources = sources
        self.setup = setup
        self.instruction = instruction
        self.binding = setup.binding()
        self.remarks = [text for text in (setup.remark, self.binding.remark) if text]
        """What the user should know, whatever the source."""
        self.plan = PlanSummary()
        """How the model was held, once it has run."""
        self.failures: list[Failure] = []
        self._warned: set[str] = set()

    def problems(self, check: Callable[[Source], object] = lambda _: None) -> Iterator[str]:
        """Say why any source gives no first call, or does not pass `check`."""
        for source in tqdm(self.sources, "checking", leave=False, delay=1, unit=" sources"):
            try:
                check(source)
                with closing(source.calls(self.binding, self.instruction, lambda _: None)) as calls:
                    next(calls)
            except (DreamZeroError, OSError) as error:
                yield str(error)

    def run(self, work: Callable[[Replay], None]) -> None:
        """Load the model, and give `work` each source in turn. Bad input ends only its source."""
        for remark in self.remarks:
            self.warn(remark)
        gc.collect()  # The model before this one must be gone first.
        total = sum(source.seconds for source in self.sources)
        with closing(self.setup.model.open()) as engine, tqdm(total=total, bar_format=_BAR) as bar:
            self.plan = engine.plan
            done = 0.0
            for index, source in enumerate(self.sources):
                try:
                    work(Replay(self, index, engine, bar))
                except (DreamZeroError, OSError) as error:
                    self.failures.append(Failure(source.name, str(error)))
                    tqdm.write(f"dreamzero: {source.name} failed: {error}", file=sys.stderr)
                except BaseException as error:
                    why = f"the run was ended by {type(error).__name__}"
                    self.failures += [Failure(each.name, why) for each in self.sources[index:]]
                    raise
                done += source.seconds
                bar.n = min(done, total)

    def warn(self, text: str) -> None:
        """Print a remark, once: the episodes of a data set all have the same ones."""
        if text not in self._warned:
            self._warned.add(text)
            tqdm.write(f"warning: {text}", file=sys.stderr)


def refuse(problems: Sequence[str]) -> None:
    """Raise one error for all the problems of a command's inputs, if there are any."""
    distinct = list(dict.fromkeys(problems))
    if len(distinct) > _MAX_PROBLEMS:
        distinct[_MAX_PROBLEMS:] = [f"and {len(distinct) - _MAX_PROBLEMS} more"]
    if distinct:
        raise InputError("\n  ".join(distinct))
