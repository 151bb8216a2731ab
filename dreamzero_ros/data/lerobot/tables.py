"""Reading a data set's Parquet files, which may each hold thousands of episodes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dreamzero_ros.schema.errors import InputError

EPISODE = "episode_index"

_LFS_POINTER = b"version https://git-lfs"


class SharedTable:
    """A file of many episodes. It is searched once, and one row group is held."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.places = defaultdict[int, list[tuple[int, int, int]]](list)
        """For each episode the row groups that hold it, with its first row and its end there."""
        with parquet(path) as file:
            self._metadata = file.metadata
            self._names = file.schema_arrow.names
            for group in range(file.num_row_groups):
                indices = file.read_row_group(group, [EPISODE], use_threads=False)[0].to_numpy()
                edges = [0, *(1 + np.flatnonzero(np.diff(indices))).tolist(), len(indices)]
                for first, end in pairwise(dict.fromkeys(edges)):
                    self.places[int(indices[first])].append((group, first, end))
        self._group = -1
        self._held: dict[str, pa.ChunkedArray] = {}

    def rows(self, episode: int, columns: Sequence[str]) -> pa.Table:
        present = [name for name in dict.fromkeys([EPISODE, *columns]) if name in self._names]
        places = self.places[episode]
        return pa.concat_tables(self._read(g, present)[first:end] for g, first, end in places)

    def _read(self, group: int, columns: list[str]) -> pa.Table:
        if group != self._group:
            self._group = group
            self._held = {}
        if unread := [name for name in columns if name not in self._held]:
            with parquet(self.path, self._metadata) as file:
                table = file.read_row_group(group, unread, use_threads=False)
            self._held |= {name: table[name] for name in unread}
        return pa.table({name: self._held[name] for name in columns})


def check_downloaded(path: Path) -> None:
    """Raise an error for a file that is absent, or that only points to its content."""
    if not path.is_file():
        raise InputError(f"{path} is missing; download it, or choose others with --episodes")
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise InputError(f"{path} is only a Git LFS pointer; run `git lfs pull`")


@contextmanager
def parquet(path: Path, metadata: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
    """Open a file, whose `metadata` may be known."""
    check_downloaded(path)
    try:
        with path.open("rb") as file:
            yield pq.ParquetFile(file, metadata=metadata)
    except (pa.ArrowException, IndexError, KeyError, OSError, ValueError) as error:
        raise InputError(
            f"cannot read {path}: {str(error)[:200]}. A data set of version 3 is whole only once "
            "LeRobot's `finalize()` has been called"
        ) from error
