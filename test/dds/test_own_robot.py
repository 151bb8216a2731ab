"""From a fine-tune to an armed UR, on live simulated drivers."""

import subprocess
import sys
from importlib.metadata import distributions

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from sensor_msgs.msg import CompressedImage, Image

from dreamzero_ros.nodes.common.messages import image_message, stamped
from dreamzero_ros.robot.profile.loading import load_profile
from support.cells import ur5
from support.checkpoints import drawn_image
from support.doctor import examine, faults, filled_in
from support.drivers import Lab, Robotiq
from support.fine_tunes import GRIP, POSITIONS, PROMPT, SMALL, fine_tune
from support.robots import UR_JOINTS, UR_START, encoded, profile_text

CONTROLLER = "scaled_joint_trajectory_controller"


def start_drivers(lab, urdf):
    """Start a UR with a Robotiq, a raw and a compressed camera, and a velocity controller."""
    lab.add_arm(CONTROLLER, UR_JOINTS, UR_START, urdf=urdf)
    lab.add(Robotiq(lab.drivers, humble=False))
    lab.add_forward_controller("forward_controller", UR_JOINTS, "velocity")
    base = lab.node.create_publisher(Image, "base_camera/color/image_raw", 2)
    wrist = lab.node.create_publisher(CompressedImage, "hand_camera/jpeg", 2)

    def photograph():
        now = lab.now()
        image = drawn_image("base", now // 10**7)
        base.publish(image_message(image, now))
        jpeg = CompressedImage(format="jpeg", data=bytes(encoded(image, ".jpg")))
        wrist.publish(stamped(jpeg, now))

    lab.node.create_timer(0.05, photograph)


def init(lab, checkpoint):
    """Return the profile's text, and what `init` printed."""
    lab.robot.unlink()
    command = [sys.executable, "-m", "dreamzero_ros", "init", "--namespace", lab.namespace]
    command += ["--checkpoint", checkpoint, "--out", lab.robot]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        lab.wait(lambda: process.poll() is not None, 180)
        return lab.robot.read_text(), process.stdout.read()


@pytest.mark.skipif(
    not any(distributions(name="example-robot-data")), reason="example-robot-data is not installed"
)
def test_init_announces_the_doctors_faults_and_once_they_are_mended_the_robot_arms(
    tmp_path,
):
    checkpoint = fine_tune(tmp_path / "model", weights=True)
    with Lab("ur5e", policy=False) as lab:
        start_drivers(lab, ur5().urdf)
        lab.manager.states[CONTROLLER] = "inactive"
        text, points = init(lab, checkpoint)
        assert "controller_name: TODO" in text
        text = filled_in(text.replace("prompt: TODO", f'prompt: "{PROMPT}"'), points)
        # The drivers share this process, which a busy computer may hold up.
        text += "timeouts: {joint_states: 2, policy: 5, sensing: 5}\n"
        lab.robot.write_text(text)
        collisions, controller = faults(examine(lab))
        assert "robot_description lacks the gripper" in collisions
        assert f"{CONTROLLER} is inactive" in controller
        assert all(fault.partition(": ")[2] in points for fault in (collisions, controller))
        lab.manager.states[CONTROLLER] = "active"
        tool = "tip_offset: [0, 0.24, 0]\n    tool_radius: 0.07\n    workspace:"
        lab.robot.write_text(text.replace("workspace:", tool))
        profile = load_profile(lab.robot)
        assert profile.cameras == {
            "base": "base_camera/color/image_raw",
            "wrist": "hand_camera/jpeg",
        }
        assert (profile.arms[0].controller_name, profile.arms[0].output) == (
            CONTROLLER,
            "trajectory",
        )
        assert profile.grippers[0].output == "parallel_gripper_action"
        output = examine(lab, "--checkpoint", checkpoint)
        assert faults(output) == [], output

        lab.start("policy-node", robot=lab.robot, checkpoint=checkpoint, quality="realtime")
        lab.wait(lambda: lab.diagnostic("dreamzero") == "waiting for an instruction", 180)
        lab.start_motion()
        lab.arm_robot()


def test_arming_is_refused_for_velocities_whether_in_the_model_or_in_the_controller(tmp_path):
    ranges = {"joint_position": POSITIONS, "gripper_position": GRIP}
    actions = {"joint_velocity": SMALL, "gripper_position": GRIP}
    checkpoint = fine_tune(tmp_path / "model", ranges, actions, ("exterior", "wrist"), weights=True)
    cameras = {"exterior": "base_camera/color/image_raw", "wrist": "hand_camera/jpeg"}
    with Lab("ur5e", policy=False, cameras=cameras, prompt=PROMPT) as lab:
        start_drivers(lab, "")
        lab.start("policy-node", robot=lab.robot, checkpoint=checkpoint, quality="realtime")
        lab.start_motion()
        lab.wait(lambda: lab.diagnostic("dreamzero"), 180)
        lab.refusal("`joint_velocity` is a velocity, so it is published but not executed", 180)

        streamed = {"output": "positions", "controller_name": "forward_controller"}
        lab.robot.write_text(profile_text("ur5e", arm=streamed))
        assert "would take positions as velocity" in examine(lab)
