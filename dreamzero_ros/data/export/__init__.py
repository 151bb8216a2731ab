"""`dreamzero export`: the trials of episodes as a LeRobot data set to train on."""

import sys
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from tqdm import tqdm

from dreamzero_ros.data.episode import Episode
from dreamzero_ros.data.export.resampler import segments
from dreamzero_ros.data.export.writer import REPORT_FILE, DataSetWriter
from dreamzero_ros.schema import DreamZeroError, InputError
from dreamzero_ros.utils.text import printable


def export(
    episodes: Iterable[Episode],
    out: Path,
    size: tuple[int, int] | None,
    max_gap: float,
    successes: bool,
) -> str:
    """Write all or nothing to a new or empty folder, and say what was written."""
    notices: dict[str, None] = {}

    def notify(source: str, text: str) -> None:
        if (notice := f"{source}: {text}") not in notices:
            notices[notice] = None
            tqdm.write(f"warning: {printable(notice)}", file=sys.stderr)

    folder = out.resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise DreamZeroError(f"{out} exists; give a new or empty folder")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".part", f".{folder.name}.", folder.parent) as scratch:
        draft = Path(scratch, folder.name)
        writer = DataSetWriter(draft, size)
        for episode in tqdm(episodes, unit=" sources", disable=None):
            for warning in episode.warnings:
                notify(episode.name, warning)
            try:
                _check(episode)
                for trial in episode.trials:
                    if trial.verdict == "success" or not successes:
                        tell = partial(notify, episode.locate(trial.start)[0])
                        for segment in segments(episode, trial, max_gap, tell):
                            writer.add(segment, tell)
            except InputError as error:
                raise InputError(f"{episode.name}: {error}") from error
        if not writer.episodes:
            kind = "successful trial" if successes else "episode"
            raise DreamZeroError(f"the sources hold no {kind} to export")
        writer.finish(list(notices))
        draft.replace(folder)
    warned = f"; its {REPORT_FILE} keeps the {len(notices)} warnings" if notices else ""
    return f"Wrote {len(writer.episodes)} episodes, {writer.rows} rows, to {out}{warned}"


def _check(episode: Episode) -> None:
    """Refuse a bag that needs other flags or another profile. A recording's are settled."""
    if episode.is_recording:
        return
    for view, topic in episode.profile.camera_topics.items():
        if view not in episode.cameras:
            raise InputError(f"it has no {topic}; check --robot and --namespace")
    for finding in episode.findings:
        if finding.code == "grey":
            raise InputError(f"{finding.subject}: {finding.text}")
    if not episode.trials:
        raise InputError("it has no instruction; give --instruction, or --namespace")
