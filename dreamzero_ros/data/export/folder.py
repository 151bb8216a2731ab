"""The folder of a data set, which gets all of an export's files or none."""

import ctypes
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
_HERE = -100
_EXCHANGE = 2
"""Linux's AT_FDCWD and RENAME_EXCHANGE."""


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
        raise DreamZeroError(f"{out} exists; give a new or empty folder, or add --append")
    check_writable(parent / "meta" if folder.exists() else folder, _LEAST_BYTES)
    with filling(out), _new_draft(parent) as draft:
        yield draft
        folder.mkdir(exist_ok=True)
        # Without meta/ it is no data set, so that goes last.
        for path in sorted(draft.iterdir(), key=lambda path: path.name == "meta"):
            path.rename(folder / path.name)


@contextmanager
def amending(out: Path) -> Iterator[Path]:
    """Give a copy of a data set, made of hard links, which then takes its place in one step.

    Adding to the folder itself would take several, and LeRobot reads every table that it finds.
    """
    folder = out.resolve()
    _sweep(folder.parent)
    check_writable(folder.with_name(f"{_DRAFT}room"), _LEAST_BYTES)
    with filling(out), _opened(folder) as held, _new_draft(folder.parent) as draft:
        copy = draft / "set"
        try:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            (draft / "a").mkdir()
            (draft / "b").mkdir()
            _exchange(draft / "a", draft / "b")  # So that no work is done in vain.
            files = _files_in(folder)
            _link_all(folder, copy)
        except BlockingIOError:
            raise DreamZeroError(f"another export is adding to {out}; wait for it") from None
        except OSError as error:
            raise DreamZeroError(
                f"{out} cannot be added to in one step ({error.strerror}), so a kill could damage "
                "it; keep it on a local Linux disk, in a folder that is no mount point"
            ) from error
        yield copy
        if _files_in(folder) != files:
            raise DreamZeroError(f"{out} was changed meanwhile, so nothing is added; try again")
        for name, state in _files_in(copy).items():
            if files.get(name) != state and not (copy / name).is_symlink():
                with _opened(copy / name) as new:  # Or a power cut could leave it empty.
                    os.fsync(new)
        _exchange(copy, folder)


def _link_all(folder: Path, copy: Path) -> None:
    """A symbolic link stays one. Through one to a folder, the copy would change the original."""
    copy.mkdir()
    for path in folder.iterdir():
        if path.is_symlink() and path.is_dir():
            raise DreamZeroError(f"{path} is a link to a folder; put that folder in its place")
        if path.is_dir():
            _link_all(path, copy / path.name)
        else:
            os.link(path, copy / path.name, follow_symlinks=False)
    shutil.copymode(folder, copy)


def _files_in(folder: Path) -> dict[Path, tuple[int, int, int]]:
    """What tells each file from another, or from itself after a change."""
    states = {path: path.lstat() for path in folder.rglob("*") if not path.is_dir()}
    return {p.relative_to(folder): (s.st_ino, s.st_size, s.st_mtime_ns) for p, s in states.items()}


def _exchange(one: Path, other: Path) -> None:
    """Python has no call of its own for this."""
    if ctypes.CDLL(None, use_errno=True).renameat2(
        _HERE, bytes(one), _HERE, bytes(other), _EXCHANGE
    ):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(other))


@contextmanager
def _new_draft(parent: Path) -> Iterator[Path]:
    with scratch_folder(parent, _DRAFT) as draft, _opened(draft) as held:
        with suppress(OSError):  # Not every file system has locks.
            fcntl.flock(held, fcntl.LOCK_SH)
        yield draft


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
