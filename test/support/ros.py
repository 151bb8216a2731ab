"""A test's own place on DDS: a node to talk to our processes, confined to this machine."""

import os
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from dreamzero_ros.action import ExecuteInstruction
from dreamzero_ros.msg import ActionChunk, MotionStatus, PolicyStatus
from lifecycle_msgs.srv import ChangeState, GetState
from rclpy.action import ActionClient
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import CompressedImage, Image, JointState
from std_msgs.msg import String
from std_srvs.srv import Trigger

from dreamzero_ros.nodes.common.processes import end_process, node_arguments, node_process
from dreamzero_ros.schema.time import SECOND, stamp_of
from dreamzero_ros.utils.heap import frozen_heap
from support.fork_server import WITH_MODEL, WITHOUT_MODEL, ForkedProcess
from support.recordings import STORE, read, stamp
from support.reference import BAGS, CHECKPOINTS
from support.rig import START

KINDS = {kind.__name__: kind for kind in (CompressedImage, Image, JointState, String)}
POLICY_NODE = "dreamzero"
MOTION_NODE = "dreamzero_motion"

_MOTION_SERVICES = ("dreamzero/arm", "dreamzero/stop", "dreamzero/home")
_START_SECONDS = 120
"""The time-out for whatever has to wait until a node has started and loaded its model."""


def _environment():
    """Return the environment of a world's processes."""
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    environment.pop("RCUTILS_CONSOLE_OUTPUT_FORMAT", None)  # Tests read the default format.
    environment.pop("PYTEST_CURRENT_TEST", None)  # Or each test would get its own fork server.
    return environment


class World(ExitStack):
    """A test's node and the processes that it starts, in a namespace that no other test has.

    Callbacks run only while the test waits. Wait for a condition, and never for a length of time.
    """

    def __init__(self, namespace=None):
        super().__init__()
        self.enter_context(frozen_heap())  # This process is the drivers, which must not pause.
        if not rclpy.ok():
            rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        self.namespace = namespace or f"/test_{uuid.uuid4().hex[:8]}"
        self.executor = SingleThreadedExecutor()
        self.node = self.add(rclpy.create_node("tester", namespace=self.namespace))
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._log = self.folder / "log"
        self._log.touch()
        self._listeners = []
        self._diagnostics = self.listen(DiagnosticArray, "diagnostics")
        self._clients = {}
        self.publishers = {}

    def add(self, node):
        """Run a node in this process until the world ends."""
        self.executor.add_node(node)
        self.callback(node.destroy_node)
        self.callback(self.executor.remove_node, node)
        return node

    def start(self, command, fresh=False, log=None, **settings):
        """Run a node as a process until the world ends. Its output goes to `log`.

        It is forked from one that has done the slow imports. A test of start-up, of signals or of
        what a node imports asks for a `fresh` interpreter, which may have a `log` of its own.
        """
        if not fresh:
            return self.start_patched("", command, **settings)
        output = self.enter_context((log or self._log).open("a"))
        options = {"stdout": output, "stderr": output, "env": _environment()}
        return self.enter_context(
            node_process(command, settings, "-r", f"__ns:={self.namespace}", **options)
        )

    def start_patched(self, patch, command, **settings):
        """Like `start`, but the process first runs the Python code in `patch`, to plant a fault."""
        arguments = node_arguments(settings, "-r", f"__ns:={self.namespace}")
        return self.start_command(command, *arguments, model="checkpoint" in settings, patch=patch)

    def start_simulator(self, robot, *options):
        """Run `dreamzero sim` until the world ends."""
        return self.start_command("sim", "--robot", robot, "--namespace", self.namespace, *options)

    def start_command(self, *arguments, model=False, patch="", log=None):
        """Run `dreamzero ARGUMENTS` until the world ends. With `model`, torch is imported ahead."""
        modules = WITH_MODEL if model else WITHOUT_MODEL
        process = ForkedProcess(arguments, modules, _environment(), log or self._log, patch)
        self.callback(end_process, process)
        return process

    def run(self, *arguments, model=False, seconds=180):
        """Run `dreamzero ARGUMENTS` while callbacks go on. Return its exit status and output."""
        output = self.folder / f"output_{uuid.uuid4().hex}"
        process = self.start_command(*arguments, model=model, log=output)
        self.wait(lambda: process.poll() is not None, seconds, every=0.1)
        return process.returncode, output.read_text()

    @property
    def log(self):
        return self._log.read_text()

    def now(self):
        """Return the ROS time in nanoseconds."""
        return self.node.get_clock().now().nanoseconds

    def listen(self, kind, topic):
        """Return a list to which each message of a topic will be added."""
        heard = []
        subscription = self.node.create_subscription(kind, topic, heard.append, 100)
        self._listeners.append((subscription, lambda message, _: heard.append(message)))
        return heard

    def listen_with_times(self, kind, topic):
        """Like `listen`, but each entry is the time of sending in nanoseconds and the message."""
        heard = []

        def keep(message, info):
            heard.append((info["source_timestamp"], message))

        self._listeners.append((self.node.create_subscription(kind, topic, keep, 1000), keep))
        return heard

    def drain(self):
        """Take every message that has arrived, so that no topic's list lags behind another's."""
        for subscription, keep in self._listeners:
            with subscription.handle:
                while taken := subscription.handle.take_message(subscription.msg_type, False):
                    keep(*taken)

    def diagnostic(self, node):
        """Return the text of a node's newest diagnostic status, or "" if there is none."""
        status = self._newest_diagnostic(node)
        return status.message if status else ""

    def diagnostic_values(self, node):
        status = self._newest_diagnostic(node)
        return {pair.key: pair.value for pair in status.values} if status else {}

    def _newest_diagnostic(self, node):
        statuses = (status for array in reversed(self._diagnostics) for status in array.status)
        return next((status for status in statuses if status.name.split("/")[-1] == node), None)

    def _spin(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            # With another time-out rclpy starts over at the timers, which can starve all else.
            self.executor.spin_once(timeout_sec=0.005)

    def wait(self, condition, seconds=30, every=0.01):
        """Try `condition` every so many seconds until it is true, and return its value."""
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            said = [self.diagnostic(node) for node in (POLICY_NODE, MOTION_NODE)]
            assert time.monotonic() < deadline, f"timed out. {said}\n{self.log[-1200:]}"
            self._spin(every)
        return result

    def wait_for_later(self, heard, count=1):
        """Wait until `count` of the messages in `heard` are stamped after now; return the last."""
        now = self.now()
        self.wait(lambda: len(heard) >= count and stamp_of(heard[-count].header.stamp) > now)
        self.drain()
        return heard[-1]

    def wait_until_discovered_by(self, node):
        """Wait until a node knows every publisher, subscription and client that we have made.

        Our side of a match says nothing of theirs, and what is sent too early is lost. DDS
        announces endpoints in order, so it is enough that the node answers a client made last.
        """
        probe = self.node.create_client(GetState, f"{node}/get_state")
        self.wait(probe.service_is_ready, _START_SECONDS)
        asked = []
        ask_again_at = 0.0

        def answered():
            nonlocal ask_again_at
            if any(future.done() for future in asked):
                return True
            if time.monotonic() > ask_again_at:
                asked.append(probe.call_async(GetState.Request()))
                ask_again_at = time.monotonic() + 0.2
            return False

        self.wait(answered, _START_SECONDS)

    def result(self, future):
        self.wait(future.done, _START_SECONDS)  # Configuring answers once the model is loaded.
        return future.result()

    def client(self, name, kind=Trigger):
        """Return a client of one of our nodes' services, once a call to it would be answered."""
        if name not in self._clients:
            self._clients[name] = self.node.create_client(kind, name)
            self.wait(self._clients[name].service_is_ready, _START_SECONDS)
            server = MOTION_NODE if name in _MOTION_SERVICES else name.partition("/")[0]
            self.wait_until_discovered_by(server)
        return self._clients[name]

    def action_client(self):
        """Return a client of ExecuteInstruction, once a goal would be answered."""
        name = "dreamzero/execute_instruction"
        if name not in self._clients:
            self._clients[name] = ActionClient(self.node, ExecuteInstruction, name)
            self.wait(self._clients[name].server_is_ready)
            self.wait_until_discovered_by(POLICY_NODE)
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
        """Make a publisher for each topic of a bag, and wait until the policy node hears each."""
        for topic, message in dict(messages).items():
            if topic not in self.publishers:
                kind = KINDS[message.__msgtype__.rpartition("/")[2]]
                self.publishers[topic] = self.node.create_publisher(kind, topic, qos(topic))
        wanted = [self.publishers[topic] for topic in dict(messages)]
        self.wait(lambda: all(p.get_subscription_count() for p in wanted), _START_SECONDS)
        self.wait_until_discovered_by(POLICY_NODE)

    def publish(self, topic, message):
        """Publish a message of the rosbags library on a topic that has been advertised."""
        self.publishers[topic].publish(bytes(STORE.serialize_cdr(message, message.__msgtype__)))

    def play(self, messages, before_each=lambda stamp: None):
        """Publish a bag's messages in real time, with their own stamps."""
        began = time.monotonic()
        first = stamp(messages[0][1])
        for topic, message in messages:
            self._spin((stamp(message) - first) / SECOND - (time.monotonic() - began))
            before_each(stamp(message))
            self.publish(topic, message)
            if topic == "instruction":
                # The node observes only what comes after it, and topics can overtake each other.
                paused = time.monotonic()
                self._wait_for_instruction(message.data)
                began += time.monotonic() - paused

    def _wait_for_instruction(self, text):
        heartbeats = self.listen(PolicyStatus, "dreamzero/policy_status")
        self.wait(lambda: heartbeats and heartbeats[-1].instruction == text)


class MotionWorld(World):
    """A world with a motion node, whose statuses it keeps and which it can arm."""

    def __init__(self, arming_seconds=30):
        super().__init__()
        self.statuses = self.listen(MotionStatus, "dreamzero/motion_status")
        self._arming_seconds = arming_seconds

    def arm_robot(self):
        """Ask to arm until the motion node agrees."""
        self.client("dreamzero/arm")  # The node's start is no part of the time that arming has.
        self.wait(lambda: self.statuses)
        self.wait(lambda: self.call("dreamzero/arm").success, self._arming_seconds, every=0.1)


class SharedWorld(ExitStack):
    """Lets a file's tests use one world, which is slow to start, in any order.

    `open_world` returns a context manager that gives the world.
    """

    def __init__(self, open_world):
        super().__init__()
        self._open_world = open_world
        self._world = None

    def get(self):
        """Return the world, which is started if there is none."""
        if self._world is None:
            self._world = self.enter_context(self._open_world())
        return self._world

    @contextmanager
    def lent_to(self, request):
        """Give the world to a fixture's test. If that fails, the next test gets a new world."""
        failures = request.session.testsfailed
        yield self.get()
        if request.session.testsfailed > failures:
            self.discard()

    def discard(self):
        """End the world, so that `get` starts a new one."""
        self._world = None
        self.close()


def blue_block():
    """Return a checkpoint, a real bag's first 4 s, and the golden first chunk for the two."""
    messages = [(t, m) for t, m, time in read(BAGS / "blue_block") if time <= START + 4 * SECOND]
    expected = np.load(BAGS / "blue_block.expected.npz")["actions"][0] * [*[1] * 7, 0.7929]
    return CHECKPOINTS / "droid-tiny-lowres", messages, expected


def first_chunks(world, messages):
    """Play a bag to a policy node that has to compile first, and return at least two chunks."""
    chunks = world.listen(ActionChunk, "dreamzero/action_chunk")
    world.wait(lambda: "]: active" in world.log or "[ERROR]" in world.log, 1200)
    assert "[ERROR]" not in world.log, world.log
    world.advertise(messages)
    world.play(messages)
    world.wait(lambda: len(chunks) >= 2)
    return chunks
