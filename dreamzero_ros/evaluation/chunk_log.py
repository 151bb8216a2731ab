"""The file that `dreamzero replay` writes. docs/interfaces.md describes it."""

from typing import Any, BinaryIO

import numpy as np

from dreamzero_ros.evaluation.batch import Batch, Replay
from dreamzero_ros.schema.time import SECOND

FORMAT_VERSION = 1


class ChunkLog:
    """The chunks of a batch, kept one by one so that it can be saved at any time."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._calls: list[dict[str, Any]] = []
        self._episodes: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self._calls)

    def add(self, replay: Replay) -> None:
        """Replay one source to its end."""
        first = None
        for capture, observation, chunk in replay.calls():
            first = capture.moment if first is None else first
            answer = capture.answer(chunk, 0.0)
            episode = (replay.index, answer.episode_id)
            call = {
                "time": (capture.moment - first) / SECOND,
                "state": np.concatenate(list(observation.state.values())),
                "actions": chunk.absolute,
                "stamp": answer.stamp,
                "episode": self._episodes.setdefault(episode, len(self._episodes)),
                "restarted": answer.restarted,
                "instruction": answer.instruction,
                "absolute": answer.absolute,
                "source": replay.index,
            }
            self._calls.append(call)

    def save(self, file: BinaryIO) -> None:
        arrays: dict[str, Any] = {name: [c[name] for c in self._calls] for name in self._calls[0]}
        np.savez(
            file,
            version=FORMAT_VERSION,
            joint_names=self._batch.binding.columns,
            sources=[source.name for source in self._batch.sources],
            unfinished=np.array([failure.source for failure in self._batch.failures], str),
            **arrays,
        )
