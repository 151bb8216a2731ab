"""`dreamzero export`: the trials of episodes as a LeRobot data set to train on."""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from dreamzero_ros.data.episode import Episode, Trial
from dreamzero_ros.data.export import origins
from dreamzero_ros.data.export.folder import amending, drafting
from dreamzero_ros.data.export.layouts import LAYOUTS, LEAST_ROWS
from dreamzero_ros.data.export.resampler import Segment, segments
from dreamzero_ros.data.export.writer import DataSetWriter
from dreamzero_ros.data.lerobot.data_set import DataSet, is_data_set
from dreamzero_ros.data.selection import Selection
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
    corrections: bool = False
    trials: str | None = None
    variants: Collection[str] = ()
    instruction: str | None = None
    """For the take-overs that had none."""
    format: str = "2.1"
    append: bool = False


def export(episodes: Callable[[], Iterable[Episode]], out: Path, options: ExportOptions) -> str:
    """Write all or nothing to a new folder or an existing data set, and say what was written."""
    if options.append and not is_data_set(out):
        raise DreamZeroError(f"{out} is no data set to add to; leave out --append to make one")
    with amending(out) if options.append else drafting(out) as draft:
        before = DataSet(out) if options.append else None
        if before and before.remarks:
            raise InputError(
                f"nothing is added to a data set that is not whole: {before.remarks[0]}"
            )
        version = before.info.codebase_version.removeprefix("v") if before else options.format
        layout = LAYOUTS[version](draft, before)
        rows_before = layout.rows
        # Other trainers take any length.
        least_rows = LEAST_ROWS if layout.is_for_dreamzero or options.pad else 0
        run = _Export(DataSetWriter(layout, options.size), options, least_rows)
        run.add_all(episodes())
        if run.short and not (layout.added or before):
            # There is nothing for DreamZero's trainer, but others can use short episodes.
            run.keeps_short = True
            run.add_all(episodes())
        run.finish()
    warned = f"; its {origins.FILE} keeps the warnings" if run.notices else ""
    unfit = ", of which DreamZero's trainer can use none" if run.keeps_short else ""
    counts = f"{len(layout.added)} episodes{unfit}, {layout.rows - rows_before} rows"
    return f"{'Added' if before else 'Wrote'} {counts}, to {out}{warned}"


class _Export:
    """Chooses what is fit to train on, and tells of all else."""

    def __init__(self, writer: DataSetWriter, options: ExportOptions, least_rows: int) -> None:
        self._writer = writer
        self._options = options
        self._origins = origins.Origins(writer.layout.folder)
        self._selection = Selection(options.trials, options.variants)
        self._least_rows = least_rows
        self.notices: dict[str, None] = {}
        self.short: list[str] = []
        """Where each episode that is too short begins."""
        self.keeps_short = False
        self._unwanted = Counter[str]()
        self._known = 0
        """How many trials the data set had already."""
        self._uses_instruction = False

    def add_all(self, episodes: Iterable[Episode]) -> None:
        self.short.clear()
        self._unwanted.clear()
        self._selection.start_over()
        for episode in tqdm(episodes, unit=" sources", disable=None):
            for warning in episode.warnings:
                self._notify(episode.name, warning)
            self._uses_instruction |= not episode.is_recording
            try:
                _check(episode)
                for trial in filter(self._selection.choose, episode.trials):
                    self._add_trial(episode, trial)
            except InputError as error:
                raise InputError(f"{episode.name}: {error}") from error
        self._selection.check()

    def finish(self) -> None:
        options = self._options
        layout = self._writer.layout
        if options.instruction and not self._uses_instruction:
            raise DreamZeroError(
                "--instruction has no effect on these trials, which have their own"
            )
        if self._unwanted and not options.successes:
            counts = ", ".join(f"{count} × {verdict}" for verdict, count in self._unwanted.items())
            self._notify("trials", f"{counts} are left out; --include takes them in")
        if self._known:
            self._notify(
                "trials", f"{self._known} are left out, since the data set has them already"
            )
        if self.short:
            fate = "marked as discarded in meta/info.json" if self.keeps_short else "left out"
            self._notify(
                listing(self.short),
                f"{len(self.short)} episodes are too short for DreamZero's trainer, which needs "
                f"{LEAST_ROWS} rows, and are {fate}; --pad lengthens them",
            )
        if not layout.added:
            kind = "successful trial" if options.successes else "episode"
            kind = "correction" if options.corrections else kind
            raise DreamZeroError(
                f"the sources hold no {'new ' * bool(self._known)}{kind} to export"
            )
        for remark in layout.finish():
            self._notify("the data set", remark)
        self._origins.write(list(self.notices))

    def _add_trial(self, episode: Episode, trial: Trial) -> None:
        options = self._options
        source, start = episode.locate(trial.start)
        notify = partial(self._notify, source)
        if not trial.instruction and not options.instruction:
            notify(f"the take-over at {start:.1f} s is left out; give its task as --instruction")
            return
        if not trial.instruction:
            self._uses_instruction = True
            trial = replace(trial, instruction=str(options.instruction))
        is_unwanted = trial.verdict in _LEFT_OUT and trial.verdict not in options.include
        if options.corrections and not trial.takeovers:
            return
        if is_unwanted or (options.successes and trial.verdict != "success"):
            self._unwanted[trial.verdict] += 1
        elif self._origins.had(episode, trial):
            self._known += 1
        else:
            for segment in segments(episode, trial, options.max_gap, options.corrections, notify):
                self._add_segment(segment, notify)

    def _add_segment(self, segment: Segment, notify: Callable[[str], None]) -> None:
        source, start = segment.episode.locate(segment.start)
        lacking = max(0, self._least_rows - segment.rows)
        if lacking and not self._options.pad:
            self.short.append(f"{source} at {start:.1f} s")
            if not self.keeps_short:
                return
        if segment.cut:
            notify(f"the episode at {start:.1f} s is only a part of its task: {segment.cut}")
        padding = lacking if self._options.pad else 0
        self._origins.add(self._writer.layout.next_index, segment, padding)
        self._writer.add(segment, padding, notify)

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
