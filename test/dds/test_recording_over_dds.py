"""The policy node's recording survives a full disk and a kill, and never troubles the robot."""

import resource

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from dreamzero_ros import demo
from dreamzero_ros.data import recording
from dreamzero_ros.data.bag import Bag
from dreamzero_ros.schema.time import stamp_of
from support.cell import Cell
from support.recordings import assert_replays, described
from support.reference import assert_close


def wait_until_written(cell, path):
    """Wait until each chunk that has been heard is in the recording, byte for byte."""
    for chunk in list(cell.chunks):
        cell.wait(lambda chunk=chunk: chunk.absolute.tobytes() in path.read_bytes())


def test_a_live_run_outlasts_a_full_disk_and_a_kill_and_replays_to_its_chunks(tmp_path, capsys):
    with Cell() as cell:
        settings = {"checkpoint": demo.CHECKPOINT, "steps": "mask4", "seed": 3, "guidance": 1}
        policy = cell.start("policy-node", robot=cell.robot, record=tmp_path / "bags", **settings)
        cell.start_motion()
        cell.wait(lambda: cell.diagnostic("dreamzero") == "waiting for an instruction", 120)
        cell.set_moving()
        count = len(cell.chunks)
        cell.wait(lambda: len(cell.chunks) > count + 1)
        (path,) = (tmp_path / "bags").glob("*.mcap")
        wait_until_written(cell, path)
        resource.prlimit(policy.pid, resource.RLIMIT_FSIZE, (path.stat().st_size + 999,) * 2)
        why = f"recording has ended: {path.parent}: File too large"
        cell.wait(lambda: why in cell.diagnostic("dreamzero"))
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
    """Check that each /tf puts the demo arm's tip where the joint states of that stamp do."""
    types = {recording.JOINTS: "sensor_msgs/msg/JointState", "/tf": "tf2_msgs/msg/TFMessage"}
    tips = {}
    compared = []
    with Bag(path) as bag:
        for topic, message, _ in bag.messages(types):
            if topic == recording.JOINTS:
                shoulder, elbow, lift = message.position
                flat = 0.28 * np.exp(1j * shoulder) + 0.26 * np.exp(1j * (shoulder + elbow))
                tips[stamp_of(message.header.stamp)] = [flat.real, flat.imag, 0.15 - lift]
                continue
            above = {stamped.child_frame_id: stamped for stamped in message.transforms}
            link = "fingertip"
            point = np.zeros(3)
            while link != "base":
                turn = above[link].transform.rotation
                shift = above[link].transform.translation
                point = Rotation.from_quat([turn.x, turn.y, turn.z, turn.w]).apply(point)
                point += [shift.x, shift.y, shift.z]
                link = above[link].header.frame_id
            assert_close(point, tips[stamp_of(message.transforms[0].header.stamp)], 1e-9)
            compared.append(point)
        assert described(path.parent)["relative_file_paths"] == [path.name]
        named = described(path.parent)["topics_with_message_count"]
        assert {entry["topic_metadata"]["name"] for entry in named} == bag.topics.keys()
    assert np.ptp(compared, axis=0).max() > 0.01
