"""Writing segments as the episodes of a LeRobot data set, in the model's units."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dreamzero_ros.data.export import features
from dreamzero_ros.data.export.features import ACTION, INTERVENTION, STATE, Groups
from dreamzero_ros.data.export.layouts import Layout, write_json
from dreamzero_ros.data.export.resampler import Segment
from dreamzero_ros.data.lerobot.data_set import DataSet
from dreamzero_ros.data.lerobot.meta import Feature, Info
from dreamzero_ros.data.lerobot.statistics import Statistics, summary
from dreamzero_ros.data.source import Notify
from dreamzero_ros.data.video import write_video
from dreamzero_ros.robot.pose_arms import PoseArm, pose_arms
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.profile.conventions import Convention
from dreamzero_ros.schema import InputError, ProfileError
from dreamzero_ros.utils.images import fit, same_aspect

_SAMPLED_ROWS = 16
"""An image's statistics come from a grid with about so many rows."""
_OTHER_UNITS = 15
"""States that differ by this factor have other units, such as degrees and radians."""
_UNREADABLE_WIDTHS = (2, 4, 6, 8, 12, 16, 24, 48, 72)
"""Of all even widths below 2,000, those on which decord 0.6 fails. DreamZero's trainer uses it."""


class DataSetWriter:
    """The first segment sets the features of a new data set. One that exists keeps its own."""

    def __init__(self, layout: Layout, size: tuple[int, int] | None) -> None:
        """`size` is the width and height of a new one's videos. With None, each view's own."""
        self.layout = layout
        self._size = size
        self._profile: Profile | None = None
        self._hands: tuple[object, list[PoseArm]] = None, []
        """Those of the last episode, with its profile and its URDF."""
        self._info: Info
        self._schema: pa.Schema
        self._cameras: dict[str, str]
        """The data set's key for each view."""

    def add(self, segment: Segment, padding: int, notify: Notify) -> None:
        """The last row is repeated `padding` times."""
        profile = segment.episode.profile
        trial = segment.trial
        images = dict(segment.images)
        vectors = self._vectors(segment, padding)
        if self._profile is None:
            self._profile = profile
            if self.layout.before:
                self._adopt(self.layout.before, profile, vectors[STATE], notify)
            else:
                self._begin(profile, images, notify)
            self._tell_unreadable(notify)
        if _shape_of(profile) != _shape_of(self._profile):
            raise InputError("its joints, cameras or rate differ from the first source's")
        length = segment.rows + padding
        statistics = self._write_table(vectors | self._scalars(segment, length), trial.instruction)
        for view, key in self._cameras.items():
            own = _padded(images[view], padding) if view in images else None
            statistics[key] = self._write_video(view, own, length, notify)
        number = trial.notice.trial if trial.notice else 0
        labels = {"trial": number, "variant": trial.variant, "verdict": trial.verdict}
        self.layout.add({"tasks": [trial.instruction], "length": length, **labels}, statistics)

    def _begin(
        self, profile: Profile, images: dict[str, Iterator[np.ndarray]], notify: Notify
    ) -> None:
        """Make a new data set's features. Each view's first image is looked at, and put back."""
        sizes = {}
        for view, own in images.items():
            first = next(own)
            images[view] = chain([first], own)
            sizes[view] = self._size or self._size_for(view, first, notify)
        sizes |= {view: next(iter(sizes.values())) for view in profile.cameras if view not in sizes}
        layout = self.layout
        rate = profile.control_rate
        fps = int(rate) if rate == int(rate) else rate
        with_text = layout.is_for_dreamzero
        own_features = features.new_features(profile, sizes, fps, with_text)
        layout.info |= {"robot_type": profile.embodiment, "fps": fps, "features": own_features}
        write_json(layout.folder / "meta/modality.json", features.new_modality(profile, with_text))
        self._info = Info.model_validate(layout.info)
        self._cameras = {view: features.camera_key(view) for view in sizes}
        columns = {name: own for name, own in self._info.features.items() if not own.is_camera}
        self._schema = pa.schema({name: _type_of(name, own) for name, own in columns.items()})

    def _size_for(self, view: str, image: np.ndarray, notify: Notify) -> tuple[int, int]:
        """The nearest to the image's own that the format's readers take."""
        # A video keeps its colours at half size.
        own = width, height = image.shape[1] // 2 * 2, image.shape[0] // 2 * 2
        while self.layout.is_for_dreamzero and width in _UNREADABLE_WIDTHS:
            width, height = 2 * width, 2 * height
        if (width, height) != own:
            notify(
                f"{view} is enlarged to {width}×{height}, since DreamZero's trainer cannot read a "
                f"video that is {own[0]} wide"
            )
        return width, height

    def _tell_unreadable(self, notify: Notify) -> None:
        """The user's own data set, or `--size`, may be meant for another trainer."""
        for key in self._cameras.values() if self.layout.is_for_dreamzero else ():
            (width, _), codec, _ = features.video_format(self._info.features[key])
            if codec == "av1" or width in _UNREADABLE_WIDTHS:
                kind = "AV1 videos" if codec == "av1" else f"videos that are {width} wide"
                notify(f"the data set has {kind}, which DreamZero's trainer cannot read by decord")

    def _adopt(self, before: DataSet, profile: Profile, state: np.ndarray, notify: Notify) -> None:
        """Take the features of the data set that is added to, or refuse it."""
        first = min(before.lengths)
        self._schema = before.schema(first)
        if problems := list(features.misfits(before, profile, self._schema.names)):
            raise InputError(f"the features of {before.path} differ: {'; '.join(problems)}")
        theirs = abs(np.array(before.rows(first, [STATE])[STATE].to_pylist(), float)).max()
        ours = abs(state).max()
        if max(theirs, ours) > _OTHER_UNITS * max(min(theirs, ours), 1):
            raise InputError(
                f"the units of {before.path} differ: its states reach {theirs:.3g}, and the "
                f"robot's {ours:.3g}; record with a profile whose `scale` gives its units"
            )
        self._info = before.info
        self._cameras = features.cameras_in(before, profile)
        if INTERVENTION not in self._schema.names:
            notify(f"{before.path} has no column `{INTERVENTION}`, and is given none")

    def _vectors(self, segment: Segment, padding: int) -> dict[str, np.ndarray]:
        profile = segment.episode.profile
        rows = np.arange(segment.rows + padding)
        # Padding repeats the joints and not the values, since a last step must not be repeated.
        positions, targets = (
            {name: values.take(rows, mode="clip") for name, values in own.items()}
            for own in (segment.positions, segment.actions)
        )
        start = {name: values[0] for name, values in positions.items()}
        for hand in self._hands_in(profile, segment.episode.urdf):
            positions |= hand.values("state", positions, start) if hand.arm.is_pose("state") else {}
            targets |= hand.actions(targets, positions, start) if hand.arm.is_pose("action") else {}
        return {
            STATE: _in_model_units(positions, profile.keys),
            ACTION: _in_model_units(targets, profile.action_keys),
        }

    def _scalars(self, segment: Segment, length: int) -> dict[str, np.ndarray]:
        layout = self.layout
        rows = np.arange(length)
        return {
            INTERVENTION: segment.by_operator.take(rows, mode="clip"),
            "timestamp": (rows / self._info.rate).astype(np.float32),
            "frame_index": rows,
            "episode_index": np.full_like(rows, layout.next_index),
            "index": layout.rows + rows,
            "task_index": np.full_like(rows, layout.task_index(segment.trial.instruction)),
        }

    def _hands_in(self, profile: Profile, urdf: str) -> list[PoseArm]:
        if self._hands[0] != (profile, urdf):
            try:
                self._hands = (profile, urdf), pose_arms(profile, urdf)
            except ProfileError as error:
                raise InputError(str(error)) from error
        return self._hands[1]

    def _write_table(self, columns: Mapping[str, np.ndarray], task: str) -> dict[str, Statistics]:
        """Any other column is an annotation, which holds the task's text or its index."""
        arrays = []
        statistics = {}
        for field in self._schema:
            values = columns.get(field.name, columns["task_index"])
            values = values.reshape(len(values), -1)
            is_list = pa.types.is_nested(field.type)
            if "string" in str(field.type):
                values = np.full(values.shape, task, object)
            else:
                statistics[field.name] = summary(values, len(values), self.layout.has_quantiles)
            arrays.append(pa.array((values if is_list else values[:, 0]).tolist()).cast(field.type))
        pq.write_table(pa.table(arrays, schema=self._schema), self.layout.new_file())
        return statistics

    def _write_video(
        self, view: str, images: Iterable[np.ndarray] | None, length: int, notify: Notify
    ) -> Statistics:
        """Without `images` it is black."""
        key = self._cameras[view]
        size, codec, _ = features.video_format(self._info.features[key])
        pixels = []

        def fitted(image: np.ndarray) -> np.ndarray:
            own = image.shape[1], image.shape[0]
            if not same_aspect(own, size):
                misfit = f"{view} is {own[0]}×{own[1]}, and"
                if self.layout.before:
                    raise InputError(
                        f"{misfit} the data set's {size[0]}×{size[1]} has another shape"
                    )
                notify(f"{misfit} is cropped to fit {size[0]}×{size[1]}")
            if self.layout.before and own[0] < size[0]:
                notify(f"{view} is {own[0]}×{own[1]}, and is enlarged to {size[0]}×{size[1]}")
            image = fit(image, size)
            stride = max(1, size[1] // _SAMPLED_ROWS)
            pixels.append(image[::stride, ::stride].reshape(-1, 3).copy())
            return image

        images = images or repeat(np.zeros((size[1], size[0], 3), np.uint8), length)
        os.environ.setdefault("SVT_LOG", "1")  # Or it prints its settings for each video.
        path = str(self.layout.new_file(key))
        write_video(path, "mp4", *features.ENCODERS[codec], self._info.rate, map(fitted, images))
        colours = np.concatenate(pixels)[..., None, None] / 255
        return summary(colours, length, self.layout.has_quantiles)


def _type_of(name: str, feature: Feature) -> pa.DataType:
    kind: Any = pa.type_for_alias(feature.dtype)
    return pa.list_(kind, feature.shape[0]) if name in (STATE, ACTION) else kind


def _padded(images: Iterable[np.ndarray], padding: int) -> Iterator[np.ndarray]:
    last = []
    for image in images:
        last = [image]
        yield image
    yield from last * padding


def _shape_of(profile: Profile) -> object:
    keys = [
        [(key, len(joints)) for key, joints in groups.items()]
        for groups in (profile.keys, profile.action_keys)
    ]
    poses = [arm.model_dump(include=set(Convention.model_fields)) for arm in profile.pose_arms]
    return keys, poses, set(profile.cameras), profile.control_rate


def _in_model_units(values: Mapping[str, np.ndarray], groups: Groups) -> np.ndarray:
    columns = [
        joint.scale * values[name] + joint.offset
        for joints in groups.values()
        for name, joint in joints.items()
    ]
    return np.stack(columns, axis=1).astype(np.float32)
