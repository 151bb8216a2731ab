"""What `dreamzero trials` said. A verdict may be given or corrected in any later file."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from pydantic import ValidationError

from dreamzero_ros.data import recording
from dreamzero_ros.data.bag import Bag
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.trial import TrialNotice
from dreamzero_ros.utils.files import replacing

CORRECTIONS = "corrected_verdicts.jsonl"
"""Beside a folder's recordings, the notices of verdicts corrected with no node running."""

_RECORDED = re.compile(r"(dreamzero_\d{8}_\d{6})([^.]*)(?:\.(\d+))?\.mcap")
"""How the recorder names a file: by its run's date and tag, and from the second on by a number."""


def in_order(paths: Iterable[Path]) -> list[Path]:
    """The recorder's files by their names, which tell more than times that may start over.

    If any has been renamed, or two runs began in one second, the given order counts.
    """
    paths = list(paths)
    names = {path: name for path in paths if (name := _RECORDED.match(path.name))}
    if len(names) < len(paths):
        return paths
    runs = {name[2]: place for place, name in enumerate(names.values()) if not name[3]}
    keys = {path: (n[1], runs.get(n[2], 0), int(n[3] or 1)) for path, n in names.items()}
    return sorted(paths, key=keys.__getitem__)


def notices_about(bags: Sequence[Bag], others: Iterable[Path]) -> list[TrialNotice]:
    """Those in `bags`, and in the recordings in or beside any of the `others`, oldest first."""
    found = {bag.path.resolve(): _notices_in(bag) for bag in bags}
    folders = {path if path.is_dir() else path.parent for path in others}
    for path in sorted(each.resolve() for folder in folders for each in folder.iterdir()):
        if _RECORDED.fullmatch(path.name) and path not in found:
            found[path] = _stored_notices(path, path.stat().st_size)
    notices = [notice for path in in_order(found) for notice in found[path]]
    notices += [notice for folder in sorted(folders) for notice in _corrections(folder)]
    return sorted(notices, key=lambda notice: notice.revision)


def add_correction(folder: Path, notice: TrialNotice) -> None:
    """Raises InputError unless the folder has a recording of that attempt."""
    known = notices_about([], [folder]) if folder.is_dir() else []
    if not any(each.episode_id == notice.episode_id for each in known):
        raise InputError(f"{folder} has no recording of trial {notice.trial}")
    lines = [each.model_dump_json() + "\n" for each in (*_corrections(folder), notice)]
    with replacing(folder / CORRECTIONS) as draft:
        draft.write_text("".join(lines), "utf-8")


def _corrections(folder: Path) -> list[TrialNotice]:
    path = folder / CORRECTIONS
    lines = path.read_bytes().splitlines() if path.exists() else []
    try:
        return [TrialNotice.model_validate_json(line) for line in lines if line.strip()]
    except ValidationError:
        raise InputError(
            f"{path} is damaged; remove it, and correct those verdicts again"
        ) from None


@lru_cache(4096)
def _stored_notices(path: Path, _size: int) -> list[TrialNotice]:
    """Cached, since each file of a folder may be given as a source."""
    with suppress(InputError), Bag(path) as bag:
        return _notices_in(bag)
    return []


def _notices_in(bag: Bag) -> list[TrialNotice]:
    notices = []
    for text in bag.texts(recording.TRIAL):
        with suppress(ValidationError):  # Any node may have published it.
            notices.append(TrialNotice.model_validate_json(text))
    return notices
