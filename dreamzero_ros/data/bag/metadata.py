"""Writing rosbag2's `metadata.yaml`, without which `ros2 bag play` refuses a folder."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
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


def is_foreign(folder: Path) -> bool:
    """Whether the folder is a bag that another program wrote."""
    with suppress(OSError), (folder / FILE_NAME).open("rb") as file:
        return file.read(len(_FIRST_LINE)) != _FIRST_LINE
    return (folder / FILE_NAME).exists()


def write(
    bag: Path, topics: Mapping[str, Topic], counts: Counter[str], span: tuple[int, int]
) -> None:
    """Describe the MCAP file `bag` beside it. `span` is its first and last time, in nanoseconds."""
    start, end = span

    def extent() -> dict[str, object]:
        return {
            "starting_time": {"nanoseconds_since_epoch": start},
            "duration": {"nanoseconds": end - start},
            "message_count": counts.total(),
        }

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
        **extent(),
        "topics_with_message_count": listed,
        "compression_format": "",
        "compression_mode": "",
        "relative_file_paths": [bag.name],
        "files": [{"path": bag.name, **extent()}],
    }
    text = yaml.safe_dump({"rosbag2_bagfile_information": information}, sort_keys=False)
    draft = bag.with_name(f".{bag.stem}.yaml")  # So that a kill never leaves half a file.
    try:
        draft.write_bytes(_FIRST_LINE + text.encode())
        draft.replace(bag.with_name(FILE_NAME))
    finally:
        draft.unlink(missing_ok=True)
