"""One episode of a data set as a source. Its values are already in the model's units."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa

from dreamzero_ros.data.lerobot.data_set import DataSet
from dreamzero_ros.data.lerobot.mapping import Span, find_cameras, find_spans
from dreamzero_ros.data.lerobot.video import Video
from dreamzero_ros.data.source import Calls, Notify
from dreamzero_ros.data.truth import Truth
from dreamzero_ros.robot.actions import words_of
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import InputError, Observation
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sensing import images
from dreamzero_ros.sensing.capture import Capture
from dreamzero_ros.utils.images import fit, same_aspect

_ROUNDING = 1e-6
"""The seconds by which a row's time may lie outside the episode, and still be in it."""

_TASK_WORDS = {"task", "language", "instruction"}

_Camera = Callable[[int], np.ndarray]
"""Gives a row's image. The rows that it is asked for never go back."""


class DataSetEpisode:
    """An episode that the model is shown as in training: one call in each chunk's duration."""

    settings = None
    sampling_varies = False

    def __init__(self, data_set: DataSet, index: int, length: int) -> None:
        self.data_set = data_set
        self._index = index
        self._fps = data_set.info.fps
        self.name = f"{data_set.path}, episode {index}"
        self.seconds = length / self._fps

    def calls(self, binding: Binding, instruction: str | None, notify: Notify) -> Calls:
        embodiment = binding.embodiment
        rate = binding.profile.control_rate
        if not math.isclose(self._fps, rate, rel_tol=0.01):
            notify(f"the data set has {self._fps:g} rows a second, and a chunk {rate:g}")
        cameras = find_cameras(self.data_set, binding.profile.camera_topics)
        spans, remark = find_spans(self.data_set, "state", embodiment.state_keys)
        if remark:
            notify(remark)
        columns = ["timestamp", *self._task_columns(), *cameras.values()]
        table = self.data_set.rows(self._index, columns + [span.column for span in spans.values()])
        states = {key: self._values(table, span) for key, span in spans.items()}
        instructions = [instruction] * len(table) if instruction else self._instructions(table)
        rows_per_chunk = embodiment.horizon * self._fps / rate
        moments = np.arange(0, len(table) - 0.5, rows_per_chunk)
        if not any(instructions[round(moment)].strip() for moment in moments):
            lack = "no task; give --instruction" if len(table) else "no rows"
            raise InputError(f"{self.name} has {lack}")
        with ExitStack() as stack:
            views = {view: self._camera(name, table, stack) for view, name in cameras.items()}
            last = ""
            for sequence, moment in enumerate(moments):
                row = round(moment)
                text = instructions[row] if instructions[row].strip() else ""
                restart = text != last
                last = text
                if not text:
                    continue
                state = {key: values[row] for key, values in states.items()}
                if not all(np.isfinite(values).all() for values in state.values()):
                    raise InputError(f"{self.name} has a state that is not finite, in row {row}")
                spread = np.linspace(moment - rows_per_chunk, moment, FRAMES_PER_OBSERVATION)
                rows = [row] if restart else [round(each) for each in spread]
                videos = {
                    view: _video(view, views.get(view), rows, size, notify)
                    for view, size in embodiment.resolutions.items()
                }
                stamp = round(row / self._fps * SECOND)
                capture = Capture(
                    binding=binding,
                    moment=stamp,
                    stamp=stamp,
                    episode_id=1,
                    sequence=sequence,
                    instruction_id=1,
                    instruction=text,
                    restart=restart,
                    positions=binding.positions(state),
                    frames={},
                )
                yield capture, Observation(videos, state, text)

    def truth(self, binding: Binding, commands: Sequence[str], notify: Notify) -> Truth:
        """The data set's actions, which are what the model was trained to predict."""
        spans, remark = find_spans(self.data_set, "action", binding.embodiment.action_keys)
        if remark:
            notify(remark)
        table = self.data_set.rows(self._index, [span.column for span in spans.values()])
        actions = binding.to_robot(np.hstack([self._values(table, s) for s in spans.values()]))
        times = np.arange(len(actions)) / self._fps
        times[:1] -= _ROUNDING
        times[-1:] += _ROUNDING
        series = {
            name: np.array([times, values])[:, np.isfinite(values)]
            for name, values in zip(binding.columns, actions.T, strict=True)
            if np.isfinite(values).any()
        }
        return Truth(origin=0, series=series, commanded=set(series), longest_gap=1.5 / self._fps)

    def urdf(self, profile: Profile) -> str:
        return ""

    def inputs(self, profile: Profile) -> dict[str, dict[str, float | None]]:
        return {}

    def _values(self, table: pa.Table, span: Span) -> np.ndarray:
        """Return rows × values. A value that is absent is NaN."""
        try:
            values = np.array(table[span.column].to_pylist(), float).reshape(len(table), -1)
        except (KeyError, TypeError, ValueError):
            values = np.empty((len(table), 0))
        if values.shape[1] < span.end:
            raise InputError(
                f"{self.name} does not have {span.end} numbers in each row of {span.column}; "
                "correct meta/info.json or meta/modality.json"
            )
        return values[:, span.start : span.end]

    def _task_columns(self) -> list[str]:
        """The columns that may hold the instruction, with those that training reads first."""
        parts = self.data_set.modality.annotation
        # A data set may annotate other things too, such as whether an episode is valid.
        keys = [key for key in parts if not _TASK_WORDS.isdisjoint(words_of(key))] or list(parts)
        return [*(parts[key].original_key or f"annotation.{key}" for key in keys), "task_index"]

    def _instructions(self, table: pa.Table) -> list[str]:
        """Each row's instruction, from the first column that has any. It holds texts or indices."""
        for column in self._task_columns():
            entries = table[column].to_pylist() if column in table.column_names else []
            texts = [self._text_of(entry) for entry in entries]
            if any(texts):
                return texts
        return [""] * len(table)

    def _text_of(self, entry: Any) -> str:
        if isinstance(entry, list):
            return self._text_of(entry[0]) if entry else ""
        return entry if isinstance(entry, str) else self.data_set.tasks.get(entry) or ""

    def _camera(self, name: str, table: pa.Table, stack: ExitStack) -> _Camera:
        if self.data_set.info.features[name].dtype == "video":
            video = Video(self.data_set.clip(self._index, name), self._fps, stack)
            times = self._values(table, Span("timestamp", 0, 1))[:, 0]
            return lambda row: video.image(times[row])

        def image(row: int) -> np.ndarray:
            entry = table[name][row].as_py() if name in table.column_names else None
            data = entry.get("bytes") if isinstance(entry, dict) else None
            try:
                return images.decode_file(data or b"")
            except InputError as error:
                raise InputError(f"{self.name}, {name}, row {row}: {error}") from error

        return image


def _video(
    view: str, camera: _Camera | None, rows: Sequence[int], size: tuple[int, int], notify: Notify
) -> np.ndarray:
    """Return these rows' images at the size of training. A view without a camera is black."""
    video = np.zeros((len(rows), size[1], size[0], 3), np.uint8)
    for index, image in enumerate(map(camera, rows) if camera else ()):
        if not same_aspect(image.shape[1::-1], size):
            notify(f"{view} has another aspect ratio than in training, so it is cropped")
        video[index] = fit(image, size)
    return video
