"""A recording replays to its chunks, survives a kill, and never troubles the robot."""

import resource
import threading
import time
from contextlib import ExitStack

import numpy as np
import pytest
import yaml
from mcap.reader import make_reader
from rosbags.rosbag2 import Reader
from scipy.spatial.transform import Rotation

from dreamzero_ros import DreamZeroError, demo
from dreamzero_ros.cli import main
from dreamzero_ros.episodes import recording
from dreamzero_ros.episodes.bag import Bag
from dreamzero_ros.episodes.metadata import Topic
from dreamzero_ros.episodes.tf import fixed_transforms, moving_transforms
from dreamzero_ros.episodes.writer import BagWriter
from dreamzero_ros.robot.description import Description
from dreamzero_ros.robot.loading import load_profile
from dreamzero_ros.schema.parameters import POLICY
from dreamzero_ros.schema.time import SECOND, stamp_of
from support.reference import ROOT, assert_close

RECORDING = ROOT / "test" / "formats" / "recording-1.mcap"
TYPES = {
    "/text": Topic(recording.TEXT, "string data"),
    "/latched": Topic(recording.TEXT, "string data", latched=True),
}


def text(size, topic="/text"):
    return [(topic, b"\0\1\0\0" + (size + 1).to_bytes(4, "little") + b"a" * size + b"\0")]


def texts(path):
    with Bag(path) as bag:
        return [len(message.data) for _, message, _ in bag.messages({"/text": recording.TEXT})]


def assert_replays(path, folder):
    out = folder / "out.npz"
    assert main(["replay", str(path), "--checkpoint", str(demo.CHECKPOINT), "--out", str(out)]) == 0
    with Bag(path) as bag:
        recorded = bag.messages({recording.ACTION_CHUNK: "dreamzero_ros/msg/ActionChunk"})
        chunks = np.array([message.absolute.reshape(24, 3) for _, message, _ in recorded])
    assert_close(np.load(out)["absolute"][: len(chunks)], chunks, 1e-4)
    return chunks


def test_a_recording_of_format_1_replays_to_its_chunks(tmp_path):
    assert len(assert_replays(RECORDING, tmp_path)) == 2


def test_a_recording_of_format_1_without_chunks_is_read_up_to_a_cut(tmp_path):
    content = RECORDING.read_bytes()
    (tmp_path / "cut.mcap").write_bytes(content[: content.rindex(b'{"moment"')])
    with Bag(tmp_path) as bag:
        assert len(list(bag.messages({recording.OBSERVATION: recording.TEXT}))) == 1


def test_a_recording_of_a_later_format_is_refused(tmp_path):
    later = RECORDING.read_bytes().replace(b'{"version":1,"dreamzero', b'{"version":2,"dreamzero')
    (tmp_path / "later.mcap").write_bytes(later)
    with Bag(tmp_path) as bag, pytest.raises(DreamZeroError, match="version 2; update"):
        recording.read_settings(bag)


def test_a_bag_cut_anywhere_gives_its_whole_messages(tmp_path):
    writer = BagWriter(tmp_path / "whole.mcap", TYPES, 1 << 20)
    for size in (30, 40, 50):
        writer.add(7, lambda size=size: text(size), size)
    writer.close()
    content, counts = writer.path.read_bytes(), set()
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
        writer.add(1, lambda: text(1) * 5 + text(1, "/latched") * 5, size=1)
    writer.close()
    assert "limit of 1 MiB" in writer.problem
    assert 1 << 19 < writer.path.stat().st_size <= 1 << 20


def described(folder):
    return yaml.safe_load((folder / "metadata.yaml").read_text())["rosbag2_bagfile_information"]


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
        assert [time for _, time, _ in reader.messages()] == [100, 130, 140]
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
    deadline = time.monotonic() + 30
    while not (tmp_path / "metadata.yaml").exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)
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
    assert (mount.parent, mount.child, mount.translation) == ("base", "mount", [1, 0, 0])
    assert_close(mount.rotation, [0, 0, 0.5**0.5, 0.5**0.5], 1e-12)
    wrist, finger, tip = moving_transforms(robot, {"wrist": np.pi / 2})
    assert_close(wrist.rotation, [0.5] * 4, 1e-12)
    assert_close(finger.translation, [1, np.pi + 0.5, 0], 1e-12)
    assert_close(tip.translation, [1, 0.5 - np.pi, 0], 1e-12)


@pytest.mark.parametrize("sound", [True, False])
def test_fixed_joints_are_latched_and_a_bad_description_does_not_end_a_recording(tmp_path, sound):
    pytest.importorskip("rclpy", reason="ROS 2 is not installed")
    from dreamzero_ros.nodes.recorder import Recorder

    mount = '<joint name="mount" type="fixed"><parent link="table"/><child link="base"/>'
    mount += '<origin xyz="0 0 0.75"/></joint></robot>'
    settings = {name: p.default for name, p in POLICY.items()} | {"record": str(tmp_path)}
    profile = load_profile("demo")
    with ExitStack() as stack:
        recorder = Recorder(settings, profile, stack)
        recorder.describe(demo.DESCRIPTION.read_text().replace("</robot>", mount * sound))
        recorder.add_joints(SECOND, dict.fromkeys(profile.joint_names, 0.1), SECOND)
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


def test_a_stalled_disk_ends_the_recording_and_holds_nobody_up(tmp_path):
    writer, stall = BagWriter(tmp_path / "bag.mcap", TYPES, 1 << 30), threading.Event()
    for _ in range(10):
        writer.add(1, lambda: stall.wait() and text(1), size=100 << 20)
    assert writer.problem == "the disk is too slow"
    stall.set()
    writer.close()


def test_a_live_run_outlasts_a_full_disk_and_a_kill_and_replays_to_its_chunks(tmp_path, capsys):
    pytest.importorskip("rclpy", reason="ROS 2 is not installed")
    from support.cell import Cell

    with Cell() as cell:
        settings = {"checkpoint": demo.CHECKPOINT, "steps": "mask4", "seed": 3, "guidance": 1}
        policy = cell.start("policy-node", robot=cell.robot, record=tmp_path / "bags", **settings)
        cell.start_motion()
        cell.wait(lambda: cell.diagnostic("dreamzero") == "waiting for an instruction", 120)
        cell.set_moving()
        count = len(cell.chunks)
        cell.wait(lambda: len(cell.chunks) > count + 1)
        cell.spin(0.5)
        (path,) = (tmp_path / "bags").glob("*.mcap")
        resource.prlimit(policy.pid, resource.RLIMIT_FSIZE, (path.stat().st_size + 999,) * 2)
        cell.wait(lambda: "recording has ended: [Errno 27]" in cell.diagnostic("dreamzero"))
        count = len(cell.chunks)
        cell.wait(lambda: len(cell.chunks) > count)
        assert cell.statuses[-1].state in (cell.statuses[-1].HOLDING, cell.statuses[-1].MOVING)
        policy.kill()
    chunks = assert_replays(tmp_path / "bags", tmp_path)
    assert len(chunks) >= 3
    assert_close(
        chunks.reshape(len(chunks), -1), [c.absolute for c in cell.chunks[: len(chunks)]], 0
    )
    assert "was cut short" in capsys.readouterr().err
    assert_shows_the_robot(path)


def assert_shows_the_robot(path):
    """Each /tf puts the demo arm's tip where the joint states of that stamp do."""
    types = {recording.JOINTS: "sensor_msgs/msg/JointState", "/tf": "tf2_msgs/msg/TFMessage"}
    tips, compared = {}, []
    with Bag(path) as bag:
        for topic, message, _ in bag.messages(types):
            if topic == recording.JOINTS:
                shoulder, elbow, lift = message.position
                flat = 0.28 * np.exp(1j * shoulder) + 0.26 * np.exp(1j * (shoulder + elbow))
                tips[stamp_of(message.header.stamp)] = [flat.real, flat.imag, 0.15 - lift]
                continue
            above = {stamped.child_frame_id: stamped for stamped in message.transforms}
            link, point = "fingertip", np.zeros(3)
            while link != "base":
                turn, shift = above[link].transform.rotation, above[link].transform.translation
                point = Rotation.from_quat([turn.x, turn.y, turn.z, turn.w]).apply(point)
                point += [shift.x, shift.y, shift.z]
                link = above[link].header.frame_id
            assert_close(point, tips[stamp_of(message.transforms[0].header.stamp)], 1e-9)
            compared.append(point)
        assert described(path.parent)["relative_file_paths"] == [path.name]
        named = described(path.parent)["topics_with_message_count"]
        assert {entry["topic_metadata"]["name"] for entry in named} == bag.topics.keys()
    assert np.ptp(compared, axis=0).max() > 0.01
