"""From a stop request to the braking trajectory's arrival, while inference fills every core."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
import rclpy
from dreamzero_ros.msg import ActionChunk, MotionStatus, PolicyStatus
from std_srvs.srv import Trigger
from trajectory_msgs.msg import JointTrajectory

from dreamzero_ros import demo
from dreamzero_ros.nodes.common import names
from dreamzero_ros.nodes.common.isolation import isolate
from dreamzero_ros.nodes.common.messages import chunk_message
from dreamzero_ros.nodes.common.processes import node_process
from dreamzero_ros.nodes.sim.simulator import Simulator
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.schema.reports import JointChunk
from dreamzero_ros.sim.scene import JOINTS, Scene


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stops", type=int, default=200)
    stops = parser.parse_args().stops
    isolate()
    rclpy.init(args=[])
    node = Simulator(
        load_profile("demo"), Scene.random(0).start, lambda _: {}, demo.DESCRIPTION.read_text()
    )
    node.silent = set(load_profile("demo").cameras)
    commands = []
    statuses = []
    topic = "arm_controller/joint_trajectory"
    node.create_subscription(
        JointTrajectory, topic, lambda _, info: commands.append(info), 100, raw=True
    )
    node.create_subscription(
        MotionStatus, names.MOTION_STATUS, lambda m, i: statuses.append((m, i)), 100
    )
    heartbeat = node.create_publisher(PolicyStatus, names.POLICY_STATUS, 10)
    node.create_timer(
        0.1, lambda: heartbeat.publish(PolicyStatus(episode_id=1, instruction="move"))
    )
    chunks = node.create_publisher(ActionChunk, names.ACTION_CHUNK, 10)
    arm, stop = (node.create_client(Trigger, name) for name in (names.ARM, names.STOP))

    def spin(done: Callable[[], object], seconds: float = 30) -> None:
        deadline = time.monotonic() + seconds
        while not done() and time.monotonic() < deadline:
            rclpy.spin_once(node, timeout_sec=0.005)

    def arms() -> bool:
        spin(lambda: False, 0.1)
        spin((reply := arm.call_async(Trigger.Request())).done, 2)
        return reply.done() and reply.result().success

    with ExitStack() as stack:
        stack.enter_context(
            node_process(
                "motion-node", {"robot": "demo", "simulated": True}, "--log-level", "error"
            )
        )
        inference = [
            sys.executable,
            "-m",
            "benchmarks.long_run",
            "--size",
            "small",
            "--chunks",
            "9999",
        ]
        load = subprocess.Popen(
            inference, env=os.environ | {"OMP_NUM_THREADS": str(os.cpu_count())}
        )
        stack.callback(load.kill)
        spin(lambda: False, 12)
        latencies = []
        generator = np.random.default_rng(0)
        for index in range(stops):
            spin(arms)
            spin(lambda: statuses[-1][0].wanted_since.sec)
            here = node.arm.position
            now = node.get_clock().now().nanoseconds
            rows = here + np.outer(np.arange(24), [0.03 * (-1) ** index, 0, 0])
            chunks.publish(
                chunk_message(JointChunk(now, 1, index, 0, JOINTS, 1 / 15, here, rows, False))
            )
            spin(lambda: statuses[-1][0].state == MotionStatus.MOVING)
            spin(lambda: False, generator.uniform(0.15, 0.2))
            del statuses[:-1]
            asked = time.time_ns()
            stop.call_async(Trigger.Request())
            spin(lambda: statuses[-1][0].state == MotionStatus.DISARMED)
            spin(lambda: False, 0.1)
            # The braking trajectory goes out just before the status that tells of the stop.
            told = next(
                i["source_timestamp"] for m, i in statuses if m.state == MotionStatus.DISARMED
            )
            braking = [info for info in commands if asked <= info["source_timestamp"] <= told][-1]
            latencies.append((braking["received_timestamp"] - asked) / 1e6)
        assert load.poll() is None, "the load ended early"
    median, p99, worst = np.percentile(latencies, [50, 99, 100])
    print(
        f"{stops} stops: median {median:.1f} ms, 99th percentile {p99:.1f} ms, worst {worst:.1f} ms"
    )


if __name__ == "__main__":
    main()
