"""Where each of LeRobot's formats has an episode's files, and what it says of them in meta/.

An episode gets files of its own in either. So adding to a data set changes no table or video.
"""

import json
import os
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dreamzero_ros.data.lerobot.data_set import DataSet, filled_path
from dreamzero_ros.data.lerobot.statistics import Statistics, combined
from dreamzero_ros.data.lerobot.tables import parquet
from dreamzero_ros.schema import InputError
from dreamzero_ros.utils.documents import load_json

LEAST_ROWS = 48
"""DreamZero's trainer never samples an episode of up to 24 rows, and crashes on one of under 48."""

_FILES_A_FOLDER = 1000
_VIDEO_OF_EPISODE = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
_EPISODES_PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_TASKS_AS_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {
            "name": name,
            "field_name": name,
            "pandas_type": kind,
            "numpy_type": dtype,
            "metadata": None,
        }
        for name, kind, dtype in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}
"""LeRobot reads the tasks with pandas, and expects their texts as the index."""


class Layout(ABC):
    """A data set in `folder` that episodes are added to. Nothing there is written in place."""

    new_info: Mapping[str, object]
    """What this format has in the info.json of a new data set."""
    has_quantiles: bool
    is_for_dreamzero: bool
    """Whether DreamZero's trainer reads it."""

    def __init__(self, folder: Path, before: DataSet | None) -> None:
        """`before` is the data set that the folder is a copy of, if it is not empty."""
        self.folder = folder
        self.before = before
        self.info: dict[str, Any] = read_json(folder / "meta/info.json") or dict(self.new_info)
        self._files_a_folder = self.info.get("chunks_size", _FILES_A_FOLDER)
        self.tasks = dict(before.tasks) if before else {}
        self.rows = sum(before.lengths.values()) if before else 0
        self.next_index = max(before.lengths) + 1 if before else 0
        self.added: list[dict[str, Any]] = []
        self._statistics: list[Mapping[str, Statistics]] = []

    def task_index(self, text: str) -> int:
        index = next((index for index, task in self.tasks.items() if task == text), None)
        if index is None:
            index = max(self.tasks, default=-1) + 1
            self.tasks[index] = text
        return index

    @abstractmethod
    def new_file(self, camera: str | None = None) -> Path:
        """Where the next episode's table goes, or a camera's video."""

    def add(self, entry: Mapping[str, Any], statistics: Mapping[str, Statistics]) -> None:
        """Note the next episode, whose files are written. `entry` has its `tasks` and `length`."""
        self.added.append({"episode_index": self.next_index, **entry})
        self._statistics.append(statistics)
        self.next_index += 1
        self.rows += entry["length"]

    def finish(self) -> list[str]:
        """Write meta/, and return what the user should know."""
        earlier = len(self.before.lengths) if self.before else 0
        total = earlier + len(self.added)
        remarks = self._write_meta(total)
        if self.info.get("splits") in (None, {}, {"train": f"0:{earlier}"}):
            self.info["splits"] = {"train": f"0:{total}"}
        else:
            remarks.append("the new episodes are in none of the `splits` of meta/info.json")
        totals = {
            "total_episodes": total,
            "total_frames": self.rows,
            "total_tasks": len(self.tasks),
        }
        write_json(self.folder / "meta/info.json", self.info | totals)
        return remarks

    @abstractmethod
    def _write_meta(self, total: int) -> list[str]:
        """All but info.json, for so many episodes in all."""

    def _path(self, template: str, **values: object) -> Path:
        return filled_path(self.folder, template, values)


class EpisodeFiles(Layout):
    """Format 2.1, or 2.0, which has no statistics of episodes."""

    new_info = {  # noqa: RUF012
        "codebase_version": "v2.1",
        "chunks_size": _FILES_A_FOLDER,
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": _VIDEO_OF_EPISODE,
    }
    has_quantiles = False
    is_for_dreamzero = True

    def new_file(self, camera: str | None = None) -> Path:
        index = self.next_index
        chunk = index // self._files_a_folder
        template = self.info["video_path" if camera else "data_path"]
        path = self._path(template, episode_chunk=chunk, episode_index=index, video_key=camera)
        if os.path.lexists(path):
            name = path.relative_to(self.folder)
            raise InputError(f"the data set has {name}, but meta/ does not list it; remove it")
        return writable(path)

    def _write_meta(self, total: int) -> list[str]:
        info = self.info
        known = self.before.tasks if self.before else {}
        tasks = [
            {"task_index": i, "task": task} for i, task in self.tasks.items() if i not in known
        ]
        self._add_lines("tasks", tasks)
        # LeRobot's converter needs the same keys on every line.
        first = self.before.entry(min(self.before.lengths)) if self.before else self.added[0]
        self._add_lines("episodes", ({k: e[k] for k in e if k in first} for e in self.added))
        if info["codebase_version"] != "v2.0":
            pairs = zip(self.added, self._statistics, strict=True)
            lines = ({"episode_index": e["episode_index"], "stats": own} for e, own in pairs)
            self._add_lines("episodes_stats", lines)
        cameras = sum(feature["dtype"] == "video" for feature in info["features"].values())
        info["total_videos"] = total * cameras
        info["total_chunks"] = (self.next_index - 1) // self._files_a_folder + 1
        if short := [each["episode_index"] for each in self.added if each["length"] < LEAST_ROWS]:
            info["discarded_episode_indices"] = [*info.get("discarded_episode_indices", ()), *short]
        if (self.folder / "meta/stats.json").exists():
            return ["meta/stats.json is of the earlier episodes alone; convert the set again"]
        return []

    def _add_lines(self, name: str, entries: Iterable[object]) -> None:
        path = self.folder / f"meta/{name}.jsonl"
        lines = path.read_bytes().rstrip().splitlines() if path.exists() else []
        lines += [json.dumps(entry, allow_nan=False).encode() for entry in entries]
        writable(path).write_bytes(b"".join(line + b"\n" for line in lines))


class NumberedFiles(Layout):
    """Format 3.0, whose meta/ says in which file each episode is."""

    new_info = {  # noqa: RUF012
        "codebase_version": "v3.0",
        "chunks_size": _FILES_A_FOLDER,
        "data_files_size_in_mb": 100,
        "video_files_size_in_mb": 200,
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    }
    has_quantiles = True
    is_for_dreamzero = False

    def __init__(self, folder: Path, before: DataSet | None) -> None:
        super().__init__(folder, before)
        self._taken = defaultdict[str, int](int)
        """For each kind of file, the count up to which all numbers are in use."""
        self._places: dict[str, int] = {}
        """The numbers of the next episode's files."""
        self._schema: pa.Schema | None = None
        if before:
            self._read(before)

    def new_file(self, camera: str | None = None) -> Path:
        kind = f"videos/{camera}" if camera else "data"
        return self._new_file(kind, self.info["video_path" if camera else "data_path"], camera)

    def add(self, entry: Mapping[str, Any], statistics: Mapping[str, Statistics]) -> None:
        places: dict[str, object] = {**self._places}
        for name in (name for name in self._places if name.startswith("videos/")):
            kind = name.rpartition("/")[0]
            seconds = entry["length"] / (self.before.info.rate if self.before else self.info["fps"])
            places |= {f"{kind}/from_timestamp": 0.0, f"{kind}/to_timestamp": seconds}
        rows = {"dataset_from_index": self.rows, "dataset_to_index": self.rows + entry["length"]}
        super().add({**entry, **places, **rows}, statistics)

    def _read(self, before: DataSet) -> None:
        """LeRobot finds a row by counting through all tables, so those must be as meta/ says."""
        rows = 0
        for path in before.path.glob("data/*/[!.]*.parquet"):
            with parquet(path) as file:
                rows += file.metadata.num_rows
        if rows != self.rows or self.next_index != len(before.lengths):
            raise InputError(
                f"{before.path} has {rows} rows, and meta/ lists {self.rows} in "
                f"{len(before.lengths)} of {self.next_index} episodes; was its recording finished?"
            )
        for path in sorted(before.path.glob("meta/episodes/*/[!.]*.parquet")):
            with parquet(path) as file:
                self._schema = self._schema or file.schema_arrow
                names = [
                    n
                    for n in file.schema_arrow.names
                    if n.endswith(("/chunk_index", "/file_index"))
                ]
                numbers = file.read(names).to_pydict()
            for kind in {name.rpartition("/")[0] for name in names}:
                pairs = zip(
                    numbers[f"{kind}/chunk_index"], numbers[f"{kind}/file_index"], strict=True
                )
                taken = (chunk * self._files_a_folder + own + 1 for chunk, own in pairs)
                self._taken[kind] = max(self._taken[kind], max(taken, default=0))

    def _new_file(self, kind: str, template: str, camera: str | None = None) -> Path:
        for number in count(self._taken[kind]):  # A converter has left stale numbers in meta/.
            chunk, file = divmod(number, self._files_a_folder)
            path = self._path(template, chunk_index=chunk, file_index=file, video_key=camera)
            if not os.path.lexists(path):
                break
            if "file_index" not in template:
                raise InputError(f"{template} in meta/info.json names no file_index; correct it")
        self._taken[kind] = number + 1
        self._places |= {f"{kind}/chunk_index": chunk, f"{kind}/file_index": file}
        return writable(path)

    def _write_meta(self, total: int) -> list[str]:
        self._places = {}
        path = self._new_file("meta/episodes", _EPISODES_PATH)
        rows = [
            entry
            | {f"stats/{key}/{name}": v for key, own in each.items() for name, v in own.items()}
            | self._places
            for entry, each in zip(self.added, self._statistics, strict=True)
        ]
        table = pa.Table.from_pylist(rows)
        if schema := self._schema:  # LeRobot reads all these files with the first one's columns.
            columns = [pa.array([row.get(field.name) for row in rows]) for field in schema]
            table = pa.table(columns, names=schema.names).cast(schema)
        pq.write_table(table, path)
        indices = sorted(self.tasks)
        tasks = pa.table({"task_index": indices, "task": [self.tasks[index] for index in indices]})
        tasks = tasks.replace_schema_metadata({"pandas": json.dumps(_TASKS_AS_INDEX)})
        pq.write_table(tasks, writable(self.folder / "meta/tasks.parquet"))
        self._write_statistics()
        return []

    def _write_statistics(self) -> None:
        path = self.folder / "meta/stats.json"
        totals = read_json(path)
        counted = {"count": [self.rows - sum(entry["length"] for entry in self.added)]}
        for key in self._statistics[0].keys() & totals if self.before else self._statistics[0]:
            earlier = [counted | totals[key]] if self.before else []
            totals[key] = combined([*earlier, *(each[key] for each in self._statistics)])
        if totals:
            write_json(path, totals)


LAYOUTS: dict[str, type[Layout]] = {"2.0": EpisodeFiles, "2.1": EpisodeFiles, "3.0": NumberedFiles}


def writable(path: Path) -> Path:
    """Make room for a file. One that is there is a link to the user's own, and must not change."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    return path


def read_json(path: Path) -> dict[str, Any]:
    """The keys in a file of meta/, or none if it is not there."""
    try:
        content = load_json(path.read_bytes()) if path.exists() else {}
    except ValueError:
        content = None
    if not isinstance(content, dict):
        raise InputError(f"the data set's meta/{path.name} is damaged; copy it again")
    return content


def write_json(path: Path, content: object) -> None:
    writable(path).write_text(json.dumps(content, indent=2) + "\n")
