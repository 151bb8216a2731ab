"""A chunk's reported latency is the arm's wait, whatever else the policy node is doing."""

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from dreamzero_ros.msg import ChunkInfo, ChunkReceipt

from dreamzero_ros import demo
from dreamzero_ros.schema.time import SECOND, stamp_of
from support.cell import Cell
from support.recordings import assert_replays, open_recording

HELD = 1.0
"""Seconds for which one step of the look-ahead outlasts each request."""
BUSY = """
import os, time
from dreamzero_ros.engine.local import LocalEngine

def prepare(self, expected, wanted):
    while wanted() and not os.path.exists("{released}"):
        time.sleep(0.01)
    time.sleep({held})

LocalEngine.prepare = prepare
"""


def test_the_latency_is_the_arms_wait_while_the_look_ahead_and_the_recorder_are_busy(tmp_path):
    with Cell(timeouts={"sensing": 10, "chunk": 120}) as cell:
        receipts = cell.listen(ChunkReceipt, "dreamzero/chunk_receipt")
        infos = cell.listen(ChunkInfo, "dreamzero/chunk_info")
        recording = {"record": tmp_path, "record_cameras": True, "record_video": "pictures"}
        model = {"checkpoint": demo.CHECKPOINT, "quality": "fast", "memory": "cache8"}
        released = cell.folder / "released"
        busy = BUSY.format(released=released, held=HELD)
        cell.start_patched(busy, "policy-node", robot=cell.robot, **model, **recording)
        cell.start_motion()
        cell.wait(lambda: cell.diagnostic("dreamzero") == "waiting for an instruction", 120)
        cell.set_moving()
        cell.wait(lambda: len(receipts) >= 3, 120)
        cell.call("dreamzero/stop")
        worst = f"{max(receipt.latency for receipt in receipts):.3f}"
        cell.wait(lambda: cell.diagnostic_values("dreamzero")["worst latency (s)"] == worst)
        assert cell.diagnostic_values("dreamzero")["plan"] == "cache8, quantized"
        released.touch()  # No request will come to end the last look-ahead.
        assert cell.change_state("dreamzero", "deactivate")
        assert cell.change_state("dreamzero", "cleanup")
        cell.drain()
    chunks = {(chunk.episode_id, chunk.sequence): chunk for chunk in cell.chunks}
    for receipt in receipts[1:3]:
        # The motion node's own statuses say when it asked, and when it moved on.
        arrived = stamp_of(receipt.header.stamp)
        waiting = [s for s in cell.statuses if stamp_of(s.header.stamp) < arrived][-1]
        moving = next(s for s in cell.statuses if stamp_of(s.header.stamp) >= arrived)
        assert (waiting.reason, moving.sequence) == ("waiting for a chunk", receipt.sequence)
        assert receipt.latency == (arrived - stamp_of(waiting.wanted_since)) / SECOND
        assert HELD < chunks[receipt.episode_id, receipt.sequence].inference_time <= receipt.latency
    (path,) = tmp_path.glob("*.mcap")
    with open_recording(path) as episode:
        recorded = [chunk for chunk in episode.trials[-1].chunks if chunk.latency is not None]
    assert [chunk.latency for chunk in recorded] == [receipt.latency for receipt in receipts]
    assert {chunk.plan for chunk in recorded} == {"cache8, quantized"}
    assert {chunk.image_age for chunk in recorded} <= {info.image_age for info in infos}


def test_fastest_makes_its_chunks_from_images_before_the_request_and_replays_to_them(tmp_path):
    with Cell(timeouts={"sensing": 10, "chunk": 120}) as cell:
        infos = cell.listen(ChunkInfo, "dreamzero/chunk_info")
        model = {"checkpoint": demo.CHECKPOINT, "quality": "fastest"}
        cell.start("policy-node", robot=cell.robot, record=tmp_path / "bags", **model)
        cell.start_motion()
        cell.wait(lambda: cell.diagnostic("dreamzero") == "waiting for an instruction", 120)
        cell.set_moving()
        episode = cell.statuses[-1].episode_id

        def older_than_their_request():
            chunks = {c.sequence: c for c in cell.chunks if c.episode_id == episode}
            ours = [i for i in infos if i.episode_id == episode and i.sequence in chunks]
            return [i for i in ours if i.image_age > chunks[i.sequence].inference_time + 0.1]

        cell.wait(lambda: len(older_than_their_request()) >= 2, 120)
        assert cell.change_state("dreamzero", "deactivate")
        assert cell.change_state("dreamzero", "cleanup")
    assert len(assert_replays(tmp_path / "bags", tmp_path)) >= 3
