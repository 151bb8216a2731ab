"""The folder of a data set, which gets all of its files or none."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.utils.files import check_writable, filling, scratch_folder

_DRAFT = ".dreamzero-export-"
_LEAST_BYTES = 1 << 20


@contextmanager
def drafting(out: Path) -> Iterator[Path]:
    """Give a folder whose contents become those of `out`, which must be new or empty.

    The draft is within an `out` that exists, since that may be a mount point.
    """
    folder = out.resolve()
    if folder.exists() and not folder.is_dir():
        raise DreamZeroError(f"{out} exists; give a new or empty folder")
    parent = folder if folder.exists() else folder.parent
    parent.mkdir(parents=True, exist_ok=True)
    _sweep(parent)
    # An empty ext4 disk has this one.
    if folder.exists() and any(path.name != "lost+found" for path in folder.iterdir()):
        raise DreamZeroError(f"{out} exists; give a new or empty folder")
    check_writable(parent / "meta" if folder.exists() else folder, _LEAST_BYTES)
    with filling(out), scratch_folder(parent, _DRAFT) as draft, _opened(draft) as held:
        with suppress(OSError):  # Not every file system has locks.
            fcntl.flock(held, fcntl.LOCK_SH)
        yield draft
        folder.mkdir(exist_ok=True)
        # Without meta/ it is no data set, so that goes last.
        for path in sorted(draft.iterdir(), key=lambda path: path.name == "meta"):
            path.rename(folder / path.name)


def _sweep(parent: Path) -> None:
    """Remove the drafts that a power cut has left."""
    for draft in parent.glob(f"{_DRAFT}*"):
        with suppress(OSError), _opened(draft) as held:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)  # It fails while an export runs.
            shutil.rmtree(draft)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
