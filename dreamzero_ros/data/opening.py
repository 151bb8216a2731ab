"""Opening the bags and data sets that a command is given."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from dreamzero_ros.data.bag import Bag
from dreamzero_ros.data.bag_source import BagSource
from dreamzero_ros.data.lerobot.data_set import DataSet, is_data_set
from dreamzero_ros.data.lerobot.episode import DataSetEpisode
from dreamzero_ros.data.source import Source
from dreamzero_ros.schema import DreamZeroError, InputError
from dreamzero_ros.schema.errors import listing

_RANGE = re.compile(r"(\d{1,9})(?:[-–](\d{1,9}))?", re.ASCII)


def open_sources(
    paths: Sequence[Path], namespace: str, episodes: str | None, stack: ExitStack
) -> tuple[list[Source], list[str]]:
    """Return the sources in `paths`, open until `stack` closes, and why any others are not.

    `episodes` chooses among those of each data set, as in `0,3,5-9`.
    """
    chosen = None if episodes is None else _ranges(episodes)
    sources: list[Source] = []
    problems = []
    for path in paths:
        try:
            if is_data_set(path):
                sources += _episodes_of(DataSet(path), chosen)
            else:
                sources.append(BagSource(stack.enter_context(Bag(path, namespace))))
        except (DreamZeroError, OSError) as error:
            problems.append(str(error))
    if not sources:
        raise InputError("\n  ".join(problems))
    if chosen and not any(map(is_data_set, paths)):
        raise DreamZeroError("--episodes chooses among those of a data set; leave it out for bags")
    if namespace and all(map(is_data_set, paths)):
        raise DreamZeroError("a data set has no topics, so --namespace has no effect; leave it out")
    return sources, problems


def _ranges(text: str) -> list[range]:
    ranges = []
    for part in re.sub(r"\s*([-–])\s*", r"\1", text).strip("[] ").replace(",", " ").split() or [""]:
        match = _RANGE.fullmatch(part)
        indices = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not indices:
            raise DreamZeroError(f"--episodes is {text!r}; give indices and ranges, as in 0,3,5-9")
        ranges.append(indices)
    return ranges


def _episodes_of(data_set: DataSet, chosen: list[range] | None) -> list[Source]:
    lengths = data_set.lengths
    ends = {end for indices in chosen or () for end in (indices[0], indices[-1])}
    if absent := sorted(ends - lengths.keys()):
        raise InputError(
            f"{data_set.path} has no episode {listing(absent)}; it has {len(lengths)}, "
            f"from {min(lengths)} to {max(lengths)}"
        )
    return [
        DataSetEpisode(data_set, index, length)
        for index, length in lengths.items()
        if chosen is None or any(index in indices for indices in chosen)
    ]
