"""Finding and opening the storage files of a bag. `metadata.yaml` gives only hints."""

import re
import shutil
from contextlib import ExitStack
from operator import itemgetter
from pathlib import Path

import zstandard

from dreamzero_ros.data.bag import metadata
from dreamzero_ros.data.bag.storage.file import StorageFile
from dreamzero_ros.data.bag.storage.mcap_file import McapFile
from dreamzero_ros.data.bag.storage.ros1_file import Ros1File
from dreamzero_ros.data.bag.storage.sqlite_file import SqliteFile
from dreamzero_ros.schema.errors import DreamZeroError, InputError, listing
from dreamzero_ros.utils.documents import load_yaml
from dreamzero_ros.utils.files import filling, scratch_folder

_ZSTD = ".zstd"
_ROS2_SUFFIXES = (".mcap", ".db3")
_SPLIT = re.compile(r"(.*)_(\d+)\.\w+")
"""How rosbag2 numbers the files of one recording."""


def open_files(path: Path, stack: ExitStack) -> tuple[list[StorageFile], list[str]]:
    """Open a storage file, or all those in a folder, until `stack` closes.

    Returns them in the order of their recording, with warnings about those that are left out.
    """
    if not path.exists():
        raise InputError(f"there is no {path}; give a bag's folder, .mcap or .db3, or a data set")
    place = path.parent if path.name == metadata.FILE_NAME else path
    paths = _paths_in(place) if place.is_dir() else [place]
    files = []
    warnings = []
    for each in paths:
        try:
            files.append(_open(each, stack))
        except DreamZeroError:
            raise  # A full disk is no fault of the file, which must not be left out for it.
        except Exception as error:  # Damage surfaces as any error of the storage's library.
            warnings.append(f"{each} cannot be read ({error})")
    problems = warnings + [warning for file in files for warning in file.warnings]
    if problems and not any(file.span for file in files):
        raise InputError(
            f"cannot read the bag {path}: {listing(problems, 3)}. "
            "If it was cut short, try `mcap recover` or SQLite's `.recover`"
        )
    listed = _listed_names(place)
    if missing := listed - {_plain_name(each) for each in paths}:
        warnings.append(f"{place} lacks {listing(sorted(missing))}, which its metadata.yaml names")
    own = [file for file in files if _plain_name(file.path) in listed]
    for file in [file for file in files if file not in own]:
        if any(_overlap(file, other) for other in own):
            warnings.append(f"{file.path} is left out, as a copy that metadata.yaml does not name")
            files.remove(file)
    return _in_order(files), warnings


def _in_order(files: list[StorageFile]) -> list[StorageFile]:
    """By their start, but the splits of a recording by number, as its clock may have been set."""
    recordings: dict[str, list[tuple[int, StorageFile]]] = {}
    for file in sorted(files, key=lambda file: file.span or (0, 0)):
        split = _SPLIT.fullmatch(_plain_name(file.path))
        name, number = split.groups() if split else (file.path.name, 0)
        recordings.setdefault(name, []).append((int(number), file))
    return [file for own in recordings.values() for _, file in sorted(own, key=itemgetter(0))]


def _paths_in(folder: Path) -> list[Path]:
    present = sorted(folder.iterdir())
    paths: dict[str, Path] = {}
    for path in present:
        # macOS leaves a hidden `._` twin of each file on a foreign disk.
        if _plain_name(path).endswith(_ROS2_SUFFIXES) and not path.name.startswith("."):
            # A plain file sorts first, and is preferred, since its compression was not finished.
            paths.setdefault(_plain_name(path), path)
    if not paths:
        found = listing(path.name for path in present)
        raise InputError(
            f"{folder} is no bag and no LeRobot data set: it has no .mcap or .db3 file and no "
            f"meta/info.json, but only: {found}"
        )
    return list(paths.values())


def _open(path: Path, stack: ExitStack) -> StorageFile:
    suffix = Path(_plain_name(path)).suffix
    if path.suffix == ".bag":
        return Ros1File(path, stack)
    if suffix not in _ROS2_SUFFIXES:
        raise ValueError("give an .mcap or .db3 file, or the bag's folder")
    content = path
    if path.suffix == _ZSTD:
        content = stack.enter_context(scratch_folder()) / _plain_name(path)
        with (
            filling(content, "set TMPDIR"),
            zstandard.open(path) as packed,
            content.open("wb") as plain,
        ):
            shutil.copyfileobj(packed, plain)
    return (McapFile if suffix == ".mcap" else SqliteFile)(path, content, stack)


def _listed_names(folder: Path) -> set[str]:
    """The files that another program's metadata names, if it can be understood."""
    if not metadata.is_foreign(folder):
        return set()
    try:
        content = load_yaml((folder / metadata.FILE_NAME).read_bytes())
        names = content["rosbag2_bagfile_information"]["relative_file_paths"]
        return {_plain_name(Path(name)) for name in names}
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def _plain_name(path: Path) -> str:
    return path.name.removesuffix(_ZSTD)


def _overlap(file: StorageFile, other: StorageFile) -> bool:
    """Whether two files have the same topics for most of the time of the shorter one."""
    if not (file.span and other.span) or file.topics.keys().isdisjoint(other.topics):
        return False
    common = min(file.span[1], other.span[1]) - max(file.span[0], other.span[0])
    return 2 * common > min(end - start for start, end in (file.span, other.span))
