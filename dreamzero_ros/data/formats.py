"""Opening a user's path, whatever its format."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dreamzero_ros.data import recording
from dreamzero_ros.data.bag import Bag
from dreamzero_ros.data.bag.source import BagSource
from dreamzero_ros.data.lerobot.data_set import DataSet, is_data_set
from dreamzero_ros.data.lerobot.source import data_set_sources
from dreamzero_ros.data.recording.source import recording_sources
from dreamzero_ros.data.selection import ranges_in
from dreamzero_ros.data.source import Source
from dreamzero_ros.schema import DreamZeroError, InputError


@contextmanager
def open_sources(
    path: Path,
    namespace: str = "",
    episodes: Sequence[range] | None = None,
    others: Sequence[Path] = (),
) -> Iterator[Sequence[Source]]:
    """Give what a path holds.

    `episodes` chooses among those of a data set, and `others` may hold a recording's verdicts.
    """
    if is_data_set(path):
        yield data_set_sources(DataSet(path), episodes)
    else:
        with Bag(path, namespace) as bag:
            is_ours = bag.has(recording.SETTINGS)
            yield recording_sources(bag, others) if is_ours else [BagSource(bag)]


def open_all(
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
            sources += stack.enter_context(open_sources(path, namespace, chosen))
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
    ranges = ranges_in(text)
    if not ranges or any(prefix is not None for prefix, _ in ranges):
        raise DreamZeroError(f"--episodes is {text!r}; give indices and ranges, as in 0,3,5-9")
    return [indices for _, indices in ranges]
