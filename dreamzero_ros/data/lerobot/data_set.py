"""Where each episode's rows and videos are in a data set's folder."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dreamzero_ros.data.lerobot import meta
from dreamzero_ros.schema.errors import InputError, listing

_VERSIONS = ("v2.0", "v2.1", "v3.0")
_PLACEHOLDER = re.compile(r"\{(\w+)(?::(0?\d?d))?\}")
_EPISODE = "episode_index"
_LFS_POINTER = b"version https://git-lfs"


class Clip(NamedTuple):
    """One episode's part of a video file."""

    path: Path
    start: float
    """The second of the video at which the episode begins."""


def is_data_set(path: Path) -> bool:
    return (path / "meta" / "info.json").is_file()


class DataSet:
    """A data set's folder. In version 2 an episode has files of its own; in 3 they are shared."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.info = meta.read_json(path / "meta" / "info.json", meta.Info)
        if self.info.codebase_version not in _VERSIONS:
            raise InputError(
                f"{path} has LeRobot's format {self.info.codebase_version}; "
                f"convert it to one of {listing(_VERSIONS)}"
            )
        self._shares_files = self.info.codebase_version == "v3.0"
        file = path / "meta" / "modality.json"
        self.modality = meta.read_json(file, meta.Modality) if file.exists() else meta.Modality()
        self._episodes = {entry["episode_index"]: entry for entry in self._read_episodes()}
        if not self._episodes:
            raise InputError(f"{path} lists no episode in meta/; was its recording finished?")
        self.lengths = {index: entry["length"] for index, entry in sorted(self._episodes.items())}
        """The number of rows of each episode, by the episode's index."""
        self._held_group: tuple[Path, int] | None = None
        self._held: dict[str, pa.ChunkedArray] = {}
        """Columns of the row group that was read last, in which the next episode may be too."""

    @cached_property
    def tasks(self) -> dict[int, str]:
        """The text of each task, by its index."""
        if not self._shares_files:
            lines = meta.read_lines(self.path / "meta" / "tasks.jsonl", meta.TaskLine)
            return {line.task_index: line.task for line in lines}
        with _parquet(self.path / "meta" / "tasks.parquet") as file:
            table = file.read()
            # pandas stores the texts as its index, which may have a name or not.
            texts = table["task" if "task" in table.column_names else "__index_level_0__"]
            return dict(zip(table["task_index"].to_pylist(), texts.to_pylist(), strict=True))

    def rows(self, episode: int, columns: Sequence[str]) -> pa.Table:
        """Read those of the `columns` that an episode has."""
        path = self._file(self.info.data_path, episode, "data")
        with _parquet(path) as file:
            present = [name for name in dict.fromkeys(columns) if name in file.schema_arrow.names]
            if not self._shares_files:
                return file.read(present, use_threads=False)
            parts = [
                self._group(path, file, group, present).filter(pc.field(_EPISODE) == episode)
                for group in _groups_with(file, episode)
            ]
        if not parts:
            raise InputError(f"{path} has no rows of episode {episode}; copy the data set again")
        return pa.concat_tables(parts)

    def clip(self, episode: int, camera: str) -> Clip:
        if self.info.video_path is None:
            raise InputError(f"{self.path}: meta/info.json has no video_path for {camera}")
        path = self._file(self.info.video_path, episode, f"videos/{camera}", video_key=camera)
        return Clip(path, self._episodes[episode].get(f"videos/{camera}/from_timestamp") or 0.0)

    def _group(self, path: Path, file: pq.ParquetFile, group: int, columns: list[str]) -> pa.Table:
        if self._held_group != (path, group):
            self._held_group = (path, group)
            self._held = {}
        for name in {_EPISODE, *columns} - self._held.keys():
            self._held[name] = file.read_row_group(group, [name], use_threads=False)[name]
        return pa.table({name: self._held[name] for name in (_EPISODE, *columns)})

    def _read_episodes(self) -> Iterator[dict[str, Any]]:
        if not self._shares_files:
            lines = meta.read_lines(self.path / "meta" / "episodes.jsonl", meta.EpisodeLine)
            yield from (line.model_dump() for line in lines)
            return
        for path in sorted(self.path.glob("meta/episodes/*/[!.]*.parquet")):
            with _parquet(path) as file:
                names = file.schema_arrow.names
                places = [name for name in names if name.startswith(("data/", "videos/"))]
                yield from file.read([_EPISODE, "length", *places]).drop_null().to_pylist()

    def _file(self, template: str, episode: int, prefix: str, **values: object) -> Path:
        """Fill in one of info.json's paths. It is data, so it gets no power of `str.format`."""
        entry = self._episodes[episode]
        values["episode_index"] = episode
        values["episode_chunk"] = episode // self.info.chunks_size
        values["chunk_index"] = entry.get(f"{prefix}/chunk_index")
        values["file_index"] = entry.get(f"{prefix}/file_index")

        def filled(match: re.Match[str]) -> str:
            value = values.get(match[1])
            if value is None or (match[2] and not isinstance(value, int)):
                raise InputError(
                    f"{self.path}: meta/ does not say what {match[0]} is in {template}"
                )
            return format(value, match[2] or "")

        relative = Path(_PLACEHOLDER.sub(filled, template))
        if relative.is_absolute() or ".." in relative.parts:
            raise InputError(f"{self.path}: {relative} is outside it; correct meta/info.json")
        return self.path / relative


def check_downloaded(path: Path) -> None:
    """Raise an error for a file that is absent, or that only points to its content."""
    if not path.is_file():
        raise InputError(f"{path} is missing; download it, or choose others with --episodes")
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise InputError(f"{path} is only a Git LFS pointer; run `git lfs pull`")


@contextmanager
def _parquet(path: Path) -> Iterator[pq.ParquetFile]:
    check_downloaded(path)
    try:
        with path.open("rb") as file:
            yield pq.ParquetFile(file)
    except (pa.ArrowException, KeyError, OSError, ValueError) as error:
        raise InputError(
            f"cannot read {path}: {str(error)[:200]}. A data set of version 3 is whole only once "
            "LeRobot's `finalize()` has been called"
        ) from error


def _groups_with(file: pq.ParquetFile, episode: int) -> Iterator[int]:
    """The row groups that may hold rows of an episode."""
    column = [leaf.path for leaf in file.schema].index(_EPISODE)
    for group in range(file.num_row_groups):
        known = file.metadata.row_group(group).column(column).statistics
        if not (known and known.has_min_max) or known.min <= episode <= known.max:
            yield group
