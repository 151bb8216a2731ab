"""From a leader's message to the arrival of the first trajectory that knows of it.

A Panda with collision checking follows a leader that sways one joint, and that
steps another by a little now and then. A trajectory knows of a step if that joint moves in it.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import rclpy
import yaml
from dreamzero_ros.msg import MotionStatus, PolicyStatus
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool
from std_srvs.srv import Trigger
from trajectory_msgs.msg import JointTrajectory

from dreamzero_ros.nodes.common import names
from dreamzero_ros.nodes.common.isolation import isolate
from dreamzero_ros.nodes.common.processes import node_process
from dreamzero_ros.nodes.sim import simulator
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.schema.time import stamp_of
from dreamzero_ros.utils.heap import frozen_heap
from support.cells import panda
from support.operators import LEADER, takeover

_STEP = 0.005


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--state-rate", type=int, default=500, help="the controller's, in Hz")
    arguments = parser.parse_args()
    isolate()
    rclpy.init(args=[])
    cell = panda()
    with ExitStack() as stack:
        robot = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "robot.yaml"
        changes = {"takeover": takeover(LEADER), "grippers": [], "controller": "stiff"}
        robot.write_text(yaml.safe_dump(cell.content | changes, sort_keys=False))
        profile = load_profile(robot)
        node = simulator.Simulator(profile, cell.home, lambda _: {}, cell.urdf)
        node.silent = {*profile.cameras, "controller_state"}
        node.create_timer(1 / arguments.state_rate, lambda: _publish_state(node))
        settings = {"robot": robot, "simulated": True}
        stack.enter_context(node_process("motion-node", settings, "--log-level", "error"))
        stack.enter_context(frozen_heap())
        delays = _measure(node, list(profile.driven_joints), arguments.steps)
    for name, own in zip(("command", "setpoint"), np.transpose(delays), strict=True):
        median, p99, worst = np.percentile(own, [50, 99, 100])
        print(
            f"To the {name}: median {median:.1f} ms, 99th percentile {p99:.1f}, worst {worst:.1f}"
        )


def _publish_state(node: simulator.Simulator) -> None:
    node.catch_up(now := node.now())
    node.publish_state(now)


def _measure(node: simulator.Simulator, joints: list[str], steps: int) -> list[tuple[float, float]]:
    """For each step the milliseconds until its command, and until the setpoint is half-way."""
    commands = []
    statuses = []
    topic = f"{node.get_name()}/joint_trajectory"
    node.create_subscription(
        JointTrajectory, topic, lambda m, i: commands.append((m, i)), 100, raw=True
    )
    node.create_subscription(MotionStatus, names.MOTION_STATUS, statuses.append, 10)
    heartbeat = node.create_publisher(PolicyStatus, names.POLICY_STATUS, 10)
    pedal = node.create_publisher(Bool, "pedal", 10)
    leader = node.create_publisher(JointState, LEADER["leader"], 10)
    pressed = Bool()
    position = np.zeros(len(joints))

    def lead() -> None:
        position[6] = 0.5 * np.sin(time.monotonic())
        leader.publish(JointState(name=joints, position=position.tolist()))

    def spin(done: Callable[[], object], seconds: float = 60) -> None:
        deadline = time.monotonic() + seconds
        while not done() and time.monotonic() < deadline:
            rclpy.spin_once(node, timeout_sec=0.001)

    def arms() -> bool:
        spin(lambda: False, 0.3)
        spin((reply := arm.call_async(Trigger.Request())).done, 2)
        return reply.done() and reply.result().success

    node.create_timer(0.1, lambda: heartbeat.publish(PolicyStatus(episode_id=1)))
    node.create_timer(0.05, lambda: pedal.publish(pressed))
    node.create_timer(0.01, lead)
    arm = node.create_client(Trigger, names.ARM)
    spin(arms)
    pressed.data = True
    spin(lambda: False, 1)
    generator = np.random.default_rng(0)
    delays = []
    for index in range(steps):
        assert statuses[-1].state == MotionStatus.MOVING, statuses[-1].reason
        before = node.arm.setpoint(node.now())[0]
        commands.clear()
        position[0] += _STEP * (-1) ** index
        sent = time.time_ns()
        lead()
        spin(lambda: False, generator.uniform(0.5, 0.53))
        for raw, info in commands:
            message = deserialize_message(raw, JointTrajectory)
            moved = [abs(point.positions[0] - before) / _STEP for point in message.points]
            if max(moved) > 0.1:
                times = [stamp_of(point.time_from_start) for point in message.points]
                half_way = stamp_of(message.header.stamp) + np.interp(0.5, moved, times)
                delays.append(((info["received_timestamp"] - sent) / 1e6, (half_way - sent) / 1e6))
                break
    assert len(delays) == steps
    return delays


if __name__ == "__main__":
    main()
