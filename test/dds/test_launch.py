"""The launch files under launch_testing and `ros2 launch`. They need a sourced colcon build."""

import shutil
import subprocess
import unittest
import uuid

import pytest

pytest.importorskip("launch_ros", reason="ROS 2's launch packages are not installed")

import launch_testing
import numpy as np
from dreamzero_ros.msg import ActionChunk, MotionStatus
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch_testing.actions import ReadyToTest

from dreamzero_ros.cli import main
from launch import LaunchDescription
from support.recordings import generated, write
from support.reference import RANDOM_CHECKPOINT, ROOT, assert_close
from support.ros import World

NAMESPACE = f"/test_{uuid.uuid4().hex[:8]}"


@pytest.mark.launch_test
def generate_test_description():
    arguments = {"checkpoint": str(RANDOM_CHECKPOINT), "device": "cpu", "namespace": NAMESPACE}
    arguments |= {"execute": "true", "speed_scale": "1", "guidance": "2", "seed": "7"}
    policy = IncludeLaunchDescription(
        str(ROOT / "launch" / "policy.launch.py"), launch_arguments=arguments.items()
    )
    # An including file has arguments of its own, and may declare one of our names afterwards.
    own = DeclareLaunchArgument("robot_ip", default_value="127.0.0.1")
    later = DeclareLaunchArgument("mode", default_value="own", choices=["own"])
    return LaunchDescription([own, policy, later, ReadyToTest()])


class BagReplay(unittest.TestCase):
    def test_a_played_bag_gives_the_chunk_of_its_offline_replay(self):
        messages = generated(3)
        with World(NAMESPACE) as world:
            bag = write(world.folder / "bag", messages)
            out = world.folder / "out.npz"
            flags = [f"--checkpoint={RANDOM_CHECKPOINT}", "--guidance=2", "--seed=7"]
            assert main(["replay", str(bag), *flags, f"--out={out}"]) == 0
            chunks = world.listen(ActionChunk, "dreamzero/action_chunk")
            statuses = world.listen(MotionStatus, "dreamzero/motion_status")
            world.advertise(messages)
            world.play(messages)
            world.wait(lambda: chunks and statuses)
            assert_close(np.reshape(chunks[0].absolute, (24, 8)), np.load(out)["absolute"][0], 1e-4)
            assert statuses[-1].state == MotionStatus.DISARMED

    @unittest.skipUnless(shutil.which("ros2"), "the ros2 command is not installed")
    def test_the_demo_succeeds(self):
        with World() as world:
            command = [
                "ros2",
                "launch",
                "dreamzero_ros",
                "demo.launch.py",
                "instruction:=touch the green block",
            ]
            run = subprocess.run(
                command, cwd=world.folder, capture_output=True, text=True, timeout=300
            )
            assert "Success. The arm touched the green block." in run.stdout, (
                run.stdout + run.stderr
            )
            assert "stopped: a stop was requested" in run.stdout


@launch_testing.post_shutdown_test()
class Shutdown(unittest.TestCase):
    def test_both_nodes_end_cleanly(self, proc_info):
        assert [event.returncode for event in proc_info] == [0, 0]
