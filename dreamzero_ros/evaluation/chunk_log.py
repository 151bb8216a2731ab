"""The file that `dreamzero replay` writes. docs/interfaces.md describes it."""

from typing import Any, BinaryIO

import numpy as np

from dreamzero_ros.evaluation.batch import Batch
from dreamzero_ros.schema.time import SECOND

FORMAT_VERSION = 1


def save_chunks(batch: Batch, file: BinaryIO) -> None:
    """Write the chunks that a batch has so far, which are at least one."""
    episodes: dict[tuple[int, int], int] = {}
    rows = [
        {
            "time": (call.moment - replay.calls[0].moment) / SECOND,
            "state": call.state,
            "actions": call.actions,
            "stamp": call.chunk.stamp,
            "episode": episodes.setdefault((index, call.chunk.episode_id), len(episodes)),
            "restarted": call.chunk.restarted,
            "instruction": call.chunk.instruction,
            "absolute": call.chunk.absolute,
            "source": index,
        }
        for index, replay in enumerate(batch.replays)
        for call in replay.calls
    ]
    arrays: dict[str, Any] = {name: [row[name] for row in rows] for name in rows[0]}
    np.savez(
        file,
        version=FORMAT_VERSION,
        joint_names=next(call for each in batch.replays for call in each.calls).chunk.joint_names,
        sources=[replay.source.name for replay in batch.replays],
        unfinished=np.array([each.source.name for each in batch.replays if each.failure], str),
        **arrays,
    )
