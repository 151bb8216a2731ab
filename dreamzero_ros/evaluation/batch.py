"""Running many sources through a model, so that one that fails costs only its own result."""

import gc
import sys
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from dreamzero_ros.data.episode import Episode, ReadOptions
from dreamzero_ros.data.source import Source
from dreamzero_ros.engine import Engine
from dreamzero_ros.evaluation.previews import Previews
from dreamzero_ros.evaluation.setup import Setup
from dreamzero_ros.schema import DreamZeroError, InputError
from dreamzero_ros.schema.reports import JointChunk
from dreamzero_ros.schema.runtime import PlanSummary
from dreamzero_ros.schema.time import SECOND

ENDED = "the run ended before it was finished"

_MAX_PROBLEMS = 12
_BAR = "{l_bar}{bar}| {n:.1f}/{total:.1f} s [{elapsed}<{remaining}]"


class Call(NamedTuple):
    """What is kept of one call of the model. `state` and `actions` are in the model's units."""

    moment: int
    state: np.ndarray
    actions: np.ndarray
    chunk: JointChunk
    positions: Mapping[str, float]
    """What was measured, in the robot's units."""
    skew: float
    """Seconds between the state and the newest image of the camera furthest from it."""
    surprise: float | None
    """How far its frames were from the prediction of the call before."""


@dataclass(eq=False)
class Replay:
    """As much of one source as has gone through the model."""

    source: Source
    calls: list[Call] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    previews: Previews | None = None
    failure: str = ENDED


class Batch:
    """Some sources and one set-up. Nothing is loaded until it runs."""

    def __init__(
        self,
        sources: Sequence[Source],
        setup: Setup,
        instruction: str | None,
        commands: Sequence[str] | None = None,
        urdf: str = "",
    ) -> None:
        self.setup = setup
        self.binding = setup.binding()
        self.remarks = [self.binding.remark] if self.binding.remark else []
        """What the user should know, whatever the source."""
        self.plan = PlanSummary()
        """How the model was held, once it has run."""
        self._options = ReadOptions(setup.profile, self.binding, instruction, commands, urdf=urdf)
        self.replays = [Replay(part) for source in sources for part in source.parts(self._options)]
        self._warned: set[str] = set()
        are_data_sets = [bool(each.profile_for) for each in sources]
        if setup.profile.pose_arms and any(are_data_sets) and (urdf or not all(are_data_sets)):
            fix = "leave --urdf out" if all(are_data_sets) else "give each alone"
            raise InputError(f"poses become joints in a bag, but not in a data set; {fix}")

    def problems(self, check: Callable[[Episode], object] = lambda _: None) -> Iterator[str]:
        """Say why any source gives no first call, or does not pass `check`."""
        ends = defaultdict[str, dict[str, tuple[float, float]]](dict)
        for replay in tqdm(self.replays, "checking", leave=False, delay=1, unit=" sources"):
            remarks: Sequence[str] = ()
            try:
                episode = replay.source.read(self._options)
                remarks = episode.warnings[:3]  # What was lost may be the cause.
                check(episode)
                next(replay.source.calls(episode, self.binding, lambda _: None))
            except (DreamZeroError, OSError) as error:
                yield ". ".join([str(error), *remarks])
                continue
            if not episode.is_recording:  # That is replayed as it was, right or wrong.
                _widen(ends[replay.source.collection or replay.source.name], episode)
        for name, key in product(ends, self.binding.profile.keys):
            if misorder := self.binding.misorder(key, ends[name]):
                yield f"{name}: {misorder}. Correct their names, or their order in the profile"

    def run(self, illustrated: Container[Source] = ()) -> Iterator[tuple[Replay, Episode]]:
        """Load the model, and yield each source that it finishes. Bad input ends only its own."""
        for remark in self.remarks:
            self._warn([], remark)
        gc.collect()  # The model before this one must be gone first.
        ends = np.cumsum([replay.source.seconds for replay in self.replays])
        period = self.binding.embodiment.horizon / self.binding.profile.control_rate
        with (
            closing(self.setup.model.open()) as engine,
            tqdm(total=ends[-1], bar_format=_BAR) as bar,
        ):
            self.plan = engine.plan
            for replay, end in zip(self.replays, ends, strict=True):
                replay.previews = Previews() if replay.source in illustrated else None
                try:
                    episode = replay.source.read(self._options)
                    for call in self._infer(replay, episode, engine):
                        replay.calls.append(call)
                        bar.update(min(period, end - bar.n))
                except (DreamZeroError, OSError) as error:
                    replay.failure = str(error)
                    tqdm.write(f"dreamzero: {replay.source.name} failed: {error}", file=sys.stderr)
                else:
                    replay.failure = ""
                    yield replay, episode
                bar.n = end

    def _infer(self, replay: Replay, episode: Episode, engine: Engine) -> Iterator[Call]:
        source = replay.source
        notify = partial(self._warn, replay.notices)
        for warning in episode.warnings:
            notify(warning)
        if self.setup.sampling_flags and source.sampling_varies():
            notify("the sampling settings changed during the recording, and are followed")
        for capture, observation in source.calls(episode, self.binding, notify):
            if capture.restart and self.setup.sampling_flags:
                engine.set_sampling(self.setup.sampling_for(capture.settings or {}))
            chunk = engine.infer(observation, capture.restart)
            assert chunk is not None
            if replay.previews:
                replay.previews.add(observation, capture.restart, chunk.canvas, engine)
            state = np.concatenate(list(observation.state.values()))
            skews = [abs(frames[-1].stamp - capture.stamp) for frames in capture.frames.values()]
            skew = max(skews, default=0) / SECOND
            answer = capture.answer(chunk, 0.0)
            if answer.shortfall:
                notify(
                    f"{answer.shortfall.subjects[0]} cannot reach all poses, so chunks stop short"
                )
            measured = capture.positions
            yield Call(
                capture.moment, state, chunk.absolute, answer, measured, skew, chunk.surprise
            )

    def _warn(self, notices: list[str], text: str) -> None:
        """Keep a remark, and print it once: the episodes of a data set all have the same ones."""
        if text not in notices:
            notices.append(text)
        if text not in self._warned:
            self._warned.add(text)
            tqdm.write(f"warning: {text}", file=sys.stderr)


def _widen(ends: dict[str, tuple[float, float]], episode: Episode) -> None:
    """Take an episode into each joint's lowest and highest position."""
    for name, (_, positions) in episode.measured.items():
        known = np.append(positions, ends.get(name, ()))
        ends[name] = known.min(), known.max()


def refuse(problems: Sequence[str]) -> None:
    """Raise one error for all the problems of a command's inputs, if there are any."""
    distinct = list(dict.fromkeys(problems))
    if len(distinct) > _MAX_PROBLEMS:
        distinct[_MAX_PROBLEMS:] = [f"and {len(distinct) - _MAX_PROBLEMS} more"]
    if distinct:
        raise InputError("\n  ".join(distinct))
