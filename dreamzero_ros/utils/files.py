"""Writing a file so that it is either whole or as it was, and so that nothing else is lost."""

import errno
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path

from dreamzero_ros.schema.errors import DreamZeroError


def named_or_new(named: Path | None, default: str) -> Path:
    """The value of `--out`. Only a file that the user has named may be replaced."""
    if named is None and os.path.lexists(default):
        raise DreamZeroError(f"{default} exists; give `--out {default}` to replace it, or another")
    return named or Path(default)


def free_names(path: Path, is_ours: Callable[[Path], bool] = lambda _: False) -> Iterator[Path]:
    """`path` and its numbered twins, such as `page-2.html`, but for other people's files."""
    twins = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return (each for each in chain([path], twins) if not os.path.lexists(each) or is_ours(each))


def check_writable(path: Path, size: float = 0) -> None:
    """Refuse a place where no file of `size` bytes can be written, before the work for it."""
    try:
        if path.exists() and not path.is_file():
            raise IsADirectoryError(0, "it is not a plain file")
        _draft_of(path).touch()
        _draft_of(path).unlink()
        if (free := shutil.disk_usage(path.parent).free) <= size:
            raise OSError(errno.ENOSPC, f"its disk is full, with {free >> 10} KiB left")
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
        with filling(path):
            yield draft
            with draft.open("rb") as file:  # Or a power cut could leave an empty file there.
                os.fsync(file.fileno())
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_results(contents: Mapping[Path, bytes]) -> None:
    """Write what took long to compute. If that fails, it is kept in a temporary folder."""
    try:
        for path, content in contents.items():
            with replacing(path) as draft:
                draft.write_bytes(content)
    except (DreamZeroError, OSError) as error:
        with filling(path):
            folder = Path(tempfile.mkdtemp(prefix="dreamzero-results-"))
            for path, content in contents.items():
                (folder / path.name).write_bytes(content)
        raise DreamZeroError(f"{error}. The results are kept in {folder}") from error


@contextmanager
def filling(path: Path, fix: str = "choose another place") -> Iterator[None]:
    """Name `path` if its disk runs full, as the system's own error does not."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise DreamZeroError(f"the disk of {path} is full; make room, or {fix}") from error


@contextmanager
def scratch_folder(parent: Path | None = None, prefix: str = "dreamzero-") -> Iterator[Path]:
    """Give a temporary folder that is removed even if this process is killed."""
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as folder:
        # Its input ends when we do. A session of its own keeps the terminal's signals from it.
        janitor = ["sh", "-c", 'read -r _; rm -rf -- "$0"', folder]
        with subprocess.Popen(janitor, stdin=subprocess.PIPE, start_new_session=True):
            yield Path(folder)


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}.part")
