"""`dreamzero sim` as the robot of profiles other than the demo's."""

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")
pytest.importorskip("control_msgs", reason="control_msgs is not installed")

from sensor_msgs.msg import Image, JointState

from dreamzero_ros.nodes.common.messages import chunk_message
from dreamzero_ros.schema.reports import JointChunk
from support.drivers import Lab


@pytest.mark.parametrize(("robot", "changes"), [("yam", {}), ("fr3", {"namespace": "left"})])
def test_every_arm_and_gripper_follows_a_chunk(robot, changes):
    with Lab(robot, **changes) as lab:
        profile = lab.profile
        lab.start_simulator(lab.robot)
        lab.start_motion()
        states = lab.listen(JointState, profile.joint_state_topics[0])
        goals = lab.listen(JointState, "dreamzero/gripper_goals")
        images = lab.listen(Image, next(iter(profile.camera_topics.values())))

        def positions():
            by_name = dict(zip(states[-1].name, states[-1].position, strict=True))
            return np.array([by_name[name] for name in profile.joint_names])

        lab.arm_robot()
        lab.wait(lambda: states and images and lab.statuses[-1].wanted_since.sec)
        start = positions()
        closed = {gripper.joint: gripper.closed for gripper in profile.grippers}
        end = [
            closed.get(name, p + 0.1) for name, p in zip(profile.joint_names, start, strict=True)
        ]
        rows = np.linspace(start, end, 8)[np.arange(48).clip(max=7)]
        names = tuple(profile.joint_names)
        chunk = JointChunk(lab.now(), 1, 1, 0, names, 1 / profile.control_rate, start, rows, True)
        lab._chunks.publish(chunk_message(chunk))
        lab.wait(lambda: abs(positions() - end).max() < 0.005)
        lab.wait(lambda: {goal.name[0] for goal in goals} == closed.keys())
        lab.wait(lambda: (np.array(images[-1].data) != images[0].data).mean() > 0.005)


def test_it_ends_when_a_real_robot_may_be_on_its_topics():
    with Lab("so101", policy=False) as lab:
        simulator = lab.start_simulator(lab.robot)
        lab.wait(lambda: "Simulating" in lab.log, 120)
        lab.node.create_publisher(JointState, "joint_states", 1)
        lab.wait(lambda: simulator.poll() == 1)
        assert "perhaps a real robot" in lab.log
