"""Whether a full recording delays a chunk: the arm's wait with and without, in turns."""

import argparse

import numpy as np
from dreamzero_ros.msg import ChunkReceipt
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.parameter import Parameter
from scipy.stats import bootstrap
from std_msgs.msg import String

from dreamzero_ros import demo
from dreamzero_ros.nodes.common import names
from dreamzero_ros.nodes.common.isolation import isolate
from support.ros import MotionWorld

WINDOW = 4
# Each warm-up would choose by a stopwatch whether to batch, and its choice would be our noise.
ALWAYS_BATCHING = """
from dreamzero_ros.runtime.batching import Batcher
Batcher.keep_if_faster = lambda *_: None
"""
RECORDINGS = {
    "none": {"record": "", "record_video": "none"},
    "latents": {"record_video": "latents"},
    "pictures": {"record_video": "pictures"},
}


def reconfigure(world: MotionWorld, settings: dict[str, object]) -> None:
    """One process runs every kind of recording, so that nothing else differs."""
    for transition in ("deactivate", "cleanup"):
        assert world.change_state(names.POLICY_NODE, transition)
    parameters = [
        Parameter(name, value=value).to_parameter_msg() for name, value in settings.items()
    ]
    request = SetParametersAtomically.Request(parameters=parameters)
    service = f"{names.POLICY_NODE}/set_parameters_atomically"
    assert world.call(service, SetParametersAtomically, request).result.successful
    for transition in ("configure", "activate"):
        assert world.change_state(names.POLICY_NODE, transition)
    world.wait(lambda: world.diagnostic(names.POLICY_NODE) == "waiting for an instruction")
    world.wait_until_discovered_by(names.POLICY_NODE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=24)
    arguments = parser.parse_args()
    isolate()
    latencies = {kind: [] for kind in RECORDINGS}
    with MotionWorld() as world:
        world.start_simulator("demo")
        world.start("motion-node", robot="demo", simulated=True)
        settings = {"robot": "demo", "checkpoint": demo.CHECKPOINT}
        world.start_patched(ALWAYS_BATCHING, "policy-node", **settings)
        receipts = world.listen(ChunkReceipt, names.CHUNK_RECEIPT)
        instruction = world.node.create_publisher(String, "instruction", 1)
        world.wait(lambda: world.state(names.POLICY_NODE) == "active", 600)
        for turn in range(arguments.rounds):
            for kind in np.roll(list(RECORDINGS), turn):
                reconfigure(world, {"record": str(world.folder / "recordings")} | RECORDINGS[kind])
                world.arm_robot()
                world.call(names.HOME)
                receipts.clear()
                instruction.publish(String(data=demo.INSTRUCTION))
                world.wait(lambda: len(receipts) > WINDOW, 600)
                # The first chunk has nothing before it to record, and reads the instruction.
                latencies[kind].append(np.mean([r.latency for r in receipts[1 : WINDOW + 1]]))
                assert "recording has ended" not in world.diagnostic(names.POLICY_NODE)
                world.call(names.STOP)
    plain = np.array(latencies.pop("none"))
    print(f"Without a recording, a window's mean latency has a median of {np.median(plain):.3f} s.")
    for kind, means in latencies.items():
        ratios = means / plain
        low, high = bootstrap([ratios], np.median, method="percentile").confidence_interval
        interval = f"95 % interval {low:.3f} to {high:.3f}"
        print(f"With the cameras and {kind}: × {np.median(ratios):.3f} ({interval})")


if __name__ == "__main__":
    main()
