"""Finding a recording's trials, in what its two nodes published."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from dreamzero_ros.data.chunks import RecordedChunk
from dreamzero_ros.data.episode import AFTER_RELEASE, Mark, Takeover, Trial
from dreamzero_ros.data.recording import AFTERMATH
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.schema.trial import TrialNotice


class TrialTracker:
    """Follows the instruction through runs of the policy node, and collects the marks."""

    def __init__(self, notices: Sequence[TrialNotice]) -> None:
        """`notices` are all that were recorded, in order."""
        self.trials: list[Trial] = []
        self.marks: list[Mark] = []
        self._notices = {notice.episode_id: notice for notice in notices}
        self._takeovers: list[Takeover] = []
        """Those of this run. One that has not ended yet lasts for ever."""
        self._current: Trial | None = None
        self._instruction_id: int | None = None
        self._ended = 0
        """How many of the trials are of earlier runs."""

    def follow(self, message: Any, time: float) -> None:
        """Begin trials by a status or a chunk, which both name their instruction."""
        if message.instruction_id != self._instruction_id:
            self._instruction_id = message.instruction_id
            trial = Trial(
                message.instruction, time, time, ids=(message.episode_id, message.instruction_id)
            )
            self._current = trial if message.instruction else None
            self.trials += filter(None, [self._current])
        if self._current:
            self._current.notice = self._notices.get(message.episode_id, self._current.notice)

    def add_chunk(self, chunk: RecordedChunk, settings: Mapping[str, object]) -> None:
        if trial := self._current:
            if chunk.restarted and trial.chunks:
                self.marks.append(Mark(chunk.observed, "restart", "the model began from one image"))
            elif not chunk.restarted and not trial.chunks and chunk.sequence:
                self.note_cut("the recording begins during it")
            trial.chunks.append(chunk)
            trial.settings = settings

    def add_mark(self, mark: Mark) -> None:
        self.marks.append(mark)
        takeovers = self._takeovers
        if mark.code == "taken_over":
            takeovers.append(Takeover(mark.time, math.inf))
        elif takeovers and takeovers[-1].end == math.inf:
            start, end, following = takeovers[-1]
            following += (mark.time,) * (mark.code == "following")
            end = mark.time if mark.code == "handed_back" else end
            takeovers[-1] = Takeover(start, end, following)

    def note_cut(self, why: str) -> None:
        """Note that a part of the current trial is missing."""
        if self._current:
            self._current.cut = self._current.cut or why

    def split(self, time: float, why: str) -> None:
        """End the current trial where it is, and let it go on as another from `time`."""
        self.note_cut(why)
        if before := self._current:
            self._current = Trial(
                before.instruction, time, time, notice=before.notice, cut=why, ids=before.ids
            )
            self.trials.append(self._current)

    def extend(self, time: float) -> None:
        """Note that the current trial lasted at least until `time`."""
        if self._current:
            self._current.end = max(self._current.end, time)

    def end_run(self, time: float) -> None:
        """What came of a trial is over with its run, the next trial, or the arm's way home."""
        self._current = None
        self._instruction_id = None
        homings = [m.time for m in self.marks if m.kind == "notice" and m.code == "going_home"]
        homings.sort()
        own = self.trials[self._ended :] = self._with_takeovers(self.trials[self._ended :], time)
        for trial, following in zip_longest(own, own[1:]):
            later = homings[bisect_left(homings, trial.end) :][:1]
            later += [following.start] if following else []
            trial.aftermath = max(0, min(AFTERMATH / SECOND, min([time, *later]) - trial.end))
        self._ended = len(self.trials)

    def _with_takeovers(self, trials: list[Trial], run_end: float) -> list[Trial]:
        """A run's trials with their take-overs, and a trial for each take-over that is in none."""
        takeovers, self._takeovers = self._takeovers, []
        starts = [trial.start for trial in trials] + [each.start for each in takeovers]
        others = []
        for start, end, following in takeovers:
            end = min([end, run_end, *(each.start for each in takeovers if each.start > start)])
            during = [trial for trial in trials if trial.start < end and start < trial.end]
            if following and not during:
                later = (each for each in starts if each > start)
                last = min([end + AFTER_RELEASE, run_end, *later])
                others.append(Trial("", start, last))
                during = others[-1:]
            for trial in during:
                first, last = max(start, trial.start), min(end, trial.end)
                since = sorted({max(time, first) for time in following if time < last})
                trial.takeovers.append(Takeover(first, last, tuple(since)))
        return sorted([*trials, *others], key=lambda trial: trial.start) if others else trials
