"""`dreamzero export`: the trials of episodes as a LeRobot data set to train on."""

import sys
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from tqdm import tqdm

from dreamzero_ros.data.episode import Episode
from dreamzero_ros.data.export.resampler import Resampler
from dreamzero_ros.data.export.rows import demonstrated_rows, executed_rows
from dreamzero_ros.data.export.writer import REPORT_FILE, DataSetWriter
from dreamzero_ros.schema import DreamZeroError, InputError
from dreamzero_ros.utils.text import printable


class Exporter:
    """Makes one data set, and keeps the warnings that it printed on the way."""

    def __init__(self, size: tuple[int, int] | None, max_gap: float, successes: bool) -> None:
        """An input that is silent for over `max_gap` seconds cuts a trial."""
        self._size = size
        self._max_gap = max_gap
        self._successes = successes
        self._notices: dict[str, None] = {}

    def write(self, episodes: Iterable[Episode], out: Path) -> str:
        """Write all or nothing to a new or empty folder, and say what was written."""
        folder = out.resolve()
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise DreamZeroError(f"{out} exists; give a new or empty folder")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".part", f".{folder.name}.", folder.parent) as scratch:
            draft = Path(scratch, folder.name)
            writer = DataSetWriter(draft, self._size)
            for episode in tqdm(episodes, unit=" sources", disable=None):
                try:
                    self._add(episode, writer)
                except InputError as error:
                    raise InputError(f"{episode.name}: {error}") from error
            if not writer.episodes:
                kind = "successful trial" if self._successes else "episode"
                raise DreamZeroError(f"the sources hold no {kind} to export")
            writer.finish(list(self._notices))
            draft.replace(folder)
        count = len(self._notices)
        warned = f"; its {REPORT_FILE} keeps the {count} warnings" if count else ""
        return f"Wrote {len(writer.episodes)} episodes, {writer.rows} rows, to {out}{warned}"

    def _add(self, episode: Episode, writer: DataSetWriter) -> None:
        for finding in episode.findings:
            if finding.code == "grey" and not episode.is_recording:  # Its profile is settled.
                raise InputError(f"{finding.subject}: {finding.text}")
        for warning in episode.warnings:
            self._notify(episode.name, warning)
        resampler = Resampler(episode, self._max_gap)
        if not (episode.trials or episode.is_recording):
            raise InputError("it has no instruction; give --instruction, or --namespace")
        for trial in episode.trials:
            if self._successes and trial.verdict != "success":
                continue
            notify = partial(self._notify, episode.locate(trial.start)[0])
            if episode.is_recording:
                stretches = executed_rows(episode, trial, notify)
            else:
                stretches = demonstrated_rows(episode, trial, self._max_gap, notify)
            for rows in stretches:
                for segment in resampler.segments(trial, rows, notify):
                    writer.add(segment, notify)

    def _notify(self, source: str, text: str) -> None:
        if (notice := f"{source}: {text}") not in self._notices:
            self._notices[notice] = None
            tqdm.write(f"warning: {printable(notice)}", file=sys.stderr)
