"""Writing rosbag2's `metadata.yaml`, without which `ros2 bag play` refuses a folder."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import yaml

FILE_NAME = "metadata.yaml"

_VERSION = 5
"""The format version that Humble writes, which every later rosbag2 reads too."""
_FIRST_LINE = b"# By dreamzero_ros, for the newest recording in this folder.\n"
"""The comment by which we recognize a metadata file as ours."""

# Keep the last 10, reliably. The durability is 1 for transient local and 2 for volatile.
_QOS = """\
- history: 1
  depth: 10
  reliability: 1
  durability: %d
  liveliness: 1
  avoid_ros_namespace_conventions: false
  deadline: {sec: 0, nsec: 0}
  lifespan: {sec: 0, nsec: 0}
  liveliness_lease_duration: {sec: 0, nsec: 0}
"""


class Topic(NamedTuple):
    """What a bag says about a topic."""

    kind: str
    """The message type, such as `std_msgs/msg/String`."""
    definition: str
    """The text of the type's .msg file, followed by those that it needs."""
    latched: bool = False

    @property
    def qos(self) -> str:
        """The QoS that a player is to publish with, as rosbag2's `offered_qos_profiles`."""
        return _QOS % (1 if self.latched else 2)


@dataclass
class Contents:
    """What a bag says about one of its files. Times are in nanoseconds."""

    name: str
    counts: Counter[str]
    start: int = 0
    end: int = 0

    def extent(self) -> dict[str, object]:
        return {
            "starting_time": {"nanoseconds_since_epoch": self.start},
            "duration": {"nanoseconds": self.end - self.start},
            "message_count": self.counts.total(),
        }


def is_foreign(folder: Path) -> bool:
    """Whether the folder is a bag that another program wrote."""
    with suppress(OSError), (folder / FILE_NAME).open("rb") as file:
        return file.read(len(_FIRST_LINE)) != _FIRST_LINE
    return (folder / FILE_NAME).exists()


def write(folder: Path, topics: Mapping[str, Topic], files: Sequence[Contents]) -> None:
    """Describe the MCAP files of one recording beside them."""
    counts = sum((file.counts for file in files), Counter[str]())
    whole = Contents("", counts, min(file.start for file in files), max(file.end for file in files))
    listed = [
        {
            "topic_metadata": {
                "name": name,
                "type": topic.kind,
                "serialization_format": "cdr",
                "offered_qos_profiles": topic.qos,
            },
            "message_count": counts[name],
        }
        for name, topic in topics.items()
        if name in counts
    ]
    information = {
        "version": _VERSION,
        "storage_identifier": "mcap",
        **whole.extent(),
        "topics_with_message_count": listed,
        "compression_format": "",
        "compression_mode": "",
        "relative_file_paths": [file.name for file in files],
        "files": [{"path": file.name, **file.extent()} for file in files],
    }
    text = yaml.safe_dump({"rosbag2_bagfile_information": information}, sort_keys=False)
    draft = folder / f".{files[0].name}.yaml"  # So that a kill never leaves half a file.
    try:
        draft.write_bytes(_FIRST_LINE + text.encode())
        draft.replace(folder / FILE_NAME)
    finally:
        draft.unlink(missing_ok=True)
