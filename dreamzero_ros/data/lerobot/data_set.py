"""Where each episode's rows and videos are in a data set's folder."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dreamzero_ros.data.lerobot import meta
from dreamzero_ros.data.lerobot.tables import EPISODE, SharedTable, parquet
from dreamzero_ros.data.lerobot.video import Clip, Videos
from dreamzero_ros.schema.errors import InputError, listing

_VERSIONS = ("v2.0", "v2.1", "v3.0")
_PLACEHOLDER = re.compile(r"\{(\w+)(?::(0?\d?d))?\}")
_MISSING_FRAMES = 1.5
"""A clip may lack its last frame, as an encoder often leaves it."""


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
        self.unusable = dict(self._flaws())
        """What is wrong with each episode that cannot be read."""
        self._table: SharedTable | None = None
        self._videos = defaultdict[str, Videos](lambda: Videos(self.info.rate))

    @cached_property
    def remarks(self) -> list[str]:
        """What is left out, for the user."""
        episodes = defaultdict[str, list[int]](list)
        for index, flaw in sorted(self.unusable.items()):
            episodes[flaw].append(index)
        remarks = [
            f"{self.path}: {len(own)} episodes are left out ({listing(own)}), since {flaw}"
            for flaw, own in episodes.items()
        ]
        if (total := self.info.total_episodes or 0) > len(self.lengths):
            remarks += [f"{self.path} lists only {len(self.lengths)} of its {total} episodes"]
        return remarks

    @cached_property
    def tasks(self) -> dict[int, str]:
        """The text of each task, by its index."""
        if not self._shares_files:
            lines = meta.read_lines(self.path / "meta" / "tasks.jsonl", meta.TaskLine)
            return {line.task_index: line.task for line in lines}
        with parquet(self.path / "meta" / "tasks.parquet") as file:
            table = file.read()
            # pandas stores the texts as its index, which may have a name or not.
            texts = table["task" if "task" in table.column_names else "__index_level_0__"]
            return dict(zip(table["task_index"].to_pylist(), texts.to_pylist(), strict=True))

    def rows(self, episode: int, columns: Sequence[str]) -> pa.Table:
        """Read those of the `columns` that an episode has."""
        path = self._file(self.info.data_path, episode, "data")
        if not self._shares_files:
            with parquet(path) as file:
                present = [n for n in dict.fromkeys(columns) if n in file.schema_arrow.names]
                return file.read(present, use_threads=False)
        if not (self._table and episode in self._table.places) and path.exists():
            self._table = SharedTable(path)
        if not (self._table and episode in self._table.places):
            # A converter wrote stale numbers of files, and LeRobot never looks at them.
            self._table = SharedTable(self._tables.get(episode, path))
        if episode not in self._table.places:
            raise InputError(f"{path} has no rows of episode {episode}; copy the data set again")
        return self._table.rows(episode, columns)

    def entry(self, episode: int) -> Mapping[str, Any]:
        """What meta/ says of an episode."""
        return self._episodes[episode]

    def schema(self, episode: int) -> pa.Schema:
        """The columns of the table that meta/ names for an episode."""
        with parquet(self._file(self.info.data_path, episode, "data")) as file:
            return file.schema_arrow

    def image(self, episode: int, camera: str, seconds: float) -> np.ndarray:
        """The frame of an episode's video at this time, as uint8 RGB."""
        return self._videos[camera].image(self._clip(episode, camera), seconds)

    def _clip(self, episode: int, camera: str) -> Clip:
        if self.info.video_path is None:
            raise InputError(f"{self.path}: meta/info.json has no video_path for {camera}")
        path = self._file(self.info.video_path, episode, f"videos/{camera}", video_key=camera)
        entry = self._episodes[episode]
        end = entry.get(f"videos/{camera}/to_timestamp", math.inf)
        return Clip(path, entry.get(f"videos/{camera}/from_timestamp"), end)

    @cached_property
    def _tables(self) -> dict[int, Path]:
        """The file that really holds each episode."""
        paths = sorted(self.path.glob("data/*/[!.]*.parquet"))
        return {episode: path for path in paths for episode in SharedTable(path).places}

    def _flaws(self) -> Iterator[tuple[int, str]]:
        """The episodes whose rows and clips do not fit, by what meta/ says of them."""
        if not self._shares_files:
            return
        for camera in (name for name, own in self.info.features.items() if own.dtype == "video"):
            clips = []
            for index, entry in self._episodes.items():
                if None in (value for name, value in entry.items() if f"/{camera}/" in name):
                    yield index, "their videos were never encoded"
                else:
                    path, start, end = self._clip(index, camera)
                    clips.append((path, start or 0, end, index))
            yield from self._misfits(sorted(clips), camera)

    def _misfits(
        self, clips: list[tuple[Path, float, float, int]], camera: str
    ) -> Iterator[tuple[int, str]]:
        """`clips` are each episode's file, start, end and index, in order."""
        needed = {i: (rows - _MISSING_FRAMES) / self.info.rate for i, rows in self.lengths.items()}
        for _, start, end, index in clips:
            if end - start < needed[index]:
                yield index, f"their clips of {camera} have fewer frames than they have rows"
        for (path, start, end, index), (next_path, next_start, _, next_index) in pairwise(clips):
            if path == next_path and next_start - start < min(needed[index], end - start - 1e-3):
                yield from ((i, f"their clips of {camera} overlap") for i in (index, next_index))

    def _read_episodes(self) -> Iterator[dict[str, Any]]:
        if not self._shares_files:
            lines = meta.read_lines(self.path / "meta" / "episodes.jsonl", meta.EpisodeLine)
            yield from (line.model_dump() for line in lines)
            return
        for path in sorted(self.path.glob("meta/episodes/*/[!.]*.parquet")):
            with parquet(path) as file:
                names = file.schema_arrow.names
                places = [name for name in names if name.startswith(("data/", "videos/"))]
                entries = file.read([EPISODE, "length", *places]).to_pylist()
            yield from (entry for entry in entries if None not in (entry[EPISODE], entry["length"]))

    def _file(self, template: str, episode: int, prefix: str, **values: object) -> Path:
        entry = self._episodes[episode]
        values["episode_index"] = episode
        values["episode_chunk"] = episode // self.info.chunks_size
        values["chunk_index"] = entry.get(f"{prefix}/chunk_index")
        values["file_index"] = entry.get(f"{prefix}/file_index")
        return filled_path(self.path, template, values)


def filled_path(folder: Path, template: str, values: Mapping[str, object]) -> Path:
    """Fill in one of info.json's paths. It is data, so it gets no power of `str.format`."""

    def filled(match: re.Match[str]) -> str:
        value = values.get(match[1])
        if value is None or (match[2] and not isinstance(value, int)):
            raise InputError(f"{folder}: meta/ does not say what {match[0]} is in {template}")
        return format(value, match[2] or "")

    relative = Path(_PLACEHOLDER.sub(filled, template))
    if relative.is_absolute() or ".." in relative.parts:
        raise InputError(f"{folder}: {relative} is outside it; correct meta/info.json")
    return folder / relative
