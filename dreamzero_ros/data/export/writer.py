"""Writing a LeRobot data set of format 2.1, with the modality.json of DreamZero's trainer."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dreamzero_ros.data.export.resampler import Segment
from dreamzero_ros.data.source import Notify
from dreamzero_ros.data.video import write_video
from dreamzero_ros.robot.pose_arms import PoseArm, pose_arms
from dreamzero_ros.robot.profile import Joint, Profile
from dreamzero_ros.robot.profile.conventions import Convention
from dreamzero_ros.schema import InputError, ProfileError
from dreamzero_ros.utils.images import fit, same_aspect

REPORT_FILE = "meta/dreamzero_ros.json"
REPORT_VERSION = 2
"""Version 1 lacks each episode's `cut` and `padding`."""
LEAST_ROWS = 48
"""DreamZero's trainer never samples an episode of up to 24 rows, and crashes on one of under 48."""

_STATE = "observation.state"
_ACTION = "action"
_TASK = "annotation.task"
_ANNOTATIONS = (
    "task",
    "language.action_text",
    "language.language_instruction",
    "language.language_instruction_2",
    "language.language_instruction_3",
)
"""The keys under which DreamZero's configurations look for the instruction."""
_INDICES = ("frame_index", "episode_index", "index", "task_index")
_EPISODES_A_FOLDER = 1000
_DATA_PATH = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
_VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
# Training reads single frames, so key frames are close together.
_H264 = {"crf": "16", "g": "8", "bf": "0", "preset": "fast"}
_SAMPLED_ROWS = 16
"""An image's statistics come from a grid with about so many rows."""

_Groups = Mapping[str, Mapping[str, Joint]]


class DataSetWriter:
    """Writes segments as episodes into an empty folder. The first one sets the layout."""

    def __init__(self, folder: Path, size: tuple[int, int] | None) -> None:
        """`size` is the width and height of all videos. With None, each view keeps its own."""
        self._folder = folder
        self._size = size
        self._sizes: dict[str, tuple[int, int]] = {}
        self._profile: Profile | None = None
        self._hands: tuple[object, list[PoseArm]] = None, []
        """Those of the last episode, with its profile and its URDF."""
        self._tasks: dict[str, int] = {}
        self._statistics: list[dict[str, Any]] = []
        self._origins: list[dict[str, Any]] = []
        self.episodes: list[dict[str, Any]] = []
        self.rows = 0

    def add(self, segment: Segment, padding: int, notify: Notify) -> None:
        """The last row is repeated `padding` times."""
        profile = segment.episode.profile
        trial = segment.trial
        self._profile = self._profile or profile
        if _layout(profile) != _layout(self._profile):
            raise InputError("its joints, cameras or rate differ from the first source's")
        index = len(self.episodes)
        columns = self._columns(segment, index, padding)
        length = len(columns[_STATE])
        table = {name: _arrow(values) for name, values in columns.items()}
        table[_TASK] = pa.array([trial.instruction] * length)
        pq.write_table(pa.table(table), self._path(_DATA_PATH, index))
        statistics = {
            name: _summary(values.reshape(length, -1)) for name, values in columns.items()
        }
        # The black views come last, since they take their size from a camera.
        for view in sorted(profile.cameras, key=lambda view: view not in segment.images):
            images = segment.images.get(view) or self._black(view, segment.rows)
            pixels: list[np.ndarray] = []
            path = self._path(_VIDEO_PATH, index, video_key=_camera_key(view))
            fitted = self._fitted(view, _padded(images, padding), pixels, notify)
            write_video(str(path), "mp4", "libx264", _H264, profile.control_rate, fitted)
            colours = np.concatenate(pixels)[..., None, None] / 255
            statistics[_camera_key(view)] = _summary(colours) | {"count": [length]}
        entry = {"episode_index": index}
        self.episodes.append(entry | {"tasks": [trial.instruction], "length": length})
        self._statistics.append(entry | {"stats": statistics})
        source, start = segment.episode.locate(segment.start)
        origin = {"source": source, "start": round(start, 3), "verdict": trial.verdict or None}
        self._origins.append(entry | origin | {"cut": segment.cut or None, "padding": padding})
        self.rows += length

    def finish(self, notices: list[str]) -> None:
        """Write meta/. `notices` are kept there, so that they stay with the data."""
        profile = self._profile
        assert profile is not None
        tasks = [{"task_index": index, "task": task} for task, index in self._tasks.items()]
        report = {"version": REPORT_VERSION, "episodes": self._origins, "notices": notices}
        self._write("meta/info.json", [self._info(profile)], indent=2)
        self._write("meta/modality.json", [_modality(profile)], indent=2)
        self._write("meta/tasks.jsonl", tasks)
        self._write("meta/episodes.jsonl", self.episodes)
        self._write("meta/episodes_stats.jsonl", self._statistics)
        self._write(REPORT_FILE, [report], indent=2)

    def _columns(self, segment: Segment, index: int, padding: int) -> dict[str, np.ndarray]:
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
        task_index = self._tasks.setdefault(segment.trial.instruction, len(self._tasks))
        return {
            _STATE: _in_model_units(positions, profile.keys),
            _ACTION: _in_model_units(targets, profile.action_keys),
            "timestamp": (rows / profile.control_rate).astype(np.float32),
            "frame_index": rows,
            "episode_index": np.full_like(rows, index),
            "index": self.rows + rows,
            "task_index": np.full_like(rows, task_index),
        }

    def _hands_in(self, profile: Profile, urdf: str) -> list[PoseArm]:
        if self._hands[0] != (profile, urdf):
            try:
                self._hands = (profile, urdf), pose_arms(profile, urdf)
            except ProfileError as error:
                raise InputError(str(error)) from error
        return self._hands[1]

    def _black(self, view: str, rows: int) -> Iterator[np.ndarray]:
        width, height = self._sizes.get(view) or next(iter(self._sizes.values()))
        return repeat(np.zeros((height, width, 3), np.uint8), rows)

    def _fitted(
        self, view: str, images: Iterable[np.ndarray], pixels: list[np.ndarray], notify: Notify
    ) -> Iterator[np.ndarray]:
        """Bring images to their view's size, and add some colours of each to `pixels`."""
        for image in images:
            own = image.shape[1], image.shape[0]
            even = own[0] // 2 * 2, own[1] // 2 * 2  # A video keeps its colours at half size.
            size = self._sizes.setdefault(view, self._size or even)
            if not same_aspect(own, size):
                notify(f"{view} is {own[0]}×{own[1]}, and is cropped to fit {size[0]}×{size[1]}")
            fitted = fit(image, size)
            stride = max(1, size[1] // _SAMPLED_ROWS)
            pixels.append(fitted[::stride, ::stride].reshape(-1, 3).copy())
            yield fitted

    def _info(self, profile: Profile) -> dict[str, Any]:
        rate = profile.control_rate
        fps = int(rate) if rate == int(rate) else rate
        features: dict[str, Any] = {}
        for column, groups in ((_STATE, profile.keys), (_ACTION, profile.action_keys)):
            names = [name for joints in groups.values() for name in joints]
            features[column] = {"dtype": "float32", "shape": [len(names)], "names": names}
        for view, (width, height) in self._sizes.items():
            facts: dict[str, object] = {"height": height, "width": width, "channels": 3, "fps": fps}
            facts |= {"codec": "h264", "pix_fmt": "yuv420p", "is_depth_map": False}
            features[_camera_key(view)] = {
                "dtype": "video",
                "shape": [height, width, 3],
                "names": ["height", "width", "channel"],
                "info": {f"video.{name}": value for name, value in facts.items()},
            }
        scalars = {_TASK: "string", "timestamp": "float32"} | dict.fromkeys(_INDICES, "int64")
        for column, dtype in scalars.items():
            features[column] = {"dtype": dtype, "shape": [1], "names": None}
        count = len(self.episodes)
        short = [each["episode_index"] for each in self.episodes if each["length"] < LEAST_ROWS]
        return {
            "codebase_version": "v2.1",
            "robot_type": profile.embodiment,
            "total_episodes": count,
            "total_frames": self.rows,
            "total_tasks": len(self._tasks),
            "total_videos": count * len(self._sizes),
            "total_chunks": (count - 1) // _EPISODES_A_FOLDER + 1,
            "chunks_size": _EPISODES_A_FOLDER,
            "fps": fps,
            "splits": {"train": f"0:{count}"},
            "data_path": _DATA_PATH,
            "video_path": _VIDEO_PATH,
            "features": features,
            **({"discarded_episode_indices": short} if short else {}),
        }

    def _path(self, template: str, index: int, **names: str) -> Path:
        chunk = index // _EPISODES_A_FOLDER
        path = self._folder / template.format(episode_chunk=chunk, episode_index=index, **names)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _write(self, name: str, entries: Iterable[object], indent: int | None = None) -> None:
        lines = (json.dumps(entry, indent=indent, allow_nan=False) + "\n" for entry in entries)
        self._path(name, 0).write_text("".join(lines))


def _camera_key(view: str) -> str:
    if "/" in view:
        raise InputError(f"the view {view} cannot name a folder; rename it in the profile")
    return f"observation.images.{view}"


def _padded(images: Iterable[np.ndarray], padding: int) -> Iterator[np.ndarray]:
    last = []
    for image in images:
        last = [image]
        yield image
    yield from last * padding


def _layout(profile: Profile) -> object:
    keys = [
        [(key, len(joints)) for key, joints in groups.items()]
        for groups in (profile.keys, profile.action_keys)
    ]
    poses = [arm.model_dump(include=set(Convention.model_fields)) for arm in profile.pose_arms]
    return keys, poses, set(profile.cameras), profile.control_rate


def _in_model_units(values: Mapping[str, np.ndarray], groups: _Groups) -> np.ndarray:
    columns = [
        joint.scale * values[name] + joint.offset
        for joints in groups.values()
        for name, joint in joints.items()
    ]
    return np.stack(columns, axis=1).astype(np.float32)


def _arrow(values: np.ndarray) -> pa.Array:
    if values.ndim == 1:
        return pa.array(values)
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def _summary(values: np.ndarray) -> dict[str, Any]:
    """LeRobot's statistics, over the first axis."""
    summary = {
        name: getattr(values, name)(axis=0).tolist() for name in ("min", "max", "mean", "std")
    }
    return summary | {"count": [len(values)]}


def _modality(profile: Profile) -> dict[str, Any]:
    def parts(column: str, groups: _Groups) -> dict[str, Any]:
        places = {}
        start = 0
        for key, joints in groups.items():
            end = start + len(joints)
            places[key] = {"original_key": column, "start": start, "end": end, "dtype": "float32"}
            start = end
        return places

    return {
        "state": parts(_STATE, profile.keys),
        "action": parts(_ACTION, profile.action_keys),
        "video": {view: {"original_key": _camera_key(view)} for view in profile.cameras},
        "annotation": {key: {"original_key": _TASK} for key in _ANNOTATIONS},
    }
