"""A test's own place on DDS: a node to talk to our processes, confined to this machine."""

import os
import tempfile
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from dreamzero_ros.msg import ActionChunk, MotionStatus
from lifecycle_msgs.srv import ChangeState, GetState
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import CompressedImage, Image, JointState
from std_msgs.msg import String
from std_srvs.srv import Trigger

from dreamzero_ros.nodes.support.processes import node_process
from dreamzero_ros.schema.heap import frozen_heap
from dreamzero_ros.schema.time import SECOND
from support.recordings import STORE, read, stamp
from support.reference import BAGS, CHECKPOINTS
from support.rig import START

KINDS = {kind.__name__: kind for kind in (CompressedImage, Image, JointState, String)}


class World(ExitStack):
    """Everything in it has a namespace that no other test has."""

    def __init__(self, namespace=None):
        super().__init__()
        self.enter_context(frozen_heap())  # This process is the drivers, which must not pause.
        if not rclpy.ok():
            rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        self.namespace = namespace or f"/test_{uuid.uuid4().hex[:8]}"
        self.executor = SingleThreadedExecutor()
        self.node = self.add(rclpy.create_node("tester", namespace=self.namespace))
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._diagnostics = self.listen(DiagnosticArray, "diagnostics")
        self._clients = {}
        self.publishers = {}

    def add(self, node):
        self.executor.add_node(node)
        self.callback(node.destroy_node)
        self.callback(self.executor.remove_node, node)
        return node

    def start(self, command, **settings):
        log = self.enter_context((self.folder / "log").open("a"))
        options = {"stdout": log, "stderr": log, "env": os.environ | {"OMP_NUM_THREADS": "1"}}
        return self.enter_context(
            node_process(command, settings, "-r", f"__ns:={self.namespace}", **options)
        )

    @property
    def log(self):
        return (self.folder / "log").read_text() if (self.folder / "log").exists() else ""

    def listen(self, kind, topic):
        heard = []
        self.node.create_subscription(kind, topic, heard.append, 100)
        return heard

    def diagnostic(self, node):
        """The newest message of a node."""
        statuses = (status for array in reversed(self._diagnostics) for status in array.status)
        return next((s.message for s in statuses if s.name.endswith(f"/{node}")), "")

    def diagnostic_values(self, node):
        statuses = (status for array in reversed(self._diagnostics) for status in array.status)
        values = next((s.values for s in statuses if s.name.endswith(f"/{node}")), [])
        return {pair.key: pair.value for pair in values}

    def spin(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            # With another time-out rclpy starts over at the timers, which can starve all else.
            self.executor.spin_once(timeout_sec=0.005)

    def wait(self, condition, seconds=30):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            said = [self.diagnostic(node) for node in ("dreamzero", "dreamzero_motion")]
            assert time.monotonic() < deadline, f"timed out. {said}\n{self.log[-1200:]}"
            self.spin(0.01)
        return result

    def result(self, future):
        self.wait(future.done, 120)  # Configuring answers only once the model is loaded.
        return future.result()

    def client(self, name, kind=Trigger):
        if name not in self._clients:
            self._clients[name] = self.node.create_client(kind, name)
            self.wait(self._clients[name].service_is_ready, 120)
            self.spin(0.3)  # A server may not yet know where to send its reply.
        return self._clients[name]

    def call(self, name, kind=Trigger, request=None):
        return self.result(self.client(name, kind).call_async(request or kind.Request()))

    def state(self, node):
        return self.call(f"{node}/get_state", GetState).current_state.label

    def change_state(self, node, label):
        request = ChangeState.Request()
        request.transition.label = label
        return self.call(f"{node}/change_state", ChangeState, request).success

    def advertise(self, messages, qos=lambda topic: 10):
        """Make a publisher for each topic of a recording, and wait until each is heard."""
        for topic, message in dict(messages).items():
            if topic not in self.publishers:
                kind = KINDS[message.__msgtype__.rpartition("/")[2]]
                self.publishers[topic] = self.node.create_publisher(kind, topic, qos(topic))
        wanted = [self.publishers[topic] for topic in dict(messages)]
        self.wait(lambda: all(publisher.get_subscription_count() for publisher in wanted), 120)
        self.spin(0.5)

    def publish(self, topic, message):
        self.publishers[topic].publish(bytes(STORE.serialize_cdr(message, message.__msgtype__)))

    def play(self, messages, before_each=lambda stamp: None):
        """In real time, with the recording's own stamps."""
        began = time.monotonic()
        first = stamp(messages[0][1])
        for topic, message in messages:
            self.spin((stamp(message) - first) / SECOND - (time.monotonic() - began))
            before_each(stamp(message))
            self.publish(topic, message)


class MotionWorld(World):
    """One with a motion node, whose statuses it keeps and which it can arm."""

    def __init__(self, arming_seconds=30):
        super().__init__()
        self.statuses = self.listen(MotionStatus, "dreamzero/motion_status")
        self._arming_seconds = arming_seconds

    def arm_robot(self):
        self.client("dreamzero/arm")  # The node's start is no part of the time that arming has.
        self.wait(lambda: self.statuses)
        self.wait(
            lambda: self.call("dreamzero/arm").success or self.spin(0.1), self._arming_seconds
        )


def blue_block():
    """A checkpoint, a real recording's first 4 s, and the reference's first chunk for the two."""
    messages = [(t, m) for t, m, time in read(BAGS / "blue_block") if time <= START + 4 * SECOND]
    expected = np.load(BAGS / "blue_block.expected.npz")["actions"][0] * [*[1] * 7, 0.7929]
    return CHECKPOINTS / "droid-tiny-lowres", messages, expected


def first_chunks(world, messages):
    """Plays a recording to a policy node that has to compile first."""
    chunks = world.listen(ActionChunk, "dreamzero/action_chunk")
    world.wait(lambda: "]: active" in world.log or "[ERROR]" in world.log, 1200)
    assert "[ERROR]" not in world.log, world.log
    world.advertise(messages)
    world.play(messages)
    world.wait(lambda: len(chunks) >= 2)
    return chunks
