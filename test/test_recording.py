"""A recording replays to its chunks, survives a kill, and never troubles the robot."""

import resource
import threading
from pathlib import Path

import numpy as np
import pytest
from reference import assert_close

from dreamzero_ros import DreamZeroError, demo
from dreamzero_ros.cli import main
from dreamzero_ros.sensing import recording
from dreamzero_ros.sensing.bag import Bag
from dreamzero_ros.sensing.writer import BagWriter

RECORDING = Path(__file__).with_name("formats") / "recording-1.mcap"
TYPES = {"/text": (recording.TEXT, "string data")}


def text(size):
    return [("/text", b"\0\1\0\0" + (size + 1).to_bytes(4, "little") + b"a" * size + b"\0")]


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


def test_a_recording_of_a_later_format_is_refused(tmp_path):
    later = RECORDING.read_bytes().replace(b'{"version":1,"dreamzero', b'{"version":2,"dreamzero')
    (tmp_path / "later.mcap").write_bytes(later)
    with Bag(tmp_path) as bag, pytest.raises(DreamZeroError, match="version 2; update"):
        recording.read_settings(bag)


def test_a_bag_cut_anywhere_gives_its_whole_messages(tmp_path):
    writer = BagWriter(tmp_path / "whole.mcap", TYPES, 1 << 20)
    for size in (30, 40, 50):
        writer.add(7, lambda size=size: text(size))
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


def test_a_stalled_disk_ends_the_recording_and_holds_nobody_up(tmp_path):
    writer, stall = BagWriter(tmp_path / "bag.mcap", TYPES, 1 << 30), threading.Event()
    for _ in range(10):
        writer.add(1, lambda: stall.wait() and text(1), size=100 << 20)
    assert writer.problem == "the disk is too slow"
    stall.set()
    writer.close()


def test_a_live_run_outlasts_a_full_disk_and_a_kill_and_replays_to_its_chunks(tmp_path, capsys):
    pytest.importorskip("rclpy", reason="ROS 2 is not installed")
    from cell import Cell

    with Cell() as cell:
        settings = {"checkpoint": demo.CHECKPOINT, "steps": "mask4", "seed": 3, "guidance": 1}
        policy = cell.start("policy-node", robot=cell.robot, record=tmp_path / "bags", **settings)
        cell.start_motion()
        cell.wait(lambda: cell.diagnostic("dreamzero") == "waiting for an instruction", 120)
        cell.set_moving()
        count = len(cell.chunks)
        cell.wait(lambda: len(cell.chunks) > count + 1)
        cell.spin(0.5)
        (path,) = (tmp_path / "bags").iterdir()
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
