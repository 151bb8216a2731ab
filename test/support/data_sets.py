"""Writing LeRobot data sets, laid out as those that the `lerobot` package wrote."""

import json
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from support.checkpoints import INSTRUCTION, drawn_image, drawn_state
from support.robots import encoded

LOSSLESS = ("libx264rgb", "rgb24", {"crf": "0", "preset": "ultrafast", "g": "10"})
H264 = ("libx264", "yuv420p", {"crf": "10", "g": "10"})
OPEN_GOP = ("libx265", "yuv420p", {"g": "2", "x265-params": "log-level=none:scenecut=0"})
"""With LeRobot's settings for HEVC, every other frame is stored after the next key frame."""
PNG = None
"""In place of a codec: the images are in the table."""

COLOURS_IN_AV1 = Path(__file__).with_name("colours_av1.mp4")
"""The top view of the test of lossy video, from libsvtav1 with `crf=10`, `g=2` and `preset=12`.

It is stored because that encoder gives its caller real-time priority when it runs as root.
"""


@dataclass
class EpisodeRows:
    """One episode's rows."""

    images: dict
    """For each view, an image for each row."""
    state: np.ndarray
    action: np.ndarray
    tasks: list


def drawn_episode(robot, rows=30, first=0):
    """Return the observations of `drawn_observation`. Each action is the state of the next row."""
    steps = range(first, first + rows + 1)
    state = np.array([np.hstack(list(drawn_state(robot, step).values())) for step in steps])
    images = {view: [drawn_image(view, step) for step in steps[:-1]] for view in robot.views}
    return EpisodeRows(images, state[:-1], state[1:], [INSTRUCTION] * rows)


def write_data_set(folder, episodes, version="v2.1", codec=LOSSLESS, fps=15, names=None):
    """`names` are those of the state's values."""
    tasks = list(dict.fromkeys(task for episode in episodes for task in episode.tasks))
    tables = [_table(episode, index, tasks, fps, codec) for index, episode in enumerate(episodes)]
    videos = {
        f"observation.images.{view}": [episode.images[view] for episode in episodes]
        for view in episodes[0].images
    }
    features = {
        name: {"dtype": "video" if codec else "image", "shape": clips[0][0].shape}
        for name, clips in videos.items()
    }
    for name, values in (("observation.state", episodes[0].state), ("action", episodes[0].action)):
        features[name] = {"dtype": "float32", "shape": values.shape[1:], "names": names}
    write = _write_shared_files if version == "v3.0" else _write_own_files
    paths = write(folder, tables, videos if codec else {}, tasks, codec, fps)
    info = {"codebase_version": version, "fps": fps, "chunks_size": 1000, "features": features}
    write_json(folder / "meta/info.json", info | paths)
    return folder


def write_json(path, content):
    _place(path).write_text(json.dumps(content))


def edit_json(path, change):
    """`change` alters the content in place."""
    content = json.loads(path.read_text())
    change(content)
    write_json(path, content)


def name_actions(folder, names):
    edit_json(
        folder / "meta/info.json", lambda info: info["features"]["action"].update(names=names)
    )


def _place(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _table(episode, index, tasks, fps, codec):
    rows = np.arange(len(episode.state))
    columns = {
        "observation.state": list(episode.state.astype(np.float32)),
        "action": list(episode.action.astype(np.float32)),
        "timestamp": (rows / fps).astype(np.float32),
        "frame_index": rows,
        "episode_index": np.full(len(rows), index),
        "task_index": [tasks.index(task) for task in episode.tasks],
    }
    for view, images in episode.images.items() if codec is PNG else ():
        entries = [{"bytes": bytes(encoded(each)), "path": "frame.png"} for each in images]
        columns[f"observation.images.{view}"] = entries
    return pa.table(columns)


def _write_own_files(folder, tables, videos, tasks, codec, fps):
    for index, table in enumerate(tables):
        pq.write_table(table, _place(folder / f"data/chunk-000/episode_{index:06d}.parquet"))
        for name, clips in videos.items():
            path = folder / f"videos/chunk-000/{name}/episode_{index:06d}.mp4"
            write_video(path, clips[index], codec, fps)
    lines = {
        "episodes": [{"episode_index": i, "length": len(table)} for i, table in enumerate(tables)],
        "tasks": [{"task_index": index, "task": task} for index, task in enumerate(tasks)],
    }
    for name, entries in lines.items():
        _place(folder / f"meta/{name}.jsonl").write_text("\n".join(map(json.dumps, entries)))
    chunk = "chunk-{episode_chunk:03d}"
    episode = "episode_{episode_index:06d}"
    return {
        "data_path": f"data/{chunk}/{episode}.parquet",
        "video_path": f"videos/{chunk}/{{video_key}}/{episode}.mp4",
    }


def _write_shared_files(folder, tables, videos, tasks, codec, fps):
    """The row groups end within episodes, as they do in a converted data set."""
    first = "chunk-000/file-000"
    pq.write_table(pa.concat_tables(tables), _place(folder / f"data/{first}.parquet"), 50)
    lengths = [len(table) for table in tables]
    episodes = {"episode_index": list(range(len(tables))), "length": lengths}
    for prefix in ("data", *(f"videos/{name}" for name in videos)):
        episodes[f"{prefix}/chunk_index"] = episodes[f"{prefix}/file_index"] = [0] * len(tables)
    for name, clips in videos.items():
        images = [image for clip in clips for image in clip]
        write_video(folder / f"videos/{name}/{first}.mp4", images, codec, fps)
        ends = np.cumsum([0, *map(len, clips)]) / fps
        episodes[f"videos/{name}/from_timestamp"] = ends[:-1]
        episodes[f"videos/{name}/to_timestamp"] = ends[1:]
    pq.write_table(pa.table(episodes), _place(folder / f"meta/episodes/{first}.parquet"))
    texts = {"task_index": list(range(len(tasks))), "__index_level_0__": tasks}
    pq.write_table(pa.table(texts), folder / "meta/tasks.parquet")
    return {
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    }


def write_video(path, images, codec=LOSSLESS, fps=15, first_frame=0):
    name, pixel_format, options = codec
    with av.open(str(_place(path)), "w") as container:
        stream = container.add_stream(name, Fraction(fps), options=options)
        stream.height, stream.width = images[0].shape[:2]
        stream.pix_fmt = pixel_format
        for number, image in enumerate(images, first_frame):
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
