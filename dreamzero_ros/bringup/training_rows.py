"""Some episodes of training's data set, with its joints wherever it keeps them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dreamzero_ros.data.episode import ReadOptions
from dreamzero_ros.data.formats import open_sources
from dreamzero_ros.data.lerobot.data_set import is_data_set
from dreamzero_ros.data.lerobot.source import DataSetSource
from dreamzero_ros.data.series import common_rows
from dreamzero_ros.data.source import Source
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile import Arm
from dreamzero_ros.robot.profile.conventions import Kind
from dreamzero_ros.schema import InputError

_MOST_EPISODES = 10
_MOST_ROWS = 300


class Rows(NamedTuple):
    """One episode's values at the same times, in the robot's units."""

    length: int
    joints: Mapping[str, np.ndarray]
    state: Mapping[str, np.ndarray]
    action: Mapping[str, np.ndarray]

    def table(self, arm: Arm, kind: Kind) -> np.ndarray:
        """An arm's poses or steps, as rows × values."""
        own = self.state if kind == "state" else self.action
        return np.column_stack([own[name] for name in arm.pose_names(kind)])


def check_data_set(path: Path) -> None:
    if not is_data_set(path):
        raise InputError(f"--data is {path}, which has no meta/info.json; give a LeRobot data set")


def spread(sources: Sequence[Source], most: int) -> Sequence[Source]:
    """At most so many sources, from all over a data set."""
    return sources[:: -(-len(sources) // most)]


def read_rows(path: Path, binding: Binding) -> list[Rows]:
    check_data_set(path)
    options = ReadOptions(binding.profile, binding, "any", ())
    episodes = []
    with open_sources(path) as sources:
        for source in spread(sources, _MOST_EPISODES):
            assert isinstance(source, DataSetSource)
            episode = source.read(options)
            joints = {**source.joints_beside_poses(binding), **episode.measured}
            times, _ = common_rows(episode.measured, list(episode.measured))
            times = times[:_MOST_ROWS]
            columns = (
                {name: np.interp(times, *series) for name, series in own.items()}
                for own in (joints, episode.measured, episode.commanded)
            )
            rows = Rows(len(times), *columns)
            arms = binding.profile.pose_arms
            if all(set(arm.pose_names("state")) <= rows.state.keys() for arm in arms) and all(
                set(arm.pose_names("action")) <= rows.action.keys() for arm in arms
            ):
                episodes.append(rows)
    return episodes
