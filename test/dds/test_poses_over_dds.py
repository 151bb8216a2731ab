"""From a checkpoint like RLinf's `franka_pnp` to a moving arm, as docs/poses.md says."""

from importlib.metadata import distributions

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")
if not any(distributions(name="example-robot-data")):
    pytest.skip("example-robot-data is not installed", allow_module_level=True)

from dreamzero_ros.msg import ActionChunk, MotionStatus
from std_msgs.msg import String
from visualization_msgs.msg import MarkerArray

from support import cells
from support.command import run
from support.doctor import examine, faults, filled_in
from support.drivers import Lab
from support.exports import Exported
from support.pages import Page
from support.pose_fine_tunes import ANSWERS, FINGER, rlinf_franka
from support.reference import assert_close
from support.robots import ARM

# The simulator is a process of its own, which a busy computer may hold up.
PATIENCE = "timeouts: {joint_states: 2, policy: 5, sensing: 5, chunk: 600}\n"


def test_it_goes_from_init_to_a_moving_arm_whose_recording_is_replayed_and_exported(tmp_path):
    model = rlinf_franka(tmp_path / "model", weights=True)
    urdf = tmp_path / "panda.urdf"
    urdf.write_text(cells.panda().urdf)
    runs = tmp_path / "runs"
    with Lab("fr3", policy=False, joint_prefix={"fr3_": "panda_"}) as lab:
        lab.start_simulator(lab.robot, "--urdf", urdf)
        lab.wait(lambda: "Simulating" in lab.log, 120)
        lab.robot = tmp_path / "robot.yaml"
        options = "--checkpoint", model, "--namespace", lab.namespace, "--out", lab.robot
        code, points = lab.run("init", *options, model=True)
        assert code == 0, points
        lab.robot.write_text(filled_in(lab.robot.read_text(), points, **ANSWERS) + PATIENCE)
        output = examine(lab)
        assert not faults(output), output

        chunks = lab.listen(ActionChunk, "dreamzero/action_chunk")
        markers = lab.listen(MarkerArray, "dreamzero/markers")
        instruction = lab.node.create_publisher(String, "instruction", 1)
        settings = {"checkpoint": model, "quality": "realtime", "record": runs}
        lab.start("policy-node", robot=lab.robot, **settings)
        lab.start("motion-node", robot=lab.robot, simulated=True)
        lab.wait(lambda: lab.diagnostic("dreamzero") == "waiting for an instruction", 180)
        lab.arm_robot()
        lab.wait_until_discovered_by("dreamzero")
        instruction.publish(String(data="pick up the cube"))

        def has_run_on():
            status = lab.statuses[-1]
            assert status.state != MotionStatus.FAULT, status.reason
            return status.progress > 60

        lab.wait(has_run_on, 180)
        assert lab.statuses[-1].refused_chunks == 0
        assert list(chunks[-1].joint_names) == [*ARM, FINGER]
        assert abs(np.subtract(chunks[-1].anchor, chunks[0].anchor))[:7].max() > 0.005
        assert any(marker.ns == "poses" for array in markers for marker in array.markers)
        lab.call("dreamzero/stop")

    assert run("replay", runs, "--checkpoint", model, "--out", tmp_path / "r.npz")[0] == 0
    replayed = np.load(tmp_path / "r.npz")["absolute"][:3].reshape(3, -1)
    assert_close(replayed, [chunk.absolute for chunk in chunks[:3]], 1e-4)
    assert run("review", runs, "--out", tmp_path / "r.html")[0] == 0
    assert b"panda_hand_tcp about x" in Page(tmp_path / "r.html").embedded("image/svg+xml")[0]
    (episode,) = Exported(tmp_path, runs).episodes
    assert_close(episode["observation.state"][0], [0.08, 0, 0, 0, 0, 0, 0], 1e-3)
    assert np.shape(episode["action"])[1] == 7
    assert 0.01 < abs(np.array(episode["action"])[:, :6]).max() < 1
