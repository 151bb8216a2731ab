"""What the training data shows of a robot, beyond a checkpoint's statistics."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dreamzero_ros.bringup.training_rows import check_data_set, spread
from dreamzero_ros.data.episode import Episode, ReadOptions
from dreamzero_ros.data.formats import open_sources
from dreamzero_ros.motion.trajectory.smoothing import lagged
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import Embodiment, InputError, TrainingData

_MOST_EPISODES = 100
_LAGS = np.arange(0, 1.001, 0.01)
"""The seconds that are tried."""
_RARELY = 0.999
"""The quantile that counts as the most, since any data set has a few glitches."""


class Habits(NamedTuple):
    """What one joint did, in the model's units."""

    name: str
    """The data set's own."""
    start: float
    """Where episodes usually began."""
    lowest: float
    highest: float
    jump: float
    """How far a command was from the joint, or from the command before."""
    speed: float


class TrainingSet(NamedTuple):
    """What some episodes, from all over a data set, have in common."""

    profile: Profile
    """Of the data set's own names, which tells how its actions and states belong together."""
    habits: Mapping[str, Sequence[Habits]]
    """For each state key, those of its values."""
    lag: float | None
    """The seconds by which the arms trailed their commands, if they have any."""


def ranges_of(habits: Sequence[Habits]) -> np.ndarray:
    """The lowest and the highest values, as 2 × joints."""
    return np.transpose([(own.lowest, own.highest) for own in habits])


def read_training_set(path: Path, embodiment: Embodiment, training: TrainingData) -> TrainingSet:
    check_data_set(path)
    with open_sources(path) as sources:
        assert sources[0].profile_for
        profile = sources[0].profile_for(embodiment, training)
        options = ReadOptions(profile, Binding(profile, embodiment, training), "any", ())
        episodes = [source.read(options) for source in spread(sources, _MOST_EPISODES)]
    motions = defaultdict[str, list[np.ndarray]](list)
    for episode in episodes:
        for name, series in episode.measured.items():
            if series.shape[1] > 1:
                commands = np.interp(series[0], *episode.commanded.get(name, series))
                motions[name].append(np.vstack([series, commands]))
    if len(motions) < len(profile.joint_names):
        raise InputError(f"{path} has no two rows of some joints; give the data of the training")
    habits = {key: [_habits(n, motions[n]) for n in names] for key, names in profile.keys.items()}
    return TrainingSet(profile, habits, _lag(motions, episodes[0]))


def _habits(name: str, motions: Sequence[np.ndarray]) -> Habits:
    """Each motion is one episode's times, positions and commands."""
    _, positions, commands = np.hstack(motions)
    waits, moves, steps = abs(np.hstack([np.diff(motion) for motion in motions]))
    return Habits(
        name=name,
        start=float(np.median([motion[1, 0] for motion in motions])),
        lowest=float(positions.min()),
        highest=float(positions.max()),
        jump=float(
            max(np.quantile(abs(commands - positions), _RARELY), np.quantile(steps, _RARELY))
        ),
        speed=float(np.quantile(moves / waits, _RARELY)),
    )


def _lag(motions: Mapping[str, Sequence[np.ndarray]], episode: Episode) -> float | None:
    """That with which the motion node's own filter best turns the commands into the positions."""
    arms = [name for arm in episode.profile.arms for name in arm.joints]
    own = [motion for name in arms if name in episode.commanded for motion in motions[name]]
    errors = np.zeros(len(_LAGS))
    for times, positions, commands in own:
        spacing = float(np.diff(times).min())
        for index, lag in enumerate(_LAGS):
            moved = (
                lagged(commands[:, None], positions[:1], spacing, lag)[:, 0] if lag else commands
            )
            errors[index] += np.square(moved - positions).sum()
    return round(float(_LAGS[errors.argmin()]), 2) if own else None
