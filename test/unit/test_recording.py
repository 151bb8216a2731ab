"""A recording is a bag that replays to its chunks, and writing it never holds up the robot."""

import shutil
import threading
import time
from contextlib import ExitStack

import numpy as np
import pytest
from mcap.reader import make_reader
from rosbags.rosbag2 import Reader
from scipy.spatial.transform import Rotation

from dreamzero_ros import DreamZeroError, demo
from dreamzero_ros.cli import main
from dreamzero_ros.data import recording
from dreamzero_ros.data.bag import Bag
from dreamzero_ros.data.bag.metadata import Topic
from dreamzero_ros.data.bag.writer import BagWriter
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.robot.urdf.transforms import fixed_transforms, moving_transforms
from dreamzero_ros.schema.options import PolicyNodeOptions
from dreamzero_ros.schema.parameters import parameters_of
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sensing.topics import TEXT
from support.recordings import assert_replays, described
from support.reference import ROOT, assert_close
from support.robots import profile_text
from support.servers import eventually
from support.storage import write_mcap

RECORDING = ROOT / "test" / "formats" / "recording-1.mcap"
TYPES = {
    "/text": Topic(TEXT, "string data"),
    "/latched": Topic(TEXT, "string data", latched=True),
}


def text(size, topic="/text"):
    return [(topic, b"\0\1\0\0" + (size + 1).to_bytes(4, "little") + b"a" * size + b"\0")]


def texts(path):
    with Bag(path) as bag:
        return [len(message.data) for _, message, _ in bag.messages({"/text": TEXT})]


def test_a_recording_of_format_1_replays_to_its_chunks(tmp_path):
    assert len(assert_replays(RECORDING, tmp_path)) == 2


def test_a_recording_of_format_1_without_chunks_is_read_up_to_a_cut(tmp_path):
    content = RECORDING.read_bytes()
    (tmp_path / "cut.mcap").write_bytes(content[: content.rindex(b'{"moment"')])
    with Bag(tmp_path) as bag:
        assert len(list(bag.messages({recording.OBSERVATION: TEXT}))) == 1


def test_a_recordings_images_are_not_turned_again(tmp_path, capsys):
    turned = {"topic": "camera/wrist/image_raw", "rotate": 180}
    cameras = load_profile("demo").cameras | {"wrist": turned}
    (tmp_path / "robot.yaml").write_text(profile_text("demo", cameras=cameras))
    options = ["--checkpoint", demo.CHECKPOINT, "--robot", tmp_path / "robot.yaml"]
    assert main(["replay", *map(str, [RECORDING, *options, "--out", tmp_path / "out.npz"])]) == 1
    assert "another rotate or mirror cannot take effect" in capsys.readouterr().err


def test_a_recording_of_a_later_format_is_refused(tmp_path):
    later = RECORDING.read_bytes().replace(b'{"version":1,"dreamzero', b'{"version":4,"dreamzero')
    (tmp_path / "later.mcap").write_bytes(later)
    with Bag(tmp_path) as bag, pytest.raises(DreamZeroError, match="version 4; update"):
        recording.read_settings(bag)


def test_a_bag_cut_anywhere_gives_its_whole_messages(tmp_path):
    writer = BagWriter(tmp_path / "whole.mcap", TYPES, 1 << 20)
    for size in (30, 40, 50):
        writer.add(7, lambda size=size: text(size), flush=True)
    writer.close()
    content = writer.path.read_bytes()
    counts = set()
    for length in range(content.index(b"a" * 30) + 31, len(content) + 1, 23):
        (cut := tmp_path / "cut.mcap").write_bytes(content[:length])
        found = texts(cut)
        assert found == [30, 40, 50][: len(found)]
        counts.add(len(found))
    assert counts == {1, 2, 3}


def test_a_recording_ends_whole_at_its_limit(tmp_path):
    writer = BagWriter(tmp_path / "bag.mcap", TYPES, 1 << 20)
    for _ in range(20):
        writer.add(1, lambda: text(100_000))
    writer.close()
    assert "limit of 1 MiB" in writer.problem
    assert writer.path.stat().st_size <= 1 << 20
    assert texts(writer.path) == [100_000] * 9


def test_many_small_messages_and_their_index_stay_within_the_limit(tmp_path):
    writer = BagWriter(tmp_path / "bag.mcap", TYPES, 1 << 20)
    for _ in range(2000):
        writer.add(1, lambda: text(1) * 5 + text(1, "/latched") * 5, flush=True)
    writer.close()
    assert "limit of 1 MiB" in writer.problem
    assert 1 << 19 < writer.path.stat().st_size <= 1 << 20


def record(path, *sizes, start=100):
    writer = BagWriter(path, TYPES, 1 << 20)
    writer.add(start, lambda: text(1, "/latched"))
    for size in sizes:
        writer.add(start + size, lambda size=size: text(size))
    writer.close()
    assert not writer.problem


def test_a_recording_is_a_rosbag2_folder_with_an_index_and_qos(tmp_path):
    record(tmp_path / "run.mcap", 30, 40)
    with Reader(tmp_path) as reader:  # rosbags, which goes by metadata.yaml.
        assert (reader.start_time, reader.message_count) == (100, 3)
        offers = {c.topic: c.ext.offered_qos_profiles[0] for c in reader.connections}
        assert [logged for _, logged, _ in reader.messages()] == [100, 130, 140]
    assert described(tmp_path)["duration"] == {"nanoseconds": 40}
    assert offers["/latched"].durability.name == "TRANSIENT_LOCAL"
    assert offers["/text"].durability.name == "VOLATILE"
    assert offers["/text"].reliability.name == "RELIABLE"
    with (tmp_path / "run.mcap").open("rb") as file:
        summary = make_reader(file, validate_crcs=True).get_summary()
    assert summary.chunk_indexes
    assert all(chunk.message_index_offsets for chunk in summary.chunk_indexes)
    for channel in summary.channels.values():
        assert channel.metadata == {"offered_qos_profiles": TYPES[channel.topic].qos}


def test_messages_and_their_metadata_reach_the_disk_while_nothing_more_comes(tmp_path):
    writer = BagWriter(tmp_path / "run.mcap", TYPES, 1 << 20)
    writer.add(1, lambda: text(30))
    eventually((tmp_path / "metadata.yaml").exists)
    assert texts(tmp_path) == [30]
    writer.close()


def test_metadata_names_the_newest_run_and_replay_still_reads_them_all(tmp_path):
    record(tmp_path / "first.mcap", 30)
    record(tmp_path / "second.mcap", 40, start=1000)
    assert described(tmp_path)["relative_file_paths"] == ["second.mcap"]
    assert texts(tmp_path) == texts(tmp_path / "metadata.yaml") == [30, 40]


def test_another_bags_metadata_is_left_alone(tmp_path):
    (tmp_path / "metadata.yaml").write_text("rosbag2_bagfile_information: theirs")
    record(tmp_path / "run.mcap", 30)
    assert described(tmp_path) == "theirs"
    assert texts(tmp_path / "run.mcap") == [30]


def test_transforms_follow_origins_axes_and_mimic_rules_and_guess_nothing():
    def joint(name, kind, extra=""):
        limit = '<limit lower="-9" upper="9" effort="1" velocity="1"/>'
        return (
            f'<joint name="{name}" type="{kind}"><parent link="base"/><child link="{name}"/>'
            f'<origin xyz="1 0 0" rpy="0 0 {np.pi / 2}"/><axis xyz="1 0 0"/>{limit}{extra}</joint>'
        )

    joints = [
        joint("mount", "fixed"),
        joint("wrist", "revolute"),
        joint("finger", "prismatic", '<mimic joint="wrist" multiplier="2" offset="0.5"/>'),
        joint("tip", "prismatic", '<mimic joint="finger" multiplier="-1" offset="1"/>'),
        joint("wheel", "continuous"),
        joint("loop", "revolute", '<mimic joint="loop"/>'),
    ]
    robot = Description(f'<robot name="r">{"".join(joints)}</robot>')
    (mount,) = fixed_transforms(robot)
    assert (mount.parent, mount.child) == ("base", "mount")
    wrist, finger, tip = moving_transforms(robot, {"wrist": np.pi / 2})
    turns = Rotation.from_matrix([mount.origin[:3, :3], wrist.origin[:3, :3]]).as_quat()
    assert_close(turns, [[0, 0, 0.5**0.5, 0.5**0.5], [0.5] * 4], 1e-12)
    places = [joint.origin[:3, 3] for joint in (mount, finger, tip)]
    assert_close(places, [[1, 0, 0], [1, np.pi + 0.5, 0], [1, 0.5 - np.pi, 0]], 1e-12)


@pytest.mark.parametrize("sound", [True, False])
def test_fixed_joints_are_latched_and_a_bad_description_does_not_end_a_recording(tmp_path, sound):
    pytest.importorskip("rclpy", reason="ROS 2 is not installed")
    from dreamzero_ros.nodes.policy.recorder import Recorder

    mount = '<joint name="mount" type="fixed"><parent link="table"/><child link="base"/>'
    mount += '<origin xyz="0 0 0.75"/></joint></robot>'
    settings = {name: p.default for name, p in parameters_of(PolicyNodeOptions).items()}
    settings["record"] = str(tmp_path)
    profile = load_profile("demo")
    with ExitStack() as stack:
        recorder = Recorder(settings, profile, lambda: SECOND, stack)
        recorder.describe(demo.DESCRIPTION.read_text().replace("</robot>", mount * sound))
        recorder.add_joints(SECOND, dict.fromkeys(profile.joint_names, 0.1))
    assert not recorder.writer.problem
    with Reader(tmp_path) as reader:
        offers = {c.topic: c.ext.offered_qos_profiles[0].durability for c in reader.connections}
    latched = {topic for topic, offer in offers.items() if offer.name == "TRANSIENT_LOCAL"}
    assert latched == {recording.SETTINGS, "/robot_description", *["/tf_static"] * sound}
    assert offers.keys() - latched == {recording.JOINTS, *["/tf"] * sound}
    with Bag(tmp_path) as bag:
        found = [m for _, m, _ in bag.messages({"/tf_static": "tf2_msgs/msg/TFMessage"})]
    assert [
        (t.header.frame_id, t.child_frame_id, t.transform.translation.z)
        for message in found
        for t in message.transforms
    ] == [("table", "base", 0.75)] * sound


def test_a_pause_holds_the_work_back_until_it_is_ended_or_much_is_waiting(tmp_path, monkeypatch):
    monkeypatch.setattr("dreamzero_ros.data.bag.writer._LONGEST_PAUSE", 1000)
    writer = BagWriter(tmp_path / "bag.mcap", TYPES, 1 << 20)
    events = []

    def make():
        events.append("made")
        return text(1)

    for end_pause in (writer.resume, lambda: writer.add(1, list, size=200 << 20)):
        events.clear()
        writer.pause()
        writer.add(1, make)
        eventually(writer._queue.empty)
        events.append("ended")
        end_pause()
        eventually(lambda: len(events) == 2)
        assert events == ["ended", "made"]
    writer.close()


def test_a_pause_that_never_ends_only_delays_the_recording(tmp_path, monkeypatch):
    monkeypatch.setattr("dreamzero_ros.data.bag.writer._LONGEST_PAUSE", 0.05)
    writer = BagWriter(tmp_path / "bag.mcap", TYPES, 1 << 20)
    writer.pause()
    writer.add(1, lambda: text(30), flush=True)
    eventually((tmp_path / "metadata.yaml").exists)
    assert texts(tmp_path) == [30]
    writer.close()


def noting(path, limit=0):
    """A writer that stores each trouble as a text of 7 letters, and the list of their codes."""
    codes = []
    return BagWriter(path, TYPES, limit, lambda code, *_: codes.append(code) or text(7)), codes


def test_a_stalled_disk_holds_nobody_up_and_costs_only_large_messages_while_it_lasts(tmp_path):
    writer, codes = noting(tmp_path / "bag.mcap")
    stall = threading.Event()
    for _ in range(10):
        writer.add(1, lambda: stall.wait() and text(1), size=100 << 20)
    writer.add(1, lambda: text(2), flush=True)
    stall.set()
    eventually((tmp_path / "metadata.yaml").exists)
    writer.add(1, lambda: text(3), size=100 << 20)
    writer.close()
    assert (texts(tmp_path), codes, writer.problem) == ([1] * 5 + [7, 2, 3], ["recording_gap"], "")


def test_closing_waits_for_as_long_as_the_disk_makes_headway(tmp_path, monkeypatch):
    monkeypatch.setattr("dreamzero_ros.data.bag.writer._STALLED_SECONDS", 0.5)
    writer = BagWriter(tmp_path / "bag.mcap", TYPES)
    for _ in range(100):
        writer.add(1, lambda: time.sleep(0.01) or text(1))  # The slow disk is what is tested.
    writer.close()
    assert len(texts(tmp_path)) == 100


def test_a_recording_ends_at_the_disks_reserve_and_none_begins_within_it(tmp_path, monkeypatch):
    writer, codes = noting(tmp_path / "bag.mcap")
    usage = shutil.disk_usage(tmp_path)._replace(total=1 << 40, free=1 << 29)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    for size in (1, 2):
        writer.add(1, lambda size=size: text(size), flush=True)
    writer.close()
    assert writer.problem.startswith(f"{tmp_path}: under 1024 MiB are free")
    assert (texts(tmp_path), codes) == ([1, 7], ["recording_ended"])
    with pytest.raises(OSError, match="kept in reserve"):
        noting(tmp_path / "next.mcap")


def test_metadata_names_only_the_files_that_a_player_can_play_in_one_go(tmp_path):
    writer = BagWriter(tmp_path / "run.mcap", TYPES)
    for size, seconds in enumerate((5, 9, 5, 6), 1):
        writer.add(seconds * 10**9, lambda size=size: text(size))
    writer.close()
    assert described(tmp_path)["relative_file_paths"] == ["run.2.mcap"]
    assert sorted(texts(tmp_path)) == [1, 2, 3, 4]


def test_a_large_recording_is_split_as_rosbag2_splits_one(tmp_path, monkeypatch):
    monkeypatch.setattr("dreamzero_ros.data.bag.writer.FILE_BYTES", 100_000)
    record(tmp_path / "run.mcap", 40_000, 40_001, 40_002)
    assert described(tmp_path)["relative_file_paths"] == ["run.mcap", "run.2.mcap", "run.3.mcap"]
    with Reader(tmp_path) as reader:  # rosbags, which goes by metadata.yaml.
        assert [c.topic for c, _, _ in reader.messages()] == ["/latched", "/text"] * 3


def test_after_a_missing_call_a_replay_goes_on_only_from_a_restart(tmp_path, capsys):
    with RECORDING.with_name("recording-2.mcap").open("rb") as file:
        entries = list(make_reader(file).iter_messages())
    first = [channel.topic for _, channel, _ in entries].index(recording.OBSERVATION)
    entries[: first + 1] = [each for each in entries[:first] if each[1].topic != recording.FRAMES]
    rows = [(channel.topic, schema.name, m.log_time, m.data) for schema, channel, m in entries]
    own = {schema.name: (schema.encoding, schema.data.decode()) for schema, _, _ in entries}
    gappy = write_mcap(tmp_path / "gappy.mcap", rows, own)
    options = ["--checkpoint", str(demo.CHECKPOINT), "--out", str(tmp_path / "out.npz")]
    assert main(["replay", str(gappy), *options]) == 0
    assert np.load(tmp_path / "out.npz")["restarted"][0]
    assert "calls are missing" in capsys.readouterr().err
