"""The takes in one of our recordings."""

from collections.abc import Iterator, Sequence

import numpy as np

from dreamzero_ros.data.source import Notify
from dreamzero_ros.data.story import Story
from dreamzero_ros.data.takes.cutting import Cutter, Take
from dreamzero_ros.data.trials import RecordedTrial
from dreamzero_ros.schema import InputError
from dreamzero_ros.schema.errors import listing


def takes_of_recording(
    story: Story, trials: Sequence[RecordedTrial], max_gap: float, notify: Notify
) -> Iterator[Take]:
    """A row is one that the arm executed, so the waits for the model are left out."""
    profile = story.settings.profile
    cutter = Cutter(profile, story.measured, story.reels, max_gap, notify)
    for trial in trials:
        executed = [(chunk, chunk.executed_rows()) for chunk in trial.chunks]
        executed = [(chunk, rows) for chunk, rows in executed if len(rows)]
        if not executed:
            notify(f"the trial at {trial.start:.1f} s is left out, since no chunk was executed")
            continue
        if lacking := [name for name in profile.joint_names if name not in executed[0][0].targets]:
            raise InputError(f"its chunks hold no positions of {listing(lacking)}")
        # After a restart by arming, the scene may have been changed.
        for episode in dict.fromkeys(chunk.episode_id for chunk, _ in executed):
            own = [(chunk, rows) for chunk, rows in executed if chunk.episode_id == episode]
            times = np.concatenate([chunk.times_of(rows) for chunk, rows in own])
            actions = {
                name: np.concatenate([chunk.targets[name][rows] for chunk, rows in own])
                for name in profile.joint_names
            }
            yield from cutter.takes(trial.instruction, times, actions, trial.verdict)
