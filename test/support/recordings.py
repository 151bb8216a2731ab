"""Reading, generating and writing the messages of a bag."""

from contextlib import contextmanager

import numpy as np
import yaml
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from dreamzero_ros import demo
from dreamzero_ros.cli import main
from dreamzero_ros.data import recording
from dreamzero_ros.data.bag import Bag
from dreamzero_ros.data.episode import ReadOptions
from dreamzero_ros.data.formats import open_sources
from dreamzero_ros.schema.time import SECOND, stamp_of
from dreamzero_ros.sensing.topics import input_topics
from support.reference import assert_close
from support.rig import START, joint_state
from support.robots import ARM, HOME, KNUCKLE, TOPICS, compressed, encoded, profile, text

STORE = get_typestore(Stores.ROS2_JAZZY)


def read(path):
    """Return the topic, the message and the recorded time of each DROID input in a bag."""
    with Bag(path) as bag:
        return list(bag.messages(input_topics(profile())))


@contextmanager
def open_recording(path):
    """Give the `Episode` of a recording, or of a folder of them."""
    with open_sources(path) as (source,):
        yield source.read(ReadOptions(source.settings.profile))


def calls_of(source, binding, instruction=None, notify=print):
    """Return the capture and the observation of each call of the model."""
    episode = source.read(ReadOptions(binding.profile, binding, instruction))
    return list(source.calls(episode, binding, notify))


def generated(seconds):
    """Return pairs of a topic and a message like DROID's: joints at 15 Hz, and JPEGs at 5 Hz."""
    messages = [("instruction", text("pick up the cup"))]
    generator = np.random.default_rng(0)
    for step in range(round(seconds * 15) + 1):
        stamp = START + round(step * SECOND / 15)
        messages.append(
            ("joint_states", joint_state(stamp, [*ARM, KNUCKLE], [*HOME + step / 500, 0.2]))
        )
        for topic in TOPICS if step % 3 == 0 else ():
            image = generator.integers(0, 256, (9, 16, 3), np.uint8).repeat(4, 0).repeat(4, 1)
            messages.append((f"{topic}/compressed", compressed(stamp, encoded(image, ".jpg"))))
    return messages


def array(values):
    layout = STORE.types["std_msgs/msg/MultiArrayLayout"]([], 0)
    return STORE.types["std_msgs/msg/Float64MultiArray"](layout, np.array(values, float))


def trajectory(start, rows, period, joints=ARM):
    """Return a JointTrajectory whose first row is due one `period` after the stamp `start`."""
    none = np.zeros(0)
    points = []
    for index, row in enumerate(rows, 1):
        due = divmod(round(index * period * SECOND), SECOND)
        duration = STORE.types["builtin_interfaces/msg/Duration"](*due)
        point = STORE.types["trajectory_msgs/msg/JointTrajectoryPoint"]
        points.append(point(np.array(row), none, none, none, duration))
    header = joint_state(start, [], []).header
    return STORE.types["trajectory_msgs/msg/JointTrajectory"](header, list(joints), points)


def stamp(message):
    """Return a message's stamp in nanoseconds, or `START` if it has no header."""
    return stamp_of(message.header.stamp) if hasattr(message, "header") else START


def write(path, messages, compression=None):
    """Write a bag of (topic, message) or (topic, message, time). The default time is the stamp."""
    writer = Writer(path, version=8, storage_plugin=StoragePlugin.MCAP)
    connections = {}
    if compression:
        writer.set_compression(CompressionMode[compression], CompressionFormat.ZSTD)
    with writer:
        timed = [(entry[2] if entry[2:] else stamp(entry[1]), *entry[:2]) for entry in messages]
        for time, topic, message in sorted(timed, key=lambda entry: entry[0]):
            kind = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(f"/{topic}", kind, typestore=STORE)
            writer.write(connections[topic], time, STORE.serialize_cdr(message, kind))
    return path


def described(folder):
    """Return what a bag's metadata.yaml says about it."""
    return yaml.safe_load((folder / "metadata.yaml").read_text())["rosbag2_bagfile_information"]


def assert_replays(path, folder):
    """Check that a recording of the demo replays to the chunks in it, and return those."""
    out = folder / "out.npz"
    assert main(["replay", str(path), "--checkpoint", str(demo.CHECKPOINT), "--out", str(out)]) == 0
    with Bag(path) as bag:
        recorded = bag.messages({recording.ACTION_CHUNK: "dreamzero_ros/msg/ActionChunk"})
        chunks = np.array([message.absolute.reshape(24, 3) for _, message, _ in recorded])
    assert_close(np.load(out)["absolute"][: len(chunks)], chunks, 1e-4)
    return chunks
