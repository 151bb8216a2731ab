"""Both nodes under three best-effort 720p cameras at 30 Hz and joint states at 1 kHz."""

import argparse
import os
import struct
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import rclpy
from dreamzero_ros.msg import ActionChunk
from rclpy.qos import qos_profile_sensor_data
from rclpy.serialization import serialize_message
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import String

from dreamzero_ros import demo
from dreamzero_ros.nodes.common import names
from dreamzero_ros.nodes.common.isolation import isolate
from dreamzero_ros.nodes.common.messages import image_message
from dreamzero_ros.nodes.common.processes import node_process
from dreamzero_ros.nodes.common.subscriptions import LATCHED
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.schema.time import SECOND, stamp_of
from dreamzero_ros.sim.scene import JOINTS, Scene
from support.server_process import serve_process

DDS_PROFILE = Path(__file__).parent.parent / "config" / "fastdds_large_images.xml"


def restamped(serialized: bytearray) -> bytes:
    """The stamp follows four bytes of encapsulation. This spares us most of the work."""
    struct.pack_into("<iI", serialized, 4, *divmod(time.time_ns(), SECOND))
    return bytes(serialized)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--guidance", type=float, default=1, help="1 suits two slow cores")
    parser.add_argument("--server", action="store_true", help="run the model in its own process")
    arguments = parser.parse_args()
    seconds, model = arguments.seconds, {"quality": "fast", "guidance": arguments.guidance}
    isolate()
    os.environ |= {"FASTRTPS_DEFAULT_PROFILES_FILE": str(DDS_PROFILE), "OMP_NUM_THREADS": "1"}
    rclpy.init(args=[])
    node, chunks = rclpy.create_node("drivers"), []
    topics = load_profile("demo").camera_topics.values()
    cameras = [node.create_publisher(Image, topic, qos_profile_sensor_data) for topic in topics]
    joints = node.create_publisher(JointState, "joint_states", 10)
    node.create_publisher(String, "instruction", LATCHED).publish(String(data=demo.INSTRUCTION))
    node.create_subscription(ActionChunk, names.ACTION_CHUNK, chunks.append, 10_000)
    noise = np.random.default_rng(0).integers(0, 256, (720, 1280, 3), np.uint8)
    image = bytearray(serialize_message(image_message(noise, 0)))
    state = bytearray(
        serialize_message(JointState(name=JOINTS, position=Scene.random(0).start.tolist()))
    )
    with ExitStack() as stack:
        if arguments.server:
            model["server"] = stack.enter_context(
                serve_process("--checkpoint", demo.CHECKPOINT)
            ).url
        else:
            model["checkpoint"] = demo.CHECKPOINT
        settings = {
            "policy-node": model,
            "motion-node": {"simulated": True},
        }
        processes = {
            name: psutil.Process(
                stack.enter_context(node_process(name, values | {"robot": "demo"})).pid
            )
            for name, values in settings.items()
        }
        while not all(camera.get_subscription_count() for camera in cameras):
            time.sleep(0.1)
        start, states, frames, memory = time.monotonic(), 0, 0, []
        cpu = [sum(process.cpu_times()[:2]) for process in processes.values()]
        while (elapsed := time.monotonic() - start) < seconds:
            if frames < elapsed * 30 * len(cameras):
                cameras[frames % len(cameras)].publish(restamped(image))
                frames += 1
            while states < elapsed * 1000:
                joints.publish(restamped(state))
                states += 1
            if len(memory) < elapsed:
                memory.append([process.memory_info().rss / 2**20 for process in processes.values()])
            time.sleep(0.0005)
        print(
            f"Published {frames / elapsed:.1f} images and {states / elapsed:.0f} joint states a "
            "second."
        )
        for (name, process), used, sizes in zip(
            processes.items(), cpu, np.transpose(memory), strict=True
        ):
            tenths = " ".join(f"{np.median(part):.0f}" for part in np.array_split(sizes, 10))
            share = (sum(process.cpu_times()[:2]) - used) / elapsed
            print(f"{name}: {share:.0%} of a core; MiB in each tenth of the run: {tenths}")
    for _ in range(round(2 * seconds)):
        rclpy.spin_once(node, timeout_sec=0.001)
    gaps = np.diff([stamp_of(chunk.header.stamp) for chunk in chunks]) / SECOND
    times = [chunk.inference_time for chunk in chunks]
    print(
        f"{len(chunks)} chunks in {len({chunk.episode_id for chunk in chunks})} episodes, "
        f"{gaps.min():.3f} to {gaps.max():.3f} s apart; {(gaps > 1.7).sum()} were late or missed. "
        f"Each took {np.median(times):.2f} s at the median, and at most {max(times):.2f} s."
    )


if __name__ == "__main__":
    main()
