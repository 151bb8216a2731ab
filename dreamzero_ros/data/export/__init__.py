"""`dreamzero export`: the trials of episodes as a LeRobot data set to train on."""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from dreamzero_ros.data.episode import Episode, Trial
from dreamzero_ros.data.export.folder import drafting
from dreamzero_ros.data.export.resampler import Segment, segments
from dreamzero_ros.data.export.writer import LEAST_ROWS, REPORT_FILE, DataSetWriter
from dreamzero_ros.schema import DreamZeroError, InputError
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.utils.text import printable

_LEFT_OUT = ("failure", "void")


class ExportOptions(NamedTuple):
    """The flags of `dreamzero export`."""

    size: tuple[int, int] | None = None
    max_gap: float = 0.5
    successes: bool = False
    include: Collection[str] = ()
    """The verdicts that are wanted, of those that are usually left out."""
    pad: bool = False


def export(episodes: Callable[[], Iterable[Episode]], out: Path, options: ExportOptions) -> str:
    """Write all or nothing to a new or empty folder, and say what was written."""
    with drafting(out) as draft:
        run = _Export(DataSetWriter(draft, options.size), options)
        run.add_all(episodes())
        if run.short and not run.writer.episodes:
            # There is nothing for DreamZero's trainer, but others can use short episodes.
            run.keeps_short = True
            run.add_all(episodes())
        run.finish()
    writer = run.writer
    warned = f"; its {REPORT_FILE} keeps the warnings" if run.notices else ""
    unfit = ", of which DreamZero's trainer can use none" if run.keeps_short else ""
    return f"Wrote {len(writer.episodes)} episodes{unfit}, {writer.rows} rows, to {out}{warned}"


class _Export:
    """Chooses what is fit to train on, and tells of all else."""

    def __init__(self, writer: DataSetWriter, options: ExportOptions) -> None:
        self.writer = writer
        self._options = options
        self.notices: dict[str, None] = {}
        self.short: list[str] = []
        """Where each episode that is too short begins."""
        self.keeps_short = False
        self._unwanted = Counter[str]()

    def add_all(self, episodes: Iterable[Episode]) -> None:
        self.short.clear()
        self._unwanted.clear()
        for episode in tqdm(episodes, unit=" sources", disable=None):
            for warning in episode.warnings:
                self._notify(episode.name, warning)
            try:
                _check(episode)
                for trial in episode.trials:
                    self._add_trial(episode, trial)
            except InputError as error:
                raise InputError(f"{episode.name}: {error}") from error

    def finish(self) -> None:
        if self._unwanted and not self._options.successes:
            counts = ", ".join(f"{count} × {verdict}" for verdict, count in self._unwanted.items())
            self._notify("trials", f"{counts} are left out; --include takes them in")
        if self.short:
            fate = "marked as discarded in meta/info.json" if self.keeps_short else "left out"
            self._notify(
                listing(self.short),
                f"{len(self.short)} episodes are too short for DreamZero's trainer, which needs "
                f"{LEAST_ROWS} rows, and are {fate}; --pad lengthens them",
            )
        if not self.writer.episodes:
            kind = "successful trial" if self._options.successes else "episode"
            raise DreamZeroError(f"the sources hold no {kind} to export")
        self.writer.finish(list(self.notices))

    def _add_trial(self, episode: Episode, trial: Trial) -> None:
        options = self._options
        # `dreamzero trials` counts an attempt as void until it has a verdict.
        verdict = trial.verdict or ("void" if trial.notice else "")
        is_unwanted = verdict in _LEFT_OUT and verdict not in options.include
        if is_unwanted or (options.successes and verdict != "success"):
            self._unwanted[verdict] += 1
            return
        notify = partial(self._notify, episode.locate(trial.start)[0])
        for segment in segments(episode, trial, options.max_gap, notify):
            self._add_segment(segment, notify)

    def _add_segment(self, segment: Segment, notify: Callable[[str], None]) -> None:
        source, start = segment.episode.locate(segment.start)
        lacking = max(0, LEAST_ROWS - segment.rows)
        if lacking and not self._options.pad:
            self.short.append(f"{source} at {start:.1f} s")
            if not self.keeps_short:
                return
        if segment.cut:
            notify(f"the episode at {start:.1f} s is only a part of its task: {segment.cut}")
        self.writer.add(segment, lacking if self._options.pad else 0, notify)

    def _notify(self, source: str, text: str) -> None:
        if (notice := f"{source}: {text}") not in self.notices:
            self.notices[notice] = None
            tqdm.write(f"warning: {printable(notice)}", file=sys.stderr)


def _check(episode: Episode) -> None:
    """Refuse a bag that needs other flags or another profile. A recording's are settled."""
    if episode.is_recording:
        return
    for view, topic in episode.profile.camera_topics.items():
        if view not in episode.cameras:
            raise InputError(f"it has no {topic}; check --robot and --namespace")
    for finding in episode.findings:
        kept = episode.measured.get(finding.subject, np.empty((2, 0))).shape[1]
        if finding.code == "grey" or (finding.code == "two_sources" and finding.count > kept):
            raise InputError(f"{finding.subject}: {finding.text}")
    if not episode.trials:
        raise InputError("it has no instruction; give --instruction, or --namespace")
    _check_clocks(episode)


def _check_clocks(episode: Episode) -> None:
    """Rows would pair images and joints of different times."""
    inputs = (episode.inputs.cameras | episode.inputs.joints).items()
    ages = {name: np.median(stats.ages) for name, stats in inputs if stats.ages}
    oldest = max(ages, key=ages.__getitem__)
    if (skew := ages[oldest] - min(ages.values())) > episode.profile.timeouts.sensing:
        raise InputError(
            f"the clock of {oldest} is {skew:.1f} s behind that of other inputs; synchronize "
            "them, or set `stamps: arrival` in the profile"
        )
