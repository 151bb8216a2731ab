"""`dreamzero sim`: the simulated robot alone, for rehearsing scripts and plans."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import rclpy
from pydantic import ValidationError
from rclpy.action import ActionServer
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from std_msgs.msg import String

from dreamzero_ros.nodes.clients.calling import ros_running
from dreamzero_ros.nodes.common import names
from dreamzero_ros.nodes.common.subscriptions import AdaptiveQosSubscription
from dreamzero_ros.nodes.drivers.arm import NO_CONTROL_MSGS
from dreamzero_ros.nodes.drivers.grippers import control_actions
from dreamzero_ros.nodes.sim.simulator import Simulator
from dreamzero_ros.robot.profile import Gripper, Profile
from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.schema.trial import TrialNotice
from dreamzero_ros.sensing.topics import absolute_name
from dreamzero_ros.sim.cameras import CAMERAS, photograph
from dreamzero_ros.sim.poses import Gauges, starting_pose
from dreamzero_ros.sim.scene import JOINTS, Scene, named_colours

_DISCOVERY_SECONDS = 2.0
_MAX_CAMERA_RATE = 30.0
_GRIPPER_SPEED = 3.0
"""In strokes a second. A recording of faster fingers could look like that of two publishers."""


def is_the_demo_arm(profile: Profile) -> bool:
    return tuple(profile.driven_joints) == JOINTS and set(profile.camera_topics) <= set(CAMERAS)


class _DemoTable:
    """The demo's blocks. It sets the scene of each trial, and judges it by the first touch."""

    def __init__(self, node: Node, scene: Scene) -> None:
        self._scene = scene
        self._began = time.monotonic()
        self._instruction: str | None = None
        """That of the trial which is running, and has no verdict yet."""
        self._verdicts = node.create_publisher(String, names.VERDICT, 10)
        notices = AdaptiveQosSubscription(node, String, names.TRIAL, self._on_notice, 10)
        node.create_timer(1.0, notices.refresh)

    def __call__(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        scene = self._scene.after(time.monotonic() - self._began)
        touched = scene.touched(positions)
        if touched and self._instruction is not None:
            grade = "success" if named_colours(self._instruction) == [touched] else "failure"
            self._verdicts.publish(String(data=f"{grade}: it touched the {touched} block"))
            self._instruction = None
        return photograph(scene, positions)

    def _on_notice(self, message: String) -> None:
        try:
            notice = TrialNotice.model_validate_json(message.data)
        except ValidationError:
            return
        self._instruction = notice.instruction if notice.phase == "start" else None
        self._scene = Scene.random(abs(notice.scene), self._scene.speed)
        self._began = time.monotonic()


def _serve_gripper(node: Node, gripper: Gripper, positions: dict[str, float]) -> None:
    """Offer a gripper's action. It succeeds at once, and the fingers never meet an object."""
    if control_actions is None:
        raise DreamZeroError(f"{gripper.joint} is commanded by an action, but {NO_CONTROL_MSGS}")
    parallel = gripper.output == "parallel_gripper_action"
    kind = control_actions.ParallelGripperCommand if parallel else control_actions.GripperCommand

    def execute(goal: Any) -> Any:
        position = goal.request.command.position
        positions[gripper.joint] = position[0] if parallel else position
        goal.succeed()
        return kind.Result(reached_goal=True)

    ActionServer(node, kind, str(gripper.name), execute)


def _refuse_company(node: Node, profile: Profile, own_publishers: int) -> None:
    """A real robot that shared these topics would be driven by simulated joint states."""
    for index, topic in enumerate(profile.joint_state_topics):
        name = absolute_name(topic, node.get_namespace())
        if node.count_publishers(name) > (0 if index else own_publishers):
            raise DreamZeroError(
                f"something else publishes {name}, perhaps a real robot; give the simulator and "
                "the nodes a ROS_DOMAIN_ID of their own"
            )


def simulate(
    profile: Profile, urdf: str, scene: Scene, namespace: str, on_ready: Callable[[], None]
) -> None:
    """Run until the process is interrupted. The demo's arm begins in `scene`."""
    with ros_running():
        node = rclpy.create_node("dreamzero_sim", namespace=namespace)
        time.sleep(_DISCOVERY_SECONDS)
        _refuse_company(node, profile, own_publishers=0)
        node.create_timer(0.2, partial(_refuse_company, node, profile, own_publishers=1))
        cameras = _DemoTable(node, scene) if is_the_demo_arm(profile) else Gauges(profile)
        start = np.array(list(starting_pose(profile.driven_arms).values()))
        rate = min(profile.control_rate, _MAX_CAMERA_RATE)
        simulator = Simulator(profile, start, cameras, urdf, namespace, max(rate, 5))
        simulator.gripper_speed = _GRIPPER_SPEED
        for gripper in profile.driven_grippers:
            if gripper.output.endswith("action"):
                _serve_gripper(node, gripper, simulator.grippers)
        executor = SingleThreadedExecutor()
        for each in (node, simulator, *simulator.other_controllers):
            executor.add_node(each)
        on_ready()
        while True:
            executor.spin_once(timeout_sec=0.05)
