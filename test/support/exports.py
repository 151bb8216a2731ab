"""Running `dreamzero export`, and reading what it wrote."""

import json

import av
import numpy as np
import pyarrow.parquet as pq

from dreamzero_ros.cli import main
from support.recordings import write


class Exported:
    def __init__(self, folder, *arguments):
        self.path = folder / "set"
        assert main(["export", *map(str, arguments), "--out", str(self.path)]) == 0
        self.episodes = [pq.read_table(f).to_pydict() for f in sorted(self.path.glob("data/*/*"))]
        self.origins = self.meta("dreamzero_ros")["episodes"]
        self.notices = "\n".join(self.meta("dreamzero_ros")["notices"])

    @classmethod
    def of(cls, folder, messages, *options, robot="droid"):
        return cls(folder, write(folder / "bag", messages), "--robot", robot, *options)

    def meta(self, name):
        return json.loads((self.path / "meta" / f"{name}.json").read_text())

    def images(self, view, episode=0):
        path = sorted(self.path.glob(f"videos/**/observation.images.{view}/**/*.mp4"))[episode]
        with av.open(str(path)) as video:
            return np.array([frame.to_ndarray(format="rgb24") for frame in video.decode()])

    def column(self, name, index):
        """One value of every row of every episode."""
        return np.concatenate([np.array(episode[name])[:, index] for episode in self.episodes])

    def rows(self, episode=0):
        """The source's rows, as told by the first joint."""
        return [round(100 * state[0]) for state in self.episodes[episode]["observation.state"]]
