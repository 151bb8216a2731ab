"""One episode of a data set as a source. Its values are in the model's units."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from dreamzero_ros.data.calls import calls_as_in_training
from dreamzero_ros.data.checks import Checks
from dreamzero_ros.data.episode import Camera, Episode, ReadOptions, Trial
from dreamzero_ros.data.lerobot.data_set import DataSet
from dreamzero_ros.data.lerobot.mapping import (
    Span,
    Spans,
    check_names,
    find_cameras,
    find_joints,
    find_spans,
)
from dreamzero_ros.data.lerobot.robot import profile_for
from dreamzero_ros.data.series import ROUNDING
from dreamzero_ros.data.source import Calls, Notify, Source
from dreamzero_ros.robot.actions import words_of
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema.errors import InputError, listing
from dreamzero_ros.sensing import images

_TASK_WORDS = {"task", "language", "instruction"}
_LONGEST_GAP = 1.0
"""The seconds by which a row may be late."""


class DataSetSource(Source):
    """An episode's rows, and its parts of the videos."""

    def __init__(self, data_set: DataSet, index: int, length: int) -> None:
        self._data_set = data_set
        self._index = index
        self._fps = data_set.info.rate
        self.name = f"{data_set.path}, episode {index}"
        self.collection = str(data_set.path)
        self.seconds = length / self._fps
        self.profile_for = partial(profile_for, data_set)

    def read(self, options: ReadOptions) -> Episode:
        """The commands are the data set's actions, which the model was trained to predict."""
        data_set = self._data_set
        binding = options.binding
        assert binding, "only a checkpoint tells what the columns mean"
        cameras = find_cameras(data_set, options.profile.camera_topics)
        states = find_spans(data_set, "state", binding.embodiment.state_keys)
        keys = options.profile.keys
        check_names(data_set, states, [name for key in states.by_key for name in keys[key]])
        actions = Spans({})
        if options.commands is not None:
            actions = find_spans(data_set, "action", binding.embodiment.action_keys)
            check_names(data_set, actions, binding.columns)
        task_columns = [] if options.instruction else self._task_columns(binding.training.language)
        columns = [span.column for spans in (states, actions) for span in spans.by_key.values()]
        columns += ["timestamp", *task_columns, *cameras.values()]
        table = data_set.rows(self._index, columns)
        if not len(table):
            raise InputError(f"{self.name} has no rows")
        times = np.arange(len(table)) / self._fps
        self._check_timestamps(table)
        checks = Checks(options.profile, origin=0)
        state = {key: self._values(table, span) for key, span in states.by_key.items()}
        for row, time in enumerate(times):
            for name, position in binding.positions({k: v[row] for k, v in state.items()}).items():
                checks.add_position(name, time, position)
        commanded = self._actions(table, actions, binding) if actions.by_key else {}
        measured = checks.measured()
        self._check_followed(measured, commanded, binding)
        texts = [options.instruction] * len(table) if options.instruction else None
        return Episode(
            name=self.name,
            options=options,
            origin=0,
            longest_gap=1.5 / self._fps,
            measured=measured,
            commanded=commanded,
            cameras={view: self._camera(name, table, times) for view, name in cameras.items()},
            trials=self._trials(texts or self._instructions(table, task_columns)),
            findings=checks.findings(),
            remarks=[*data_set.remarks, *filter(None, [actions.remark, states.remark])],
        )

    def calls(self, episode: Episode, binding: Binding, notify: Notify) -> Calls:
        return calls_as_in_training(episode, self._fps, binding, notify)

    def joints_beside_poses(self, binding: Binding) -> dict[str, np.ndarray]:
        """The series of the joints behind a state of poses, where the data set has them too."""
        series = {}
        arms = [arm for arm in binding.profile.arms if arm.is_pose("state")]
        for arm in arms:
            places = find_joints(self._data_set, list(arm.joints), is_only_arm=len(arms) == 1)
            table = self._data_set.rows(self._index, [span.column for span in places.values()])
            for name, span in places.items():
                joint = arm.joints[name]
                values = (self._values(table, span)[:, 0] - joint.offset) / joint.scale
                if (known := np.isfinite(values)).any():
                    series[name] = np.array([np.arange(len(values)) / self._fps, values])[:, known]
        return series

    def _check_timestamps(self, table: pa.Table) -> None:
        """Rows follow one another at one rate, so there is no way to show a step of the clock."""
        if "timestamp" not in table.column_names:
            return
        steps = np.diff(self._values(table, Span("timestamp", 0, 1))[:, 0])
        if len(rows := np.flatnonzero((steps < 0) | (steps > 1 / self._fps + _LONGEST_GAP))):
            raise InputError(
                f"{self.name}: its clock steps by {steps[rows[0]]:+.1f} s at row {rows[0] + 1}; "
                "split it there, or choose others with --episodes"
            )

    def _check_followed(
        self,
        measured: Mapping[str, np.ndarray],
        commanded: Mapping[str, np.ndarray],
        binding: Binding,
    ) -> None:
        """Refuse actions that the checkpoint takes for positions, if they cannot be those."""
        profile = binding.profile
        trained = {
            name: ends for key in profile.keys for name, ends in binding.trained(key).items()
        }
        wrong = []
        for name, joint in (pair for arm in profile.arms for pair in arm.joints.items()):
            if name in commanded and name in measured and name in trained:
                times, positions = measured[name]
                apart = abs(np.interp(times, *commanded[name]) - positions).mean()
                reach = max(joint.max_jump, np.ptp(trained[name]) / abs(joint.scale) / 2)
                wrong += [name] * bool(apart > reach)
        if wrong:
            raise InputError(
                f"{self.name}: {listing(wrong)} did not follow their actions, which must be in "
                "another order, or steps or velocities; was the checkpoint trained on this data?"
            )

    def _actions(self, table: pa.Table, spans: Spans, binding: Binding) -> dict[str, np.ndarray]:
        actions = np.hstack([self._values(table, span) for span in spans.by_key.values()])
        times = np.arange(len(table)) / self._fps
        times[0] -= ROUNDING  # So that a time that is rounded still finds the first and last row.
        times[-1] += ROUNDING
        return {
            name: np.array([times, values])[:, np.isfinite(values)]
            for name, values in zip(binding.columns, binding.to_robot(actions).T, strict=True)
            if np.isfinite(values).any()
        }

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

    def _task_columns(self, language: Sequence[str]) -> list[str]:
        """The columns that may hold the instruction. Training read the annotations `language`."""
        data_set = self._data_set
        parts = data_set.modality.annotation
        columns = {key: part.original_key or f"annotation.{key}" for key, part in parts.items()}
        own = (columns.get(key, f"annotation.{key}") for key in language)
        if trained := [column for column in own if column in data_set.info.features]:
            return trained
        # A data set may annotate other things too, such as whether an episode is valid.
        keys = [key for key in parts if not _TASK_WORDS.isdisjoint(words_of(key))] or list(parts)
        keys = [key for key in language if key in parts] or keys
        found = list(dict.fromkeys(columns[key] for key in keys))
        if language and parts.keys().isdisjoint(language) and found[1:]:
            raise InputError(
                f"the checkpoint was trained on the annotation {language[0]}, and {data_set.path} "
                f"has {listing(keys)}; give one that name in meta/modality.json"
            )
        return [*found, "task_index"]

    def _trials(self, texts: Sequence[str]) -> list[Trial]:
        trials = []
        for text, group in groupby(range(len(texts)), texts.__getitem__):
            rows = list(group)
            if text.strip():
                trials.append(Trial(text, rows[0] / self._fps, rows[-1] / self._fps))
        return trials

    def _instructions(self, table: pa.Table, columns: Sequence[str]) -> list[str]:
        """Each row's instruction, from the first column that has any. It holds texts or indices."""
        for column in columns:
            entries = table[column].to_pylist() if column in table.column_names else []
            texts = [self._text_of(entry) for entry in entries]
            if any(texts):
                return texts
        return [""] * len(table)

    def _text_of(self, entry: Any) -> str:
        if isinstance(entry, list):
            return self._text_of(entry[0]) if entry else ""
        return entry if isinstance(entry, str) else self._data_set.tasks.get(entry) or ""

    def _camera(self, name: str, table: pa.Table, times: np.ndarray) -> Camera:
        if self._data_set.info.features[name].dtype == "video":
            stamps = self._values(table, Span("timestamp", 0, 1))[:, 0]
            return Camera(times, lambda row: self._data_set.image(self._index, name, stamps[row]))

        def image(row: int) -> np.ndarray:
            entry = table[name][row].as_py() if name in table.column_names else None
            data = entry.get("bytes") if isinstance(entry, dict) else None
            try:
                return images.decode_file(data or b"")
            except InputError as error:
                raise InputError(f"{self.name}, {name}, row {row}: {error}") from error

        return Camera(times, image)


def data_set_sources(data_set: DataSet, chosen: Sequence[range] | None) -> list[DataSetSource]:
    """The episodes whose indices are `chosen`, or else all."""
    lengths = data_set.lengths
    ends = {end for indices in chosen or () for end in (indices[0], indices[-1])}
    if absent := sorted(ends - lengths.keys()):
        raise InputError(
            f"{data_set.path} has no episode {listing(absent)}; it has {len(lengths)}, "
            f"from {min(lengths)} to {max(lengths)}"
        )
    wanted = [i for i in lengths if chosen is None or any(i in indices for indices in chosen)]
    usable = [index for index in wanted if index not in data_set.unusable]
    if not usable:
        raise InputError(". ".join(data_set.remarks))
    return [DataSetSource(data_set, index, lengths[index]) for index in usable]
