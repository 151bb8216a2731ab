"""meta/dreamzero_ros.json: where each exported episode came from, and what was said of it."""

from pathlib import Path
from typing import Any

from dreamzero_ros.data.episode import Episode, Trial
from dreamzero_ros.data.export.layouts import read_json, write_json
from dreamzero_ros.data.export.resampler import Segment, runs_of
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.fingerprints import digest

FILE = "meta/dreamzero_ros.json"
VERSION = 2
"""Version 1 has only each episode's `source`, `start` and `verdict`."""


class Origins:
    """Those of a data set, including any from earlier exports."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE
        content = read_json(self._path)
        if content.get("version", VERSION) not in range(1, VERSION + 1):
            raise InputError(f"the data set's {FILE} is of a later release; update dreamzero_ros")
        self._episodes: list[dict[str, Any]] = content.get("episodes", [])
        self._notices: list[str] = content.get("notices", [])
        self._earlier = {each.get("trial_id") for each in self._episodes}

    def had(self, episode: Episode, trial: Trial) -> bool:
        """Whether an earlier export added this trial, or some of it."""
        return bool(self._earlier) and _id_of(episode, trial) in self._earlier

    def add(self, index: int, segment: Segment, padding: int) -> None:
        trial = segment.trial
        source, start = segment.episode.locate(segment.start)
        self._episodes.append(
            {
                "episode_index": index,
                "source": source,
                "start": round(start, 3),
                "verdict": trial.verdict or None,
                "cut": segment.cut or None,
                "padding": padding,
                "trial": trial.notice and trial.notice.trial,
                "variant": trial.variant or None,
                "trial_id": _id_of(segment.episode, trial),
                "interventions": runs_of(segment.by_operator),
            }
        )

    def write(self, notices: list[str]) -> None:
        """`notices` are kept too, so that they stay with the data."""
        notices = list(dict.fromkeys([*self._notices, *notices]))
        write_json(self._path, {"version": VERSION, "episodes": self._episodes, "notices": notices})


def _id_of(episode: Episode, trial: Trial) -> str:
    """It stays the same when its source is moved, or more is recorded in that folder."""
    if trial.ids:
        return digest(*trial.ids)
    # Simulators' bags all begin at one time, so the motion tells them apart.
    series = (episode.measured[name] for name in sorted(episode.measured))
    return digest([own[(trial.start <= t) & (t <= trial.end)].tolist() for t, own in series])
