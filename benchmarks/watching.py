"""Whether watching slows the model: a chunk's time with and without, in turns.

No arm waits here, so this is no latency.
"""

import argparse
import os
from functools import partial

import numpy as np
import rclpy
from dreamzero_ros.msg import ActionChunk
from sensor_msgs.msg import Image
from std_msgs.msg import String
from visualization_msgs.msg import MarkerArray

from dreamzero_ros import demo
from dreamzero_ros.nodes.common import names
from dreamzero_ros.nodes.common.isolation import isolate
from dreamzero_ros.nodes.common.processes import node_process
from dreamzero_ros.nodes.common.subscriptions import LATCHED
from dreamzero_ros.nodes.sim.simulator import Simulator
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.sim.cameras import photograph
from dreamzero_ros.sim.scene import Scene

TOPICS = {names.MARKERS: MarkerArray, names.MODEL_INPUT: Image, names.PREDICTED_VIDEO: Image}
WINDOW = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    rounds = parser.parse_args().rounds
    isolate()
    os.environ["OMP_NUM_THREADS"] = "1"
    rclpy.init(args=[])
    scene, urdf = Scene.random(0), demo.DESCRIPTION.read_text()
    images = photograph(scene, scene.start)
    node, chunks = Simulator(load_profile("demo"), scene.start, lambda _: images, urdf), []
    node.create_publisher(String, "instruction", LATCHED).publish(String(data=demo.INSTRUCTION))
    node.create_subscription(ActionChunk, names.ACTION_CHUNK, chunks.append, 10)
    heard, seconds = dict.fromkeys(TOPICS, 0), {False: [], True: []}

    def count(topic: str, _: bytes) -> None:
        heard[topic] += 1

    with node_process("policy-node", {"robot": "demo", "checkpoint": demo.CHECKPOINT}):
        for watched in [False, True] * rounds:
            subscriptions = [
                node.create_subscription(kind, topic, partial(count, topic), 1, raw=True)
                for topic, kind in TOPICS.items()
                if watched
            ]
            chunks.clear()
            while len(chunks) < 2 * WINDOW:  # The first window lets the change settle.
                rclpy.spin_once(node)
            seconds[watched] += [chunk.inference_time for chunk in chunks[WINDOW:]]
            for subscription in subscriptions:
                node.destroy_subscription(subscription)
    plain, watched = (np.percentile(times, [50, 90]) for times in seconds.values())
    print(f"Messages while watching: {heard}")
    print(f"Median and 90th percentile: {plain.round(3)} s; watched {(watched / plain).round(2)}×")


if __name__ == "__main__":
    main()
