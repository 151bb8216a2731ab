"""Writing a file so that it is either whole or as it was."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dreamzero_ros.schema.errors import DreamZeroError


def check_writable(path: Path) -> None:
    """Refuse a place where no file can be written, before the work that would fill it."""
    try:
        if path.exists() and not path.is_file():
            raise IsADirectoryError(0, "it is not a plain file")
        _draft_of(path).touch()
        _draft_of(path).unlink()
    except OSError as error:
        raise DreamZeroError(
            f"cannot write {path} ({error.strerror}); choose another file"
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a draft file that becomes `path` on success. An unusable path is refused at once."""
    check_writable(path)
    draft = _draft_of(path)
    try:
        yield draft
        with draft.open("rb") as file:  # Or a power cut could leave an empty file in its place.
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}.part")
